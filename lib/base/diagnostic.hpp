#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/edits.hpp"
#include "base/source.hpp"

namespace trainplan {

enum class Severity { error, warning, note };

/// When the real job would meet a problem.
enum class Phase { input, parse, patch, validate, model, train };

std::string_view name_of(Severity severity);
std::string_view name_of(Phase phase);
std::optional<Phase> phase_named(std::string_view name);

/// What `explain`, the rule reference and the tests know of a rule.
struct RuleInfo {
  std::string_view name;
  Severity severity = Severity::error;
  Phase phase = Phase::input;
  std::string_view why;
  /// Where the stack meets the problem, as `Repository:path:function`, or the tool that does, such as `bash`.
  std::string_view upstream;
  /// An input that raises the rule and one that does not.
  std::string_view bad;
  std::string_view good;
  /// The examples are the text of a file with this name. Without one they are flags, added to a small valid config.
  std::string_view example_file;
  /// Says when the job meets it more exactly than the phase does: "at the first checkpoint".
  std::string_view when;
};

struct Label {
  Location where;
  std::string text;
};

/// One finding. Every output format renders this and nothing else.
struct Diagnostic {
  /// The longest that `flags` gets.
  static constexpr std::size_t k_most_flags = 8;

  Diagnostic(const RuleInfo& info, Location where, std::string text);

  const RuleInfo* rule;
  Severity severity;
  std::string message;
  /// The place to edit.
  Label primary;
  /// Where the other values came from.
  std::vector<Label> related;
  std::vector<std::string> notes;
  std::string help;
  /// Each has been tried, and mends the finding by itself. `help` is worded from the first.
  std::vector<Fix> fixes;
  /// For a misspelt flag or value, the spelling that the help suggests.
  std::string meant;
  /// The flags that led to the finding, in their long spelling.
  std::vector<std::string> flags;
};

}  // namespace trainplan
