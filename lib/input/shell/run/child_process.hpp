#pragma once

#include "input/shell/run/builtins.hpp"
#include "input/shell/run/handover.hpp"

namespace trainplan::shell {

/// Follows what a wrapper or a shell runs, with the variables that reach it. Gives false if the command is to count as
/// an outside program all the same, because what it runs could not be followed to the end.
bool run_child_process(Shell& shell, const Use& use, Handover handover);

}  // namespace trainplan::shell
