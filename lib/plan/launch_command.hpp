#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "check/check.hpp"
#include "input/node_script.hpp"

namespace trainplan {

/// How each node starts its part of the job.
struct LaunchCommand {
  std::int64_t nodes = 1;
  std::int64_t devices_per_node = 1;
  NodeScript script;

  // With `script.setup` and `script.launcher`, these are the command in parts.

  std::vector<std::pair<std::string, std::string>> env;
  /// Variables that the node's own environment must supply: secrets, and those whose value no line works out.
  std::vector<std::string> inherit_env;
  std::string entry;
  /// For each of the launch's words, whether it depends on the node's rank.
  std::vector<bool> follows_rank;
  /// What starts the entry script, and its options other than the job's size and the node's rank.
  std::map<std::string, std::string> launcher_settings;
};

/// The world size must be known. `usual_node` is the devices on a node, for a cluster that does not say.
LaunchCommand launch_command(const Checked& checked, std::int64_t usual_node);

}  // namespace trainplan
