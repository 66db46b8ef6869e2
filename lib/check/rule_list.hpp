#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/diagnostic.hpp"
#include "flags/stack.hpp"

namespace trainplan {

struct ListedRule {
  const RuleInfo* info;
  /// The feature or topic. "input" and "command-line" stand for the readers and the parser.
  std::string_view owner;
  StackSet stacks;
};

/// Every rule that trainplan can raise, by owner.
const std::vector<ListedRule>& all_rules();
const ListedRule* find_rule(std::string_view name);
/// Empty for a rule or a phase. Otherwise it says that the name is neither, and what may have been meant.
std::string why_not_ignorable(std::string_view name);

}  // namespace trainplan
