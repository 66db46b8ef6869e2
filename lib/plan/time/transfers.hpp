#pragma once

#include "plan/device/machine.hpp"
#include "plan/time/quantities.hpp"

namespace trainplan::timing {

/// With nothing to hide it.
Transfer transfer_time(const Machine& machine, const Collective& collective);
/// Reading and writing the device's own memory.
double traffic_seconds(const Machine& machine, double bytes);
/// One way between a device and its host.
double host_copy_seconds(const Machine& machine, double bytes);

/// What is left of a transfer that runs beside `cover` seconds of computation.
double exposed(const Machine& machine, double seconds, double cover);
Transfer exposed(const Machine& machine, Transfer transfer, double cover);

}  // namespace trainplan::timing
