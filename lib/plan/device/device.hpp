#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reader.hpp"
#include "plan/device/chips.hpp"

namespace trainplan {

/// How a measured run differed from the estimates for it. Other layouts of the job are taken to differ alike.
struct Anchor {
  /// Measured over estimated.
  std::optional<double> time;
  /// The same for what the passes hold on top of the weights and the optimizer.
  std::optional<double> activations;
};

struct Device {
  /// A chip's or a project's profile's. Empty if only the memory was given, and `chip` is then null.
  std::string name;
  const Chip* chip = nullptr;
  std::int64_t memory_bytes = 0;
  /// In the place of the chip's figures. The last for a figure counts.
  std::vector<Assumed> assumed;
  /// The user's own, in the place of the estimate's measured error.
  std::optional<double> margin;
  Anchor anchor;

  /// Those that run on it.
  StackSet stacks() const { return chip == nullptr ? k_all_stacks : chip->is_gpu() ? k_megatron : k_ascend; }
  /// The stack's usual chip stands in if only the memory is known.
  const Chip& chip_on(const Stack& stack) const;
  std::string_view name_on(const Stack& stack) const { return name.empty() ? chip_on(stack).name : name; }
};

/// Takes "Ascend910B3", "910b3" or "H100", and the name of a series such as "A2" if the memory says which is meant.
/// Throws Error otherwise.
Device device_named(std::string_view name, std::optional<std::int64_t> memory_bytes = {});
Device usual_device(const Stack& stack);
/// Takes "64GiB", "64G" or "65536MiB", all the same, and "64GB", which is less. Throws Error for anything else.
std::int64_t parse_device_memory(std::string_view text);

/// The device's figures in this job's nodes.
Machine machine_for(Reader& c, const Device& device);

/// The devices on each node: as the cluster states, or else the most, up to the usual number, that divide the world
/// size.
std::int64_t devices_per_node(const Cluster& cluster, std::int64_t world_size, std::int64_t usual);

}  // namespace trainplan
