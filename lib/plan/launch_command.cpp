#include "plan/launch_command.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/secrets.hpp"
#include "base/text.hpp"
#include "input/shell/replay/replay.hpp"
#include "plan/device/device.hpp"
#include "plan/torchrun_script.hpp"

namespace trainplan {
namespace {

NodeScript script_for(const Checked& checked, const Cluster& cluster) {
  const Launch& launch = *checked.job->launch;
  if (!launch.elsewhere.empty()) {
    return {.refusal = fmt::format("the job runs {}, which a node's script cannot carry over; plan the script that "
                                   "runs there, or give its command after `--`",
                                   launch.elsewhere)};
  }
  NodeScript script;
  if (launch.script && checked.origin) {
    Overrides overrides = checked.origin.request->overrides;
    if (!overrides.removed_flags.empty()) {
      return {.refusal = "--without cannot take a flag out of a script that is to be run; remove it there"};
    }
    // With no path, the words after `--` are the command itself.
    if (checked.origin.request->path.empty()) {
      overrides.job_flags.clear();
    }
    script = shell::replay_launch(*launch.script, cluster, overrides);
  } else {
    script = torchrun_script(checked, cluster);
  }
  if (const std::int64_t nodes = cluster.nodes.value(); cluster.node_rank >= nodes) {
    script.refusal = fmt::format("node rank {} does not exist in a job on {}; give --node-rank {}", *cluster.node_rank,
                                 counted(nodes, "node"), nodes == 1 ? "0" : fmt::format("0 to {}", nodes - 1));
  }
  return script;
}

void add_environment(const Checked& checked, LaunchCommand& command) {
  const Launch& launch = *checked.job->launch;
  for (const auto& [name, value] : launch.env) {
    const bool is_secret_variable = is_secret(name, value.text);
    if (!is_secret_variable && command.script.setup_variables.contains(name)) {
      continue;
    }
    if (is_secret_variable || !value.is_known()) {
      command.inherit_env.push_back(name);
    } else {
      command.env.emplace_back(name, value.text);
    }
  }
  // A script that leaves such a variable out takes it from the node.
  if (!launch.script) {
    for (const auto& [name, value] : checked.missing_env()) {
      command.env.emplace_back(name, value.text);
    }
  }
  std::ranges::sort(command.env);
  std::ranges::sort(command.inherit_env);
}

/// Found by reading the script again as another node would.
std::vector<bool> words_that_follow_rank(const Checked& checked, std::int64_t nodes) {
  const Launch& launch = *checked.job->launch;
  const auto& variable = launch.feeding.node_rank;
  std::vector<bool> follows(launch.argv.size());
  if (nodes == 1 || !variable || !variable->is_input || !launch.cluster.node_rank || !checked.origin) {
    return follows;
  }
  const auto request = std::make_shared<ReadRequest>(*checked.origin.request);
  request->options.env.emplace_back(variable->name, std::to_string((*launch.cluster.node_rank + 1) % nodes));
  const std::optional<Input> other = LaunchOrigin{request, checked.origin.index, checked.origin.count}.read_again({});
  const std::vector<Word>* words = other ? &other->launches[checked.origin.index].argv : nullptr;
  for (std::size_t index = 0; index < follows.size(); ++index) {
    follows[index] = words == nullptr || words->size() != follows.size() ||
                     (*words)[index].text != launch.argv[index].text;
  }
  return follows;
}

std::map<std::string, std::string> launcher_settings(const Launch& launch, const Cluster& cluster) {
  std::map<std::string, std::string> settings = launch.launcher_settings;
  if (!launch.script) {
    settings = {{"program", "torchrun"}, {"master_addr", "$MASTER_ADDR"}};
  }
  if (!settings.contains("rdzv_endpoint") && cluster.master_addr) {
    settings["master_addr"] = *cluster.master_addr;
  }
  if (!settings.contains("rdzv_endpoint") && cluster.master_port) {
    settings["master_port"] = std::to_string(*cluster.master_port);
  }
  // What makes no difference is left out, so that equal jobs have equal settings.
  std::erase_if(settings, [&](const auto& setting) {
    return (setting.first == "master_addr" && cluster.nodes == 1) ||
           (setting.first == "master_port" && setting.second == "29500");
  });
  return settings;
}

}  // namespace

LaunchCommand launch_command(const Checked& checked, std::int64_t usual_node) {
  const Launch& launch = *checked.job->launch;
  Cluster cluster = launch.cluster;
  cluster.world_size = checked.world_size();
  cluster.devices_per_node = devices_per_node(cluster, *cluster.world_size, usual_node);
  cluster.nodes = *cluster.world_size / *cluster.devices_per_node;
  LaunchCommand command{.nodes = *cluster.nodes,
                        .devices_per_node = *cluster.devices_per_node,
                        .script = script_for(checked, cluster),
                        .entry = checked.job->entry.path,
                        .follows_rank = words_that_follow_rank(checked, *cluster.nodes),
                        .launcher_settings = launcher_settings(launch, cluster)};
  add_environment(checked, command);
  return command;
}

}  // namespace trainplan
