#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/diagnostic.hpp"
#include "flags/stack.hpp"

namespace trainplan {

struct Step;

struct ListedRule {
  const RuleInfo* info;
  /// The feature or topic. "input" and "command-line" stand for the readers and the parser.
  std::string_view owner;
  /// The releases on which it holds.
  StackSet stacks = 0;
  /// Those in its range on which nobody has checked it.
  StackSet unchecked_stacks = 0;
  /// Null for the rules of the readers, the parser and the memory estimate, which rest on no release's code.
  const Step* step = nullptr;
};

/// Every rule that trainplan can raise, by owner. Each variant of a rule has an entry of its own.
const std::vector<ListedRule>& all_rules();
/// Its first variant, or null.
const ListedRule* find_rule(std::string_view name);
/// Empty for a rule or a phase. Otherwise it says that the name is neither, and what may have been meant.
std::string why_not_ignorable(std::string_view name);

}  // namespace trainplan
