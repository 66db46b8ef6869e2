#pragma once

#include "input/shell/launch/words.hpp"

namespace trainplan::shell {

/// Reports the options that torchrun would not survive, and keeps impossible numbers out of the launch's cluster.
void check_torchrun_options(const Start& start, const Call& call, const Trace& trace, Draft& draft);

}  // namespace trainplan::shell
