#pragma once

#include <cstddef>

#include "input/node_script.hpp"
#include "input/overrides.hpp"
#include "input/shell/script.hpp"

namespace trainplan::shell {

/// The lines that start the same job as one launch of a script does, on any node. What is the same on every node is
/// written out, and the rest stays the user's own code. `planned` is the cluster with the overrides applied.
NodeScript replay_launch(const ScriptOrigin& origin, const Cluster& planned, const Overrides& overrides);

}  // namespace trainplan::shell
