#pragma once

#include <span>

#include "check/check.hpp"

namespace trainplan {

/// Reports the names in a launch's comments that are neither a rule nor a phase.
void check_suppressions(Checked& checked);

/// Reports the names in the input's own comments that hide nothing in any of its launches. A name is left alone if its
/// rule could not be decided, or needs more than this check was given.
void find_unused_suppressions(std::span<Checked> launches, const Input& input);

}  // namespace trainplan
