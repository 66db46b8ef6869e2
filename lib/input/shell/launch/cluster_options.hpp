#pragma once

#include <optional>

#include "input/launch.hpp"
#include "input/shell/launch/launcher.hpp"
#include "input/shell/launch/launcher_options.hpp"
#include "input/shell/slurm.hpp"

namespace trainplan::shell {

/// The options of the start's launcher, if it has one. In front of them stand the PET_ variables that torchrun reads.
std::optional<LauncherOptions> launcher_options_of(const Start& start, const Call& call);
/// The number of processes that an mpirun in front of the entry script starts, if there is one.
std::optional<Amount> mpi_process_count(const Start& start);
/// Where the job runs, by the options of its launcher or scheduler. `batch` holds the `#SBATCH` lines.
Cluster cluster_of(const Start& start, const Call& call, const Allocation& batch);
/// Whether the other nodes may start another number of processes than this one, so that the sum is not known.
bool has_unequal_nodes(const Start& start, const Cluster& cluster);

}  // namespace trainplan::shell
