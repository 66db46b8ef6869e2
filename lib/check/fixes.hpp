#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "check/check.hpp"

namespace trainplan {

/// Gives each diagnostic the fix that mends it, if one passes its trial, and words the help from that. The launch must
/// have an origin, and have been checked with these options.
void offer_fixes(Checked& checked, const CheckOptions& options);

struct WrittenChange {
  Fix fix;
  /// The flags whose values it changes by assigning to a variable.
  std::vector<std::pair<Flag, std::string>> variables;
};

/// Edits of the text that make exactly these changes to the launch, and none to another. Empty if there are none.
std::optional<WrittenChange> write_change(const Checked& checked, const CheckOptions& options,
                                          std::span<const Edit> edits, std::span<const Variable> exports);

}  // namespace trainplan
