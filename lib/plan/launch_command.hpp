#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "check/check.hpp"
#include "plan/memory/device.hpp"

namespace trainplan {

/// A node runs `launcher`, its own node rank, `entry` and the launch's words.
struct LaunchCommand {
  std::vector<std::pair<std::string, std::string>> env;
  /// Variables that the node's own environment must supply: secrets, and those whose value is unknown.
  std::vector<std::string> inherit_env;
  std::int64_t nodes = 1;
  std::int64_t devices_per_node = 1;
  std::optional<std::int64_t> node_rank;
  std::vector<std::string> launcher;
  /// False if there are several nodes and nothing says where they meet.
  bool has_master = true;
  std::string entry;

  /// The rank to write in a node's command, if it is known. Throws Error for one that no node has.
  std::optional<std::int64_t> rank_to_start() const;
};

/// The devices on each node: as the cluster states, or else the most, up to the device's usual number, that divide the
/// world size.
std::int64_t devices_per_node(const Cluster& cluster, std::int64_t world_size, const DeviceRates& device);

/// The world size must be known.
LaunchCommand launch_command(const Checked& checked, const DeviceRates& device);

}  // namespace trainplan
