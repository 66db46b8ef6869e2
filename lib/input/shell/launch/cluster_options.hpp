#pragma once

#include <string_view>

#include "input/launch.hpp"
#include "input/shell/launch/launcher.hpp"
#include "input/shell/slurm.hpp"

namespace trainplan::shell {

/// A launcher option that sets the number of processes, in any of its spellings.
bool is_size_option(std::string_view word);
/// Whether a launcher's option is followed by a value.
bool launcher_option_takes_value(std::string_view word);
/// Where the job runs, by the options of its launcher or scheduler.
Cluster cluster_of(const Start& start, const Call& call, const Allocation& batch);

}  // namespace trainplan::shell
