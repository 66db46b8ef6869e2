#include "input/overrides.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/keys.hpp"
#include "input/command_words.hpp"

namespace trainplan {
namespace {

void override_cluster(const Cluster& given, Cluster& cluster) {
  if (given.world_size) {
    cluster.world_size = given.world_size;
    if (given.nodes || given.devices_per_node) {
      cluster.devices_per_node = given.devices_per_node;
    }
    cluster.nodes = given.nodes;
    cluster.where = {};
    cluster.is_doubtful = false;
  } else if (given.nodes || given.devices_per_node) {
    cluster.nodes = given.nodes ? given.nodes : cluster.nodes;
    cluster.devices_per_node = given.devices_per_node ? given.devices_per_node : cluster.devices_per_node;
    if (cluster.nodes && cluster.devices_per_node) {
      std::int64_t product = 0;
      const bool overflows = __builtin_mul_overflow(*cluster.nodes, *cluster.devices_per_node, &product);
      cluster.world_size = overflows ? std::nullopt : std::optional(product);
      cluster.where = {};
      cluster.is_doubtful = false;
    } else if (!cluster.world_size) {
      throw Error("--nodes and --devices-per-node go together, unless the file gives the other or the world size");
    } else if (*cluster.world_size % (given.nodes ? *given.nodes : *given.devices_per_node) != 0) {
      throw Error(fmt::format("the file's world size, {}, does not agree with --nodes or --devices-per-node",
                              *cluster.world_size));
    }
  }
  cluster.master_addr = given.master_addr ? given.master_addr : cluster.master_addr;
  cluster.master_port = given.master_port ? given.master_port : cluster.master_port;
  cluster.node_rank = given.node_rank ? given.node_rank : cluster.node_rank;
}

void complete_cluster(const Cluster& usual, Cluster& cluster) {
  if (cluster.world_size) {
    return;
  }
  const auto nodes = cluster.nodes ? cluster.nodes : usual.nodes;
  const auto devices = cluster.devices_per_node ? cluster.devices_per_node : usual.devices_per_node;
  if (nodes && devices && *nodes <= limits::k_world_size && *devices <= limits::k_world_size) {
    override_cluster({.nodes = nodes, .devices_per_node = devices}, cluster);
  } else if (usual.world_size &&
             *usual.world_size % std::max<std::int64_t>(1, devices.value_or(nodes.value_or(1))) == 0) {
    override_cluster({.world_size = usual.world_size, .nodes = nodes, .devices_per_node = devices}, cluster);
  }
}

void remove_flag(const std::string& spelling, Launch& launch) {
  bool is_removing = false;
  const auto removed = std::erase_if(launch.argv, [&](const Word& word) {
    if (word.text.starts_with("--") || word.state == Word::State::unknown_block) {
      is_removing = spelling_for_key(spelling_in(word)) == spelling;
    }
    return is_removing;
  });
  if (removed == 0 && specs_spelled(spelling).empty()) {
    throw Error(fmt::format("--without: neither the job nor any stack has a flag {}", abridged(spelling)));
  }
}

/// A script starts in the given environment and may change it. In a document, `--env` has the last word.
void override_env(const ReadOptions& options, Launch& launch) {
  const bool has_last_word = launch.spelling == Launch::Spelling::keys || !launch.where;
  for (const auto& [name, value] : options.env) {
    const auto known = std::ranges::find(launch.env, name, &Variable::name);
    if (known == launch.env.end()) {
      launch.env.push_back({name, {.text = value}});
    } else if (has_last_word) {
      known->value = {.text = value};
    }
  }
}

}  // namespace

void apply_overrides(const Overrides& overrides, const ReadOptions& options, Input& input) {
  std::vector<Launch>& launches = input.launches;
  if (overrides.launch && !launches.empty()) {
    if (*overrides.launch > launches.size()) {
      throw Error(fmt::format("--launch {}: {} holds {}", *overrides.launch, input.path,
                              counted(std::ssize(launches), "launch")));
    }
    launches = {Launch(launches[*overrides.launch - 1])};
  }
  for (Launch& launch : launches) {
    for (const std::string& spelling : overrides.removed_flags) {
      remove_flag(spelling, launch);
    }
    for (Word& word : words_from_command_line(overrides.job_flags, input.sources)) {
      launch.argv.push_back(std::move(word));
    }
    Cluster given = overrides.cluster;
    if (given.nodes && !given.devices_per_node && !given.world_size && !launch.cluster.devices_per_node) {
      given.devices_per_node = overrides.default_cluster.devices_per_node;
    }
    override_cluster(given, launch.cluster);
    complete_cluster(overrides.default_cluster, launch.cluster);
    if (overrides.entry) {
      launch.entry = Word{.text = *overrides.entry};
    }
    override_env(options, launch);
    if (overrides.is_meant_to_run) {
      launch.condition = {};
    }
  }
}

}  // namespace trainplan
