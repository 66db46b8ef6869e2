#pragma once

#include "check/check.hpp"
#include "input/node_script.hpp"

namespace trainplan {

/// The script for a launch that names no launcher: a config or a list of flags. `cluster` has both sizes.
NodeScript torchrun_script(const Checked& checked, const Cluster& cluster);

}  // namespace trainplan
