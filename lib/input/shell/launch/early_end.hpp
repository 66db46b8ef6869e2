#pragma once

#include "input/launch.hpp"
#include "input/shell/trace.hpp"

namespace trainplan::shell {

/// Reports that the command of `before` ends too early, so that `rest`, which was meant to be part of it, runs alone.
void report_early_end(const Call& before, const Call& rest, Launch& launch);
/// Reports a comment that hides the rest of a command, once `eval` has joined its lines.
void find_swallowed_flags(const Call& call, Launch& launch);

}  // namespace trainplan::shell
