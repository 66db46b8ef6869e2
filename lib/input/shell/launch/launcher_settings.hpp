#pragma once

#include "input/launch.hpp"
#include "input/shell/launch/launcher.hpp"

namespace trainplan::shell {

/// Sets the launch's `launcher_settings` and `feeding`.
void read_launcher_settings(const Start& start, const Call& call, const Trace& trace, Launch& launch);

}  // namespace trainplan::shell
