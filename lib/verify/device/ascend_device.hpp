#pragma once

#include "verify/device/cann.hpp"

namespace trainplan::verify {

/// Opens the NPU that the calling thread is bound to. Throws DeviceError.
std::unique_ptr<Device> open_ascend_device(const Cann& cann, const Hardware& hardware, double timeout_seconds);

}  // namespace trainplan::verify
