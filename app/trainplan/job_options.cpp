#include "job_options.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "flags/keys.hpp"

namespace trainplan::app {
namespace {

constexpr Option k_job_options[] = {
  {"stack", "NAME", "megatron, mindspeed or mindspeed-llm, or NAME@VERSION; inferred if not given"},
  {"source", "DIR", "a checkout that the job runs, to read its release and flags from"},
  {"model-config", "PATH", "the Hugging Face config.json, or its folder, that the job must match"},
  {"with-feature", "NAME", "add a feature to the stack, as a fork does"},
  {"world-size", "N", "devices in all; overrides the file"},
  {"nodes", "N", "with --devices-per-node, another way to give the world size"},
  {"devices-per-node", "N", "devices on each node"},
  {"env", "NAME=VALUE", "a variable of the job's environment"},
  {"arg", "VALUE", "the next positional parameter of a script"},
  {"without", "FLAG,...", "take flags out of the job, to see what that would change"},
  {"entry", "FILE", "the entry script, for bare flags and YAML (default pretrain_gpt.py)"},
  {"master-addr", "HOST", "for the launch command"},
  {"master-port", "PORT", "for the launch command"},
  {"node-rank", "N", "for the launch command"},
  {"launch", "N", "take only the Nth launch of a file, counted from 1"},
  {"tokenizer-size", "N", "the size of a vocabulary that comes from a tokenizer file"},
  {"device", "CHIP", "the chip that the job must fit, such as 910B3 or H100, or a project's profile"},
  {"device-memory", "SIZE", "a device's whole memory, such as 64GiB; overrides the chip's"},
  {"memory-margin", "PERCENT", "the room to leave above the estimate (default 10; 20 with MoE or MLA)"},
  {"partial", "", "the flags are a fragment: a missing required flag is unknown"},
  {"check-paths", "", "also look at the tokenizer, data and checkpoint paths"},
  {"ignore", "A,B", "drop rules by name or phase"},
  {"config", "FILE", "the project file, instead of the nearest .trainplan.yaml"},
  {"no-config", "", "read no project file"},
};

constexpr Option k_estimate_options[] = {
  {"assume", "NAME=VALUE", "override a figure of the time estimate; `fit` lists them with their units"},
  {"calibrate", "LOG", "anchor the estimates of time and memory to the run in this log"},
  {"measured-step", "SECONDS", "anchor the estimate of time to a step of the job as it is"},
};

constexpr double k_shortest_step_seconds = 0.001;
constexpr double k_longest_step_seconds = 86400;

std::vector<std::pair<std::string, std::string>> env_from(const CommandLine& line) {
  std::vector<std::pair<std::string, std::string>> env;
  for (const std::string& text : line.texts("env")) {
    const auto sign = text.find('=');
    if (sign == 0 || sign == std::string::npos) {
      throw Error("--env takes NAME=VALUE");
    }
    env.emplace_back(text.substr(0, sign), text.substr(sign + 1));
  }
  return env;
}

Cluster cluster_from(const CommandLine& line) {
  Cluster cluster{.world_size = line.integer("world-size", 1, limits::k_world_size),
                  .nodes = line.integer("nodes", 1, limits::k_world_size),
                  .devices_per_node = line.integer("devices-per-node", 1, limits::k_world_size),
                  .master_port = line.integer("master-port", 1, 65535),
                  .node_rank = line.integer("node-rank", 0, limits::k_world_size)};
  if (line.has("master-addr")) {
    cluster.master_addr = line.text("master-addr");
  }
  const std::int64_t product = cluster.nodes.value_or(1) * cluster.devices_per_node.value_or(1);
  if (cluster.world_size && (cluster.nodes && cluster.devices_per_node ? *cluster.world_size != product
                                                                       : *cluster.world_size % product != 0)) {
    throw Error(fmt::format("--world-size {} does not agree with --nodes and --devices-per-node", *cluster.world_size));
  }
  return cluster;
}

std::optional<DeviceChoice> device_from(const CommandLine& line) {
  if (line.has("device") && line.text("device").empty()) {
    throw Error("--device takes the name of a chip");
  }
  if (line.has("device-memory")) {
    return DeviceChoice{line.text("device"), parse_device_memory(line.text("device-memory"))};
  }
  return line.has("device") ? std::optional(DeviceChoice{line.text("device")}) : std::nullopt;
}

void read_estimate_options(const CommandLine& line, Settings& settings) {
  for (const std::string& assignment : line.names("assume")) {
    const std::size_t sign = std::min(assignment.find('='), assignment.size());
    try {
      settings.assumed.push_back(
        assumed(assignment.substr(0, sign), assignment.substr(std::min(sign + 1, assignment.size()))));
    } catch (const Error& error) {
      throw Error(fmt::format("--assume {}", error.what()));
    }
  }
  if (line.has("calibrate")) {
    settings.measurement.log = line.text("calibrate");
  }
  if (line.has("measured-step")) {
    const double seconds = parse_python_float(line.text("measured-step")).value_or(0);
    if (!std::isfinite(seconds) || seconds < k_shortest_step_seconds || seconds > k_longest_step_seconds) {
      throw Error(
        fmt::format("--measured-step takes seconds, from {} to {}", k_shortest_step_seconds, k_longest_step_seconds));
    }
    if (line.has("calibrate")) {
      throw Error("give --calibrate or --measured-step, and not both");
    }
    settings.measurement.step_seconds = seconds;
  }
}

}  // namespace

std::span<const Option> job_options() {
  return k_job_options;
}

std::span<const Option> estimate_options() {
  return k_estimate_options;
}

Settings settings_from(const CommandLine& line, const Workspace& workspace) {
  const auto text_of = [&](std::string_view name) {
    return line.has(name) ? std::optional(line.text(name)) : std::nullopt;
  };
  Settings settings{.read = {.env = env_from(line), .positional = line.texts("arg")},
                    .overrides = {.launch = line.integer("launch", 1, limits::k_list_items),
                                  .job_flags = line.job_flags().value_or(Words()),
                                  .entry = text_of("entry"),
                                  .cluster = cluster_from(line)},
                    .check = {.stack = line.text("stack"),
                              .added_features = line.names("with-feature"),
                              .sources = line.texts("source"),
                              .ignored = line.names("ignore"),
                              .tokenizer_size = line.integer("tokenizer-size", 1, std::int64_t{1} << 31),
                              .is_partial = line.has("partial"),
                              .checks_paths = line.has("check-paths")},
                    .device = device_from(line),
                    .model_config = text_of("model-config"),
                    .project_file = text_of("config"),
                    .uses_project_file = !line.has("no-config")};
  if (const auto percent = line.integer("memory-margin", 0, 100)) {
    settings.memory_margin = static_cast<double>(*percent) / 100;
  }
  read_estimate_options(line, settings);
  for (const std::string& name : line.names("without")) {
    settings.overrides.removed_flags.push_back(spelling_for_key(name));
  }
  if (line.has("stack") && line.text("stack").empty()) {
    throw Error("--stack takes a stack's name");
  }
  workspace.validate(settings);
  return settings;
}

std::string only_path(const CommandLine& line) {
  if (line.operands().size() > 1) {
    throw Error(fmt::format("this command takes one path, and {} are given", line.operands().size()));
  }
  if (line.operands().empty() && !line.job_flags()) {
    throw Error("give a path, `-` for standard input, or the job's flags after `--`");
  }
  return line.operands().empty() ? "" : line.operands().front();
}

OutputGuard guard_output(const CommandLine& line, const Workspace& workspace, std::vector<std::string_view> own_keys) {
  Words inputs = line.operands();
  for (const std::string_view option : {"baseline", "calibrate", "config", "tensor"}) {
    if (line.has(option)) {
      inputs.push_back(line.text(option));
    }
  }
  return {workspace, {"--output", line.text("output"), std::move(own_keys), line.text("format") == "shell"}, inputs};
}

void refuse_job_options(const CommandLine& line, std::string_view plan_path) {
  std::string given = line.job_flags() ? "flags after `--`" : "";
  for (const std::span<const Option> options : {job_options(), estimate_options()}) {
    for (const Option& option : options) {
      given = given.empty() && line.has(option.name) ? fmt::format("--{}", option.name) : given;
    }
  }
  if (!given.empty()) {
    throw Error(
      fmt::format("{} is a finished plan, which {} cannot change; give its config instead", plan_path, given));
  }
}

}  // namespace trainplan::app
