#pragma once

#include "input/shell/run/handover.hpp"
#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

/// pdsh, xargs and GNU parallel rewrite the command that they run, as in `--node_rank %n` or `--seed {}`. Puts an
/// unknown in the place of each part that the wrapper supplies.
void add_fan_out_unknowns(Shell& shell, Handover& handover);

}  // namespace trainplan::shell
