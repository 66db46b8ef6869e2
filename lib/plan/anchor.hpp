#pragma once

#include "check/check.hpp"
#include "input/log/run.hpp"
#include "plan/device/device.hpp"

namespace trainplan {

/// How the run differs from the estimates for its job. Each part is absent if the run does not show it, or if the job
/// has no estimate.
Anchor anchor_to(const log::Run& run, const Checked& job, Device device);

/// The device of a run that ran out of memory, if the log says how large it is.
std::optional<Device> device_in(const log::Run& run);

}  // namespace trainplan
