#pragma once

#include "input/shell/launch/launcher_check.hpp"

namespace trainplan::shell {

extern const RuleInfo k_launcher_for_each_task;
extern const RuleInfo k_more_than_allocated;

/// Reports a launch that does not fit the tasks, nodes and devices that Slurm or mpirun gives it.
void find_allocation_mistakes(const LauncherCheck& check);
/// Reports a variable of Slurm's that the launch reads, and that only an option which it lacks would set.
void find_unset_slurm_variable(const LauncherCheck& check);

}  // namespace trainplan::shell
