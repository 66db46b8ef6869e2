#pragma once

#include "verify/device/cann.hpp"

namespace trainplan::verify {

/// Queues the graph engine's ApplyAdamW operator, with the arguments and compile options that torch_npu gives it.
void queue_apply_adamw(const Cann& cann, const AdamwStep& step, Cann::Handle stream);

}  // namespace trainplan::verify
