#pragma once

#include <string>
#include <vector>

#include "plan/fit/fit.hpp"
#include "workspace/workspace.hpp"

namespace trainplan {

/// The fastest layout on the fewest nodes that hold the job, and on some larger clusters, by rising size. Empty if the
/// job fits on none. Throws Error as Workspace::check_one and fit::search do.
std::vector<fit::ClusterSize> cluster_sizes_for(const Workspace& workspace, const CheckedInput& input,
                                                Settings settings, fit::Request request);

}  // namespace trainplan
