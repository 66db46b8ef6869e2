#include "plan/launch_command.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"

namespace trainplan {

std::optional<std::int64_t> LaunchCommand::rank_to_start() const {
  if (node_rank && (*node_rank < 0 || *node_rank >= nodes)) {
    throw Error(fmt::format("node rank {} does not exist in a job on {}; give --node-rank {}", *node_rank,
                            counted(nodes, "node"), nodes == 1 ? "0" : fmt::format("0 to {}", nodes - 1)));
  }
  return nodes == 1 ? 0 : node_rank;
}

std::int64_t devices_per_node(const Cluster& cluster, std::int64_t world_size, const DeviceRates& device) {
  if (cluster.devices_per_node && *cluster.devices_per_node > 0 && world_size % *cluster.devices_per_node == 0) {
    return *cluster.devices_per_node;
  }
  if (cluster.nodes && *cluster.nodes > 0 && world_size % *cluster.nodes == 0) {
    return world_size / *cluster.nodes;
  }
  std::int64_t devices = device.devices_per_node;
  while (world_size % devices != 0) {
    --devices;
  }
  return devices;
}

LaunchCommand launch_command(const Checked& checked, const DeviceRates& device) {
  const Launch& launch = *checked.job->launch;
  const Cluster& cluster = launch.cluster;
  LaunchCommand command{.node_rank = cluster.node_rank, .entry = checked.job->entry.path};
  command.devices_per_node = devices_per_node(cluster, *checked.world_size(), device);
  command.nodes = *checked.world_size() / command.devices_per_node;

  for (const Variable& variable : launch.env) {
    if (is_secret(variable.name, variable.value.text) || !variable.value.is_known()) {
      command.inherit_env.push_back(variable.name);
    } else {
      command.env.emplace_back(variable.name, variable.value.text);
    }
  }
  for (const auto& [name, value] : checked.resolution.needed_env) {
    const bool is_listed = std::ranges::count(command.env, name, [](const auto& pair) { return pair.first; }) > 0;
    if (!is_listed && std::ranges::count(command.inherit_env, name) == 0) {
      command.env.emplace_back(name, value);
    }
  }
  std::ranges::sort(command.env);
  std::ranges::sort(command.inherit_env);

  command.launcher = {"torchrun", "--nnodes", std::to_string(command.nodes), "--nproc_per_node",
                      std::to_string(command.devices_per_node)};
  command.has_master = cluster.master_addr || command.nodes == 1;
  if (cluster.master_addr) {
    command.launcher.insert(command.launcher.end(), {"--master_addr", *cluster.master_addr});
  }
  if (cluster.master_port) {
    command.launcher.insert(command.launcher.end(), {"--master_port", std::to_string(*cluster.master_port)});
  }
  return command;
}

}  // namespace trainplan
