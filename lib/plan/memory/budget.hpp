#pragma once

#include "engine/reader.hpp"
#include "plan/device/device.hpp"
#include "plan/memory/stage_memory.hpp"

namespace trainplan {

enum class Fit : std::uint8_t {
  fits,
  tight,  ///< Below the limit, but by less than the estimate's error.
  too_large,
};

/// What one job can use of a device.
struct DeviceBudget {
  Device device;
  /// Held back for HCCL's (or NCCL's) buffers, and for the driver and runtime.
  std::int64_t communication_bytes = 0;
  std::int64_t runtime_bytes = 0;
  /// The share by which a real peak may be above the estimate.
  double margin = 0;

  /// The limit for StageMemory::peak_bytes.
  std::int64_t usable_bytes() const { return device.memory_bytes - communication_bytes - runtime_bytes; }
  /// Negative if the stage is too large.
  std::int64_t headroom_bytes(const StageMemory& stage) const { return usable_bytes() - stage.peak_bytes; }
  std::int64_t margin_bytes(const StageMemory& stage) const {
    return static_cast<std::int64_t>(margin * static_cast<double>(stage.peak_bytes));
  }
  Fit fit_of(const StageMemory& stage) const {
    const std::int64_t headroom = headroom_bytes(stage);
    return headroom < 0 ? Fit::too_large : headroom < margin_bytes(stage) ? Fit::tight : Fit::fits;
  }
};

/// What this job's layout leaves of the device. Throws Undecided if a value that it needs is unknown.
DeviceBudget budget_for(Reader& c, const Device& device);

}  // namespace trainplan
