#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flags/stack.hpp"
#include "plan/memory/stage_memory.hpp"

namespace trainplan {

/// Nominal figures for one device. Bandwidths are in bytes per second, one way.
struct DeviceRates {
  /// Dense 16-bit matrix arithmetic.
  double flops = 0;
  double memory_bandwidth = 0;
  /// To all the other devices of its node together, and to other nodes.
  double node_bandwidth = 0;
  double network_bandwidth = 0;
  double host_bandwidth = 0;
  /// With a link to each peer and no switch, a group uses only the links between its members.
  bool is_mesh = false;
  /// The devices that share those fast links, unless the job states a smaller node.
  std::int64_t devices_per_node = 8;
};

struct Device {
  /// Empty if only the memory was given.
  std::string chip;
  std::int64_t memory_bytes = 0;
  DeviceRates rates;
  /// What the driver and the runtime take before the job's first tensor.
  std::int64_t runtime_bytes = 0;
  /// The user's own, in the place of the estimate's measured error.
  std::optional<double> margin;

  bool is_gpu() const { return !chip.empty() && !chip.starts_with("Ascend"); }
  /// Those that run on it.
  StackSet stacks() const { return chip.empty() ? k_all_stacks : is_gpu() ? k_megatron : k_ascend; }
};

/// Takes "Ascend910B3", "910b3" or "H100". Throws Error for a chip that is not known.
Device device_named(std::string_view name);
/// Takes "64GiB", "64G" or "65536MiB", all the same, and "64GB", which is less. Throws Error for anything else.
std::int64_t parse_device_memory(std::string_view text);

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

}  // namespace trainplan
