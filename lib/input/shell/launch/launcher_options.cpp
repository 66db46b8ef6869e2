#include "input/shell/launch/launcher_options.hpp"

#include <algorithm>
#include <utility>

#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"

namespace trainplan::shell {
namespace {

/// Those of PyTorch 2.0 and later. The last is torch.distributed.launch's alone.
constexpr LauncherOption k_torch_options[] = {
  {"--nnodes", Takes::text, OptionRole::nodes},
  {"--nproc_per_node", Takes::text, OptionRole::processes_per_node},
  {"--node_rank", Takes::integer, OptionRole::node_rank},
  {"--master_addr", Takes::text, OptionRole::master_addr},
  {"--master_port", Takes::integer, OptionRole::master_port},
  {"--rdzv_backend"},
  {"--rdzv_endpoint"},
  {"--rdzv_id"},
  {"--rdzv_conf"},
  {"--standalone", Takes::nothing},
  {"--max_restarts", Takes::integer},
  {"--monitor_interval", Takes::number},
  {"--start_method"},
  {"--role"},
  {"--module", Takes::nothing, OptionRole::other, "-m"},
  {"--no_python", Takes::nothing},
  {"--run_path", Takes::nothing},
  {"--log_dir"},
  {.name = "--redirects", .alias = "-r"},
  {.name = "--tee", .alias = "-t"},
  {"--local_addr"},
  {"--help", Takes::nothing, OptionRole::other, "-h"},
  {.name = "--local_ranks_filter", .is_recent = true},
  {.name = "--logs_specs", .is_recent = true},
  {.name = "--event_log_handler", .is_recent = true},
  {.name = "--numa_binding", .is_recent = true},
  {.name = "--signals_to_handle", .is_recent = true},
  {.name = "--duplicate_stdout_filters", .is_recent = true},
  {.name = "--duplicate_stderr_filters", .is_recent = true},
  {.name = "--print_completion", .is_recent = true},
  {.name = "--shutdown_timeout", .takes = Takes::integer, .is_recent = true},
  {.name = "--virtual_local_rank", .takes = Takes::nothing, .is_recent = true},
  {"--use_env", Takes::nothing},
};

constexpr LauncherOption k_msrun_options[] = {
  {"--worker_num", Takes::integer, OptionRole::processes},
  {"--local_worker_num", Takes::integer, OptionRole::processes_per_node},
  {"--node_rank", Takes::integer, OptionRole::node_rank},
  {"--master_addr", Takes::text, OptionRole::master_addr},
  {"--master_port", Takes::integer, OptionRole::master_port},
  {"--log_dir"},
  {"--join"},
  {"--cluster_time_out", Takes::integer},
  {"--help", Takes::nothing, OptionRole::other, "-h"},
  {"--bind_core"},
  {.name = "--bind_numa", .is_recent = true},
  {.name = "--sim_level", .takes = Takes::integer, .is_recent = true},
  {.name = "--sim_rank_id", .takes = Takes::integer, .is_recent = true},
  {.name = "--rank_table_file", .is_recent = true},
  {.name = "--worker_log_name", .is_recent = true},
  {.name = "--tail_worker_log", .is_recent = true},
};

constexpr LauncherOption k_deepspeed_options[] = {
  {"--num_nodes", Takes::integer, OptionRole::nodes},
  {"--num_gpus", Takes::integer, OptionRole::processes_per_node, "--num_accelerators"},
  {"--master_addr", Takes::text, OptionRole::master_addr},
  {"--master_port", Takes::integer, OptionRole::master_port},
  {.name = "--hostfile", .alias = "-H"},
  {.name = "--include", .alias = "-i"},
  {.name = "--exclude", .alias = "-e"},
  {"--min_elastic_nodes", Takes::integer},
  {"--max_elastic_nodes", Takes::integer},
  {"--launcher"},
  {"--launcher_args"},
  {"--module", Takes::nothing},
  {"--no_python", Takes::nothing},
  {"--no_local_rank", Takes::nothing},
  {"--no_ssh_check", Takes::nothing},
  {"--force_multi", Takes::nothing},
  {"--save_pid", Takes::nothing},
  {"--enable_each_rank_log"},
  {"--autotuning"},
  {"--elastic_training", Takes::nothing},
  {"--bind_cores_to_rank", Takes::nothing},
  {"--bind_core_list"},
  {"--help", Takes::nothing, OptionRole::other, "-h"},
  {.name = "--node_rank", .takes = Takes::integer, .role = OptionRole::node_rank, .is_recent = true},
  {.name = "--no_ssh", .takes = Takes::nothing, .is_recent = true},
  {.name = "--ssh_port", .takes = Takes::integer, .is_recent = true},
  {.name = "--venv_script", .is_recent = true},
  {.name = "--log_level", .is_recent = true},
  {.name = "--quiet", .takes = Takes::nothing, .alias = "-q", .is_recent = true},
};

/// Those that place the job, and the switches. It has a hundred more, which all take a value.
constexpr LauncherOption k_accelerate_options[] = {
  {"--num_machines", Takes::integer, OptionRole::nodes},
  {"--num_processes", Takes::integer, OptionRole::processes},
  {"--machine_rank", Takes::integer, OptionRole::node_rank},
  {"--main_process_ip", Takes::text, OptionRole::master_addr},
  {"--main_process_port", Takes::integer, OptionRole::master_port},
  {"--module", Takes::nothing, OptionRole::other, "-m"},
  {"--quiet", Takes::nothing, OptionRole::other, "-q"},
  {"--no_python", Takes::nothing},
  {"--cpu", Takes::nothing},
  {"--multi_gpu", Takes::nothing},
  {"--debug", Takes::nothing},
  {"--same_network", Takes::nothing},
  {"--enable_cpu_affinity", Takes::nothing},
  {"--use_deepspeed", Takes::nothing},
  {"--use_fsdp", Takes::nothing},
  {"--use_megatron_lm", Takes::nothing},
  {"--use_parallelism_config", Takes::nothing},
  {"--dynamo_use_dynamic", Takes::nothing},
  {"--dynamo_use_fullgraph", Takes::nothing},
  {"--dynamo_use_regional_compilation", Takes::nothing},
  {"--fp8_use_autocast_during_eval", Takes::nothing},
};

struct LauncherTable {
  Launcher launcher;
  std::string_view name;
  std::span<const LauncherOption> options;
  bool takes_dashes;
  bool takes_abbreviations;
};

/// In the order of the enumeration.
constexpr LauncherTable k_launchers[] = {
  {Launcher::torchrun, "torchrun", std::span(k_torch_options).first(std::size(k_torch_options) - 1), true, true},
  {Launcher::torch_launch, "torch.distributed.launch", k_torch_options, true, true},
  {Launcher::msrun, "msrun", k_msrun_options, false, true},
  {Launcher::deepspeed, "deepspeed", k_deepspeed_options, false, true},
  {Launcher::accelerate, "accelerate", k_accelerate_options, true, false},
};

const LauncherTable& table_of(Launcher launcher) {
  return k_launchers[static_cast<std::size_t>(launcher)];
}

/// Whether the two differ only in dashes and underscores.
bool spelled_alike(std::string_view left, std::string_view right) {
  const auto dashed = [](char c) { return c == '_' ? '-' : c; };
  return std::ranges::equal(left, right, {}, dashed, dashed);
}

struct OptionMatch {
  const LauncherOption* option;
  std::string spelling;
};

/// As argparse matches a name: whole if it can, and else as the start of each spelling.
std::vector<OptionMatch> match_option(const LauncherTable& table, std::string_view name) {
  if (const auto exact = std::ranges::find(table.options, name, &LauncherOption::name); exact != table.options.end()) {
    return {{&*exact, std::string(name)}};
  }
  std::vector<OptionMatch> matches;
  for (const LauncherOption& option : table.options) {
    const std::string dashed = table.takes_dashes && contains(option.name, "_") ? replace_all(option.name, "_", "-")
                                                                                : "";
    for (const std::string_view spelling : {std::string_view(dashed), option.name, option.alias}) {
      if (spelling == name) {
        return {{&option, std::string(spelling)}};
      }
      if (table.takes_abbreviations && name.starts_with("--") && spelling.starts_with(name)) {
        matches.push_back({&option, std::string(spelling)});
      }
    }
  }
  if (std::ranges::count(matches, false, [](const OptionMatch& match) { return match.option->is_recent; }) == 1) {
    std::erase_if(matches, [](const OptionMatch& match) { return match.option->is_recent; });
  }
  return matches;
}

/// Whether argparse takes the word for an option, and so never for a value.
bool is_option_word(std::string_view word) {
  return word.size() > 1 && word.front() == '-' && !(is_digit(word[1]) && parse_python_float(word)) &&
         !contains(spelling_in(word), " ");
}

/// Python's installed tools, such as /opt/bin/coverage, have no ending.
bool may_be_python_file(std::string_view word) {
  return word.ends_with(".py") || (contains(word, "bin/") && !contains(word, " ") && !word.ends_with("sh") &&
                                   !file_name_of(word).starts_with("python"));
}

OptionUse read_option(const LauncherTable& table, std::span<const Field> words, std::size_t index) {
  const Text& text = words[index].text;
  const std::string_view word = text.bytes();
  // A short option may have its value attached, as in -r3.
  const bool is_short = word[1] != '-' && !match_option(table, word.substr(0, 2)).empty();
  const std::string_view name = is_short ? word.substr(0, 2) : spelling_in(word);
  OptionUse use{.spelling = std::string(spelling_in(word)), .begin = index, .end = index + 1};
  const std::vector<OptionMatch> matches = match_option(table, name);
  use.fault = matches.empty() ? OptionFault::unknown : matches.size() > 1 ? OptionFault::ambiguous : OptionFault::none;
  if (!matches.empty() && matches.front().option == matches.back().option) {
    use.option = matches.front().option;
  }
  const bool is_switch = use.option != nullptr && use.option->takes == Takes::nothing;
  if (word.size() > name.size()) {
    use.value = text.slice(name.size() + (word[name.size()] == '=' ? 1 : 0));
    use.fault = is_switch && use.fault == OptionFault::none ? OptionFault::needless_value : use.fault;
  } else if (!is_switch && use.end < words.size() && !is_option_word(words[use.end].text.bytes())) {
    use.value = words[use.end++].text;
  } else if (!is_switch && use.fault == OptionFault::none) {
    use.fault = OptionFault::lacks_value;
  }
  return use;
}

template <typename Predicate>
const OptionUse* last_use(const std::vector<OptionUse>& uses, Predicate is_wanted) {
  const auto found = std::find_if(uses.rbegin(), uses.rend(),
                                  [&](const OptionUse& use) { return use.option && is_wanted(*use.option); });
  return found != uses.rend() ? &*found : nullptr;
}

template <typename Predicate>
bool any_launcher_has(Predicate is_wanted) {
  return std::ranges::any_of(k_launchers,
                             [&](const LauncherTable& table) { return std::ranges::any_of(table.options, is_wanted); });
}

}  // namespace

std::optional<Launcher> launcher_named(std::string_view program) {
  const auto* found = std::ranges::find(k_launchers, program == "torch.distributed.run" ? "torchrun" : program,
                                        &LauncherTable::name);
  return found != std::end(k_launchers) ? std::optional(found->launcher) : std::nullopt;
}

std::string_view name_of(Launcher launcher) {
  return table_of(launcher).name;
}

std::span<const LauncherOption> options_of(Launcher launcher) {
  return table_of(launcher).options;
}

const LauncherOption* option_for(Launcher launcher, OptionRole role) {
  const auto options = options_of(launcher);
  const auto found = std::ranges::find(options, role, &LauncherOption::role);
  return found != options.end() ? &*found : nullptr;
}

std::vector<std::string> spellings_matching(Launcher launcher, std::string_view name) {
  std::vector<std::string> spellings;
  for (OptionMatch& match : match_option(table_of(launcher), name)) {
    spellings.push_back(std::move(match.spelling));
  }
  return spellings;
}

const OptionUse* LauncherOptions::find(std::string_view name) const {
  return last_use(uses, [&](const LauncherOption& option) { return option.name == name; });
}

const OptionUse* LauncherOptions::find(OptionRole role) const {
  return last_use(uses, [&](const LauncherOption& option) { return option.role == role; });
}

bool LauncherOptions::is_on(std::string_view name) const {
  const OptionUse* use = find(name);
  return use != nullptr && parse_python_int(use->value.bytes()) != 0;
}

LauncherOptions read_launcher_options(Launcher launcher, std::span<const Field> words) {
  LauncherOptions options{launcher};
  const bool has_command = launcher == Launcher::accelerate && !words.empty() && words.front().is("launch");
  bool takes_any_program = false;
  for (std::size_t index = has_command ? 1 : 0; index < words.size() && !words[index].is("--");) {
    const Field& field = words[index];
    const std::string_view word = field.text.bytes();
    OptionUse use{.value = field.text, .begin = index, .end = index + 1, .fault = OptionFault::unread};
    if (field.count == Field::Count::none && !field.text.unset()->is_expected) {
      ++index;
      continue;
    }
    if (is_option_word(word) && spelling_in(word).find(Text::k_unknown_byte) == std::string_view::npos) {
      use = read_option(table_of(launcher), words, index);
      takes_any_program |= use.option != nullptr && is_one_of(use.option->name, "--no_python --module");
    } else if (may_be_python_file(word) || (takes_any_program && field.text.cause() == nullptr)) {
      options.has_program = true;
      break;
    } else if (field.text.cause() == nullptr) {
      use.fault = OptionFault::stray;
    }
    index = use.end;
    options.uses.push_back(std::move(use));
  }
  return options;
}

bool is_size_option(std::string_view word) {
  constexpr std::size_t k_shortest_abbreviation = 5;
  const std::string_view name = spelling_in(word);
  const auto is_abbreviated = [&](const LauncherOption& option) {
    return option.sets_size() && spelled_alike(name, option.name.substr(0, name.size()));
  };
  const auto is_named = [&](const LauncherOption& option) {
    return option.sets_size() && spelled_alike(name, option.name);
  };
  return name.size() >= k_shortest_abbreviation &&
         (std::ranges::any_of(k_torch_options, is_abbreviated) || any_launcher_has(is_named));
}

bool launcher_option_takes_value(std::string_view word) {
  const auto is_switch = [&](const LauncherOption& option) {
    return option.takes == Takes::nothing && (spelled_alike(word, option.name) || word == option.alias);
  };
  // Python's and srun's switches stand in front of an entry script too.
  return !contains(word, "=") && !any_launcher_has(is_switch) &&
         !is_one_of(word, "-u -l --label --verbose --unbuffered --exclusive --overlap");
}

}  // namespace trainplan::shell
