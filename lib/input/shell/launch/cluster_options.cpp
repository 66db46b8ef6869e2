#include "input/shell/launch/cluster_options.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "input/shell/launch/rendezvous.hpp"
#include "input/shell/starter_options.hpp"

namespace trainplan::shell {
namespace {

/// The value that a variable has for the launcher, or for the job if there is none.
std::optional<Text> exported(const Start& start, const Call& call, std::string_view name) {
  // A wrapper that is not known is taken to set these as `env` does.
  for (std::size_t i = start.prefix.size() - start.launcher_options.size(); i-- > call.wrapper_size;) {
    const Text& word = start.prefix[i].text;
    if (word.size() > name.size() && spelling_in(word.bytes()) == name) {
      return word.slice(name.size() + 1);
    }
  }
  const auto found = std::ranges::find(call.env, name, [](const auto& variable) { return variable.first; });
  return found != call.env.end() ? std::optional(found->second) : std::nullopt;
}

struct Size {
  Amount nodes;
  Amount per_node;
  Amount total;
};

bool may_set_size(const OptionUse& use) {
  const Unknown* unknown = use.value.unknown();
  return use.fault == OptionFault::unread &&
         (unknown == nullptr || unknown->flags.empty() || std::ranges::any_of(unknown->flags, is_size_option));
}

/// deepspeed's `--include a:0,1@b:2,3`. A host without a list has all of its devices.
Size size_of_hosts(const Text& hosts) {
  const std::string_view list = hosts.bytes();
  const std::int64_t nodes = std::ranges::count(list, '@') + 1;
  if (hosts.cause() != nullptr || std::ranges::count(list, ':') != nodes) {
    return {};
  }
  return {{true, nodes}, {}, {true, std::ranges::count(list, ',') + nodes, hosts.place()}};
}

Size size_by_launcher(const LauncherOptions& options) {
  const bool is_open = std::ranges::any_of(options.uses, may_set_size);
  const auto amount = [&](OptionRole role, std::optional<std::int64_t> preset = std::nullopt) {
    const OptionUse* use = options.find(role);
    return use != nullptr ? Amount::of(use->value) : Amount{.value = is_open ? std::nullopt : preset};
  };
  constexpr std::int64_t k_msrun_workers = 8;
  if (options.launcher == Launcher::msrun) {
    return {
      {}, amount(OptionRole::processes_per_node, k_msrun_workers), amount(OptionRole::processes, k_msrun_workers)};
  }
  if (options.launcher == Launcher::accelerate) {
    return {amount(OptionRole::nodes), {}, amount(OptionRole::processes)};
  }
  if (const OptionUse* hosts = options.find("--include"); hosts != nullptr && !hosts->value.empty()) {
    return size_of_hosts(hosts->value);
  }
  Size size{
    options.find("--hostfile") != nullptr ? amount(OptionRole::nodes) : amount(OptionRole::nodes, 1),
    is_torch(options.launcher) ? amount(OptionRole::processes_per_node, 1) : amount(OptionRole::processes_per_node)};
  size.total = size.nodes.times(size.per_node);
  return size;
}

/// The last value of one of the job's own flags, spelled with dashes or with underscores.
Amount amount_of_flag(std::span<const Field> arguments, std::string_view flag) {
  Amount amount;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Text& word = arguments[i].text;
    const std::string_view name = spelling_in(word.bytes());
    if (name.size() == flag.size() && replace_all(name, "_", "-") == flag) {
      amount = Amount::of(word.size() > name.size()  ? word.slice(name.size() + 1)
                          : i + 1 < arguments.size() ? arguments[i + 1].text
                                                     : Text());
    }
  }
  return amount;
}

Size size_without_launcher(const Start& start, const Call& call, const std::optional<Allocation>& step) {
  if (step) {
    return {step->nodes, step->task_count_per_node(), step->task_count()};
  }
  if (const auto count = mpi_process_count(start)) {
    return {.total = *count};
  }
  Size size{amount_of_flag(start.arguments, "--actor-num-nodes"),
            amount_of_flag(start.arguments, "--actor-num-gpus-per-node")};
  // With no launcher to overwrite it, the job reads WORLD_SIZE itself.
  const auto world_size = exported(start, call, "WORLD_SIZE");
  size.total = size.nodes.is_stated ? size.nodes.times(size.per_node) : world_size ? Amount::of(*world_size) : Amount{};
  return size;
}

/// Numbers that no node can use are left out, and so is port 0, which stands for any free one.
void read_master(const Rendezvous& rendezvous, Cluster& cluster) {
  const auto number = [](std::string_view text, std::int64_t least, std::int64_t most) {
    const auto value = parse_python_int(text);
    return value && *value >= least && *value <= most ? value : std::nullopt;
  };
  if (auto host = rendezvous.host(); host && to_lower(*host) != "your") {
    cluster.master_addr = std::move(host);
  }
  if (rendezvous.endpoint != nullptr) {
    cluster.master_port = number(split_endpoint(rendezvous.endpoint->value.bytes()).port.value_or(""), 1,
                                 k_highest_port);
  } else if (rendezvous.port != nullptr) {
    cluster.master_port = number(rendezvous.port->value.bytes(), 1, k_highest_port);
  }
  if (rendezvous.rank != nullptr) {
    cluster.node_rank = number(rendezvous.rank->value.bytes(), 0, cluster.nodes.value_or(INT32_MAX) - 1);
  }
}

/// deepspeed and Slurm choose the devices themselves, and a program in front of the entry script may choose one for
/// each process.
bool may_replace_devices(const std::optional<LauncherOptions>& options, const std::optional<Allocation>& step) {
  return !options || options->has_program || options->find("--sim_level") != nullptr ||
         !(is_torch(options->launcher) || options->launcher == Launcher::msrun) ||
         (step && step->devices_per_node().is_stated);
}

}  // namespace

std::optional<LauncherOptions> launcher_options_of(const Start& start, const Call& call) {
  const auto launcher = start.launcher != nullptr ? launcher_named(program_in(*start.launcher)) : std::nullopt;
  if (!launcher) {
    return std::nullopt;
  }
  LauncherOptions options = read_launcher_options(*launcher, start.launcher_options);
  const auto is_option_variable = [](const auto& variable) { return variable.first.starts_with("PET_"); };
  const auto sets_option_variable = [](const Field& field) { return field.text.bytes().starts_with("PET_"); };
  if (!is_torch(*launcher) || (std::ranges::none_of(call.env, is_option_variable) &&
                               std::ranges::none_of(start.prefix, sets_option_variable))) {
    return options;
  }
  for (const LauncherOption& option : options_of(Launcher::torchrun)) {
    std::string name = "PET_" + std::string(option.name.substr(2));
    std::ranges::transform(name, name.begin(), to_upper);
    if (auto value = exported(start, call, name); value && !is_one_of(name, "PET_HELP PET_LOGS_SPECS")) {
      options.uses.insert(options.uses.begin(), {&option, std::move(name), std::move(*value)});
    }
  }
  return options;
}

std::optional<Amount> mpi_process_count(const Start& start) {
  const auto mpi = find_starter(Starter::mpi, start.prefix);
  if (!mpi) {
    return std::nullopt;
  }
  Amount count;
  for (const StarterOption& option : mpi->options) {
    count = is_one_of(option.name, "n np c num-proc") ? Amount::of(option.value) : count;
  }
  return count;
}

bool has_unequal_nodes(const Start& start, const Cluster& cluster) {
  // The edge and the cloud of such a job each start as many processes as they have stages.
  const auto splits_job = [](const Field& field) { return field.is("--layerwise-disaggregated-training"); };
  return cluster.nodes > 1 && std::ranges::any_of(start.arguments, splits_job);
}

Cluster cluster_of(const Start& start, const Call& call, const Allocation& batch) {
  if (start.is_one_of_several && start.launcher == nullptr) {
    return {};
  }
  const auto options = launcher_options_of(start, call);
  const auto step = batch.submitted_by(start.prefix).step_of(start.prefix);
  const Size size = options ? size_by_launcher(*options) : size_without_launcher(start, call, step);
  Cluster cluster{size.total.value, size.nodes.value, size.per_node.value, size.total.where};
  cluster.may_replace_devices = may_replace_devices(options, step);
  if (cluster.world_size && !cluster.nodes && cluster.devices_per_node) {
    cluster.nodes = *cluster.world_size / *cluster.devices_per_node;
  }
  if (cluster.world_size && cluster.nodes && cluster.devices_per_node &&
      *cluster.nodes * *cluster.devices_per_node != *cluster.world_size) {
    cluster.nodes = cluster.devices_per_node = std::nullopt;
  }
  if (options) {
    cluster.where = cluster.where ? cluster.where : start.launcher->place();
    read_master(rendezvous_of(*options), cluster);
  } else if (!size.total.is_stated && !start.prefix.empty() &&
             std::ranges::none_of(start.prefix,
                                  [](const Field& field) { return program_in(field).ends_with(".py"); }) &&
             is_runner(start.prefix.front().text.bytes()) && program_in(start.prefix.front()).starts_with("python")) {
    // Plain Python is one process, unless something starts the whole script once for each rank.
    cluster.world_size = 1;
    cluster.is_doubtful = true;
  }
  return cluster;
}

}  // namespace trainplan::shell
