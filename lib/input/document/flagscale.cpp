#include <fmt/core.h>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/document/dialects.hpp"
#include "input/document/job_settings.hpp"
#include "input/document/merged_keys.hpp"

namespace trainplan::document {
namespace {

/// A size may also be `auto` or a range, and is then unknown.
std::optional<std::int64_t> runner_size(const Node& value, Variables& variables) {
  const auto size = parse_python_int(variables.expand(value.text, value.where).text);
  return size && *size > 0 && *size <= limits::k_world_size ? size : std::nullopt;
}

void read_runner(const Node& runner, Variables& variables, Cluster& cluster) {
  cluster.nodes = runner_size(runner.at("nnodes"), variables);
  cluster.devices_per_node = runner_size(runner.at("nproc_per_node"), variables);
  cluster.where = runner.at("nnodes").where;
  if (cluster.nodes && cluster.devices_per_node) {
    cluster.world_size = *cluster.nodes * *cluster.devices_per_node;
  }
}

void add_task_groups(const Node& task, MergedKeys& flags) {
  for (const std::string_view group : {"system", "model", "data"}) {
    flags.add_all(task.at(group));
  }
}

}  // namespace

Outcome read_flagscale_task(const Node& root, Reading& reading) {
  MergedKeys flags(reading, MergedKeys::Null::word_none);
  add_task_groups(root, flags);
  Launch& launch = reading.launch();
  launch.spelling = Launch::Spelling::keys;
  launch.is_in_megatron_dialect = true;
  // The experiment names the entry, and whichever it names has FlagScale's flags too.
  launch.entry = Word{.text = "flagscale/train/train_gpt.py", .where = launch.where};
  Variables variables(reading.options(), Variables::Syntax::shell);
  flags.write_words(variables);
  return {{std::move(launch)}};
}

Outcome read_flagscale(const Node& root, Reading& reading) {
  const Node& experiment = root.at("experiment");
  const Node& task = experiment.at("task");
  if (task.at("type").text != "train" || task.at("backend").text != "megatron") {
    return {.declined = "it is an experiment whose task is not training with Megatron"};
  }

  // Hydra applies the file's own keys where `_self_` stands in the list, or else last.
  std::vector<const Node*> layers;
  bool has_self = false;
  for (const Node* item : root.at("defaults").items) {
    if (const Node& name = item->at("train"); name.is_scalar()) {
      const std::string path = fmt::format("train/{}{}", name.text, name.text.ends_with(".yaml") ? "" : ".yaml");
      layers.push_back(&reading.load(path_beside(name.where.file->path, path), name.where));
    } else if (item->text == "_self_" && !has_self) {
      layers.push_back(&root.at("train"));
      has_self = true;
    }
  }
  if (!has_self) {
    layers.push_back(&root.at("train"));
  }
  MergedKeys flags(reading, MergedKeys::Null::word_none);
  for (const Node* layer : layers) {
    add_task_groups(*layer, flags);
  }

  Launch& launch = reading.launch();
  launch.spelling = Launch::Spelling::keys;
  launch.is_in_megatron_dialect = true;
  Variables variables(reading.options(), Variables::Syntax::shell);
  for (const auto& [key, value] : experiment.entries) {
    if (value->is_scalar() && !contains(value->text, "${")) {
      variables.define("experiment." + key->text, value->text);
    }
  }
  const Node* const envs = &experiment.at("envs");
  read_env({&envs, 1}, variables, reading);
  read_runner(experiment.at("runner"), variables, launch.cluster);
  if (const Node& entry = task.at("entrypoint"); entry.is_scalar()) {
    launch.entry = variables.expand(entry.text, entry.where);
  }
  flags.write_words(variables);
  if (launch.argv.empty()) {
    return {.declined = "it is a FlagScale experiment that sets no training flag"};
  }
  return {{std::move(launch)}};
}

}  // namespace trainplan::document
