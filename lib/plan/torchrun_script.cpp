#include "plan/torchrun_script.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <optional>

#include "base/ascii.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "input/document/node_lines.hpp"

namespace trainplan {
namespace {

/// The config once more, without the defaults that it gives for a scheduler's variables.
std::optional<Input> read_for_any_node(const Checked& checked) {
  if (!checked.origin) {
    return std::nullopt;
  }
  ReadRequest request = *checked.origin.request;
  request.options.leaves_node_variables = true;
  Input input = read_request(request);
  if (input.launches.size() != checked.origin.count ||
      input.launches[checked.origin.index].argv.size() != checked.job->launch->argv.size()) {
    throw Error("its flags depend on a variable that differs from node to node; give that with --env");
  }
  return input;
}

void add_exports(std::vector<Variable> env, const Checked& checked, NodeScript& script) {
  std::ranges::move(checked.missing_env(), std::back_inserter(env));
  // A value that the node works out may read those before it, so these keep their order.
  const auto open = std::ranges::stable_partition(env,
                                                  [](const Variable& variable) { return variable.value.is_known(); });
  std::ranges::sort(env.begin(), open.begin(), {}, &Variable::name);
  for (const auto& [name, value] : env) {
    if (!is_variable_name(name)) {
      throw Error(fmt::format("a shell cannot export a variable named '{}'", abridged(name)));
    }
    script.lines.push_back(shell_code("export " + name + "=") + document::word_for_node(value, script.inputs, name));
    if (!value.is_known() && value.text != "${" + name + "}") {
      script.setup.push_back(script.lines.back());
      script.setup_variables.insert(name);
    }
  }
}

void write_lines(const Checked& checked, const Cluster& planned, NodeScript& script) {
  const std::optional<Input> open = read_for_any_node(checked);
  const Launch& launch = open ? open->launches[checked.origin.index] : *checked.job->launch;
  const Cluster& cluster = launch.cluster;
  add_exports(launch.env, checked, script);

  std::vector<ShellText> words{shell_code("exec"), shell_value("torchrun")};
  const auto add = [&](std::string_view option, const ShellText& value) {
    words.insert(words.end(), {shell_value(option), value});
  };
  add("--nnodes", shell_value(std::to_string(planned.nodes.value())));
  add("--nproc_per_node", shell_value(std::to_string(planned.devices_per_node.value())));
  if (cluster.master_addr) {
    add("--master_addr", shell_value(*cluster.master_addr));
  }
  if (planned.master_port) {
    add("--master_port", shell_value(std::to_string(*planned.master_port)));
  }
  if (!cluster.master_addr && planned.nodes > 1) {
    add("--master_addr", shell_code(k_master_from_node));
  }
  add("--node_rank", planned.nodes == 1  ? shell_value("0")
                     : cluster.node_rank ? shell_value(std::to_string(*cluster.node_rank))
                                         : shell_code(k_rank_from_node));
  const std::size_t entry = words.size();
  words.push_back(launch.entry ? document::word_for_node(*launch.entry, script.inputs)
                               : shell_value(checked.job->entry.path));
  for (const Word& word : launch.argv) {
    words.push_back(document::word_for_node(word, script.inputs));
  }
  script.lines.push_back(command_line_of(words, entry));
  // Given with --env, such a variable would replace the config's value, and not go into it.
  for (const Variable& variable : launch.env) {
    script.inputs.erase(variable.name);
  }
}

}  // namespace

NodeScript torchrun_script(const Checked& checked, const Cluster& cluster) {
  NodeScript script;
  try {
    write_lines(checked, cluster, script);
  } catch (const Error& error) {
    script = {.refusal = error.what()};
  }
  script.rank_option = "--node_rank";
  script.launcher = {"torchrun", "--nnodes", std::to_string(cluster.nodes.value()), "--nproc_per_node",
                     std::to_string(cluster.devices_per_node.value())};
  if (cluster.master_addr) {
    script.launcher->insert(script.launcher->end(), {"--master_addr", *cluster.master_addr});
  }
  if (cluster.master_port) {
    script.launcher->insert(script.launcher->end(), {"--master_port", std::to_string(*cluster.master_port)});
  }
  return script;
}

}  // namespace trainplan
