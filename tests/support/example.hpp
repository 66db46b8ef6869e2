#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "check/check.hpp"
#include "input/read.hpp"

namespace trainplan::testing {

/// A checked launch with the input that it points into.
struct Example {
  Input input;
  Checked checked;

  bool raises(std::string_view rule) const;
  /// The names of the rules raised at that severity, separated by blanks.
  std::string rules(Severity severity) const;
  /// Null if the rule is not raised.
  const Diagnostic* find(std::string_view rule) const;
};

/// Checks flags written as a rule's examples are (see Rule): added to a small valid config on 8 devices.
Example check_example(std::string_view stack, std::string_view example, CheckOptions options = {});
/// Checks the first launch in a file's text. The name's ending tells its form.
Example check_text(const std::string& name, std::string text, const CheckOptions& options = {});

/// A row for boundary tables: whether the example raises the rule on the stack.
struct RuleCase {
  std::string_view stack;
  std::string_view example;
  std::string_view rule;
  bool is_raised;
};

void check_rule_cases(std::span<const RuleCase> cases);

}  // namespace trainplan::testing
