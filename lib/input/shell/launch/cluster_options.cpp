#include "input/shell/launch/cluster_options.hpp"

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"

namespace trainplan::shell {
namespace {

constexpr std::string_view k_size_options[] = {"--nnodes", "--nproc-per-node", "--worker-num", "--num-gpus",
                                               "--num-nodes"};
constexpr std::string_view k_launcher_switches[] = {"-u",
                                                    "-m",
                                                    "-l",
                                                    "--module",
                                                    "--standalone",
                                                    "--no-python",
                                                    "--run-path",
                                                    "--use-env",
                                                    "--no-local-rank",
                                                    "--no-ssh",
                                                    "--no-ssh-check",
                                                    "--force-multi",
                                                    "--save-pid",
                                                    "--bind-cores-to-rank",
                                                    "--multi-gpu",
                                                    "--label",
                                                    "--verbose",
                                                    "--unbuffered",
                                                    "--exclusive",
                                                    "--overlap"};

/// Python's launchers take `-` and `_` alike, and any unambiguous start of a name.
bool spells_option(std::string_view word, std::string_view option) {
  constexpr std::size_t k_shortest = 7;
  if (word.size() > 2 && option.size() > 2 && word[2] != option[2] && word[2] != '_') {
    return false;
  }
  const std::string_view name = spelling_in(word);
  const bool may_be_short = name.size() >= k_shortest && (option == "--nnodes" || option == "--nproc-per-node");
  return std::ranges::equal(name, may_be_short ? option.substr(0, name.size()) : option,
                            [](char typed, char meant) { return (typed == '_' ? '-' : typed) == meant; });
}

class Options {
public:
  explicit Options(std::span<const Field> fields) : m_fields(fields) {}

  /// The value of the last use of any of the blank-separated names.
  std::optional<Text> find(std::string_view names) const {
    std::optional<Text> value;
    for (const std::string_view name : split_words(names)) {
      for (std::size_t i = 0; i < m_fields.size(); ++i) {
        const std::string_view word = m_fields[i].text.bytes();
        if (word.starts_with('-') && spells_option(word, name)) {
          value = contains(word, "=")       ? m_fields[i].text.slice(word.find('=') + 1)
                  : i + 1 < m_fields.size() ? m_fields[i + 1].text
                                            : Text();
        }
      }
    }
    return value;
  }

  Amount amount(std::string_view names, Amount otherwise = {}) const {
    const auto value = find(names);
    return value ? Amount::of(*value) : otherwise;
  }

  /// Whether there are words that could be any options.
  bool is_open() const {
    for (std::size_t i = 0; i < m_fields.size(); ++i) {
      const Field& field = m_fields[i];
      const Unknown* unknown = field.text.unknown();
      const bool is_value = i > 0 && looks_like_flag(m_fields[i - 1].text.bytes()) &&
                            launcher_option_takes_value(m_fields[i - 1].text.bytes());
      if (!is_value && field.count == Field::Count::any &&
          (unknown->flags.empty() || std::ranges::any_of(unknown->flags, is_size_option))) {
        return true;
      }
      if (!is_value && field.count == Field::Count::none && field.text.unset()->is_expected) {
        return true;
      }
    }
    return false;
  }

private:
  std::span<const Field> m_fields;
};

Amount exported_amount(const Call& call, std::string_view name, Amount otherwise) {
  const auto found = std::ranges::find(call.env, name, [](const auto& variable) { return variable.first; });
  return found != call.env.end() ? Amount::of(found->second) : otherwise;
}

/// The options between a runner and the next.
std::optional<std::span<const Field>> options_of(std::span<const Field> prefix, std::string_view runners) {
  const auto runner = std::ranges::find_if(prefix,
                                           [&](const Field& field) { return is_one_of(program_in(field), runners); });
  if (runner == prefix.end()) {
    return std::nullopt;
  }
  return std::span(runner + 1, std::find_if(runner + 1, prefix.end(),
                                            [](const Field& field) { return is_runner(field.text.bytes()); }));
}

struct Size {
  Amount nodes;
  Amount per_node;
  Amount total;
};

Size size_by_launcher(const Start& start, const Call& call) {
  const Options options(start.launcher_options);
  const std::string_view launcher = program_in(*start.launcher);
  const auto preset = [&](std::int64_t count) { return options.is_open() ? Amount{} : Amount{.value = count}; };
  Size size;
  if (launcher == "msrun") {
    size.per_node = options.amount("--local-worker-num", preset(8));
    size.total = options.amount("--worker-num", preset(8));
    return size;
  }
  if (launcher == "accelerate") {
    return {options.amount("--num-machines"), {}, options.amount("--num-processes")};
  }
  if (launcher == "deepspeed") {
    size.nodes = options.amount("--num-nodes", options.find("--hostfile -H") ? Amount{} : preset(1));
    size.per_node = options.amount("--num-gpus --num-accelerators");
    if (const auto hosts = options.find("--include -i"); hosts && contains(hosts->bytes(), ":")) {
      const std::string_view list = hosts->bytes();
      const std::int64_t nodes = std::ranges::count(list, '@') + 1;
      const bool is_listed = hosts->cause() == nullptr && std::ranges::count(list, ':') == nodes;
      return is_listed ? Size{{true, nodes}, {}, {true, std::ranges::count(list, ',') + nodes, hosts->place()}}
                       : Size{};
    }
  } else {
    size.nodes = options.amount("--nnodes", exported_amount(call, "PET_NNODES", preset(1)));
    size.per_node = options.amount("--nproc-per-node", exported_amount(call, "PET_NPROC_PER_NODE", preset(1)));
  }
  size.total = size.nodes.times(size.per_node);
  return size;
}

Size size_without_launcher(const Start& start, const Call& call, const Allocation& batch) {
  if (const auto srun = options_of(start.prefix, "srun")) {
    Allocation step = batch;
    step.read_options(*srun);
    return Options(*srun).is_open() ? Size{} : Size{step.nodes, step.tasks_per_node, step.task_count()};
  }
  if (const auto mpirun = options_of(start.prefix, "mpirun mpiexec horovodrun")) {
    return {.total = Options(*mpirun).amount("-n -np --np")};
  }
  const Options flags(start.arguments);
  Size size{flags.amount("--actor-num-nodes"), flags.amount("--actor-num-gpus-per-node")};
  // With no launcher to overwrite it, the job reads WORLD_SIZE itself.
  size.total = size.nodes.is_stated ? size.nodes.times(size.per_node) : exported_amount(call, "WORLD_SIZE", {});
  return size;
}

void read_rendezvous(const Options& options, Cluster& cluster) {
  const auto known = [&](std::string_view names) {
    const auto value = options.find(names);
    const bool is_known = value && value->cause() == nullptr && to_lower(value->bytes()) != "your";
    return is_known ? value->value() : "";
  };
  const std::string endpoint = known("--rdzv-endpoint");
  const std::size_t colon = std::min(endpoint.rfind(':'), endpoint.size());
  const std::string address = endpoint.empty() ? known("--master-addr") : endpoint.substr(0, colon);
  if (!address.empty()) {
    cluster.master_addr = address;
  }
  cluster.master_port = parse_python_int(colon < endpoint.size() ? endpoint.substr(colon + 1) : known("--master-port"));
  cluster.node_rank = parse_python_int(known("--node-rank"));
}

}  // namespace

bool is_size_option(std::string_view word) {
  return std::ranges::any_of(k_size_options, [&](std::string_view option) { return spells_option(word, option); });
}

bool launcher_option_takes_value(std::string_view word) {
  return !contains(word, "=") && std::ranges::none_of(k_launcher_switches, [&](std::string_view option) {
    return spells_option(word, option);
  });
}

Cluster cluster_of(const Start& start, const Call& call, const Allocation& batch) {
  if (start.is_one_of_several && start.launcher == nullptr) {
    return {};
  }
  const Size size = start.launcher != nullptr ? size_by_launcher(start, call)
                                              : size_without_launcher(start, call, batch);
  Cluster cluster{size.total.value, size.nodes.value, size.per_node.value, size.total.where};
  if (cluster.world_size && !cluster.nodes && cluster.devices_per_node) {
    cluster.nodes = *cluster.world_size / *cluster.devices_per_node;
  }
  if (cluster.world_size && cluster.nodes && cluster.devices_per_node &&
      *cluster.nodes * *cluster.devices_per_node != *cluster.world_size) {
    cluster.nodes = cluster.devices_per_node = std::nullopt;
  }
  if (start.launcher != nullptr) {
    cluster.where = cluster.where ? cluster.where : start.launcher->place();
    read_rendezvous(Options(start.launcher_options), cluster);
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
