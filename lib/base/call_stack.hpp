#pragma once

#include <functional>

namespace trainplan {

/// Runs `work`, and every thread that is started from then on, on a call stack that is large enough for any input
/// within the limits, whatever `ulimit -s` says. It needs no thread for that. `work` must not throw.
void run_with_large_stack(const std::function<void()>& work);

}  // namespace trainplan
