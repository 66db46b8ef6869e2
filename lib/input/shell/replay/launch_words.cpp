#include "input/shell/replay/launch_words.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "input/shell/launch/cluster_options.hpp"
#include "input/shell/launch/rendezvous.hpp"
#include "input/shell/starter_options.hpp"

namespace trainplan::shell {
namespace {

/// A launch command's words, taken apart.
struct ReadWords {
  explicit ReadWords(const LaunchWords& words) {
    std::ranges::transform(words, std::back_inserter(fields), &LaunchWord::field);
    start = read_start(fields);
    const auto launcher = start && start->launcher != nullptr ? launcher_named(program_in(*start->launcher))
                                                              : std::nullopt;
    if (launcher) {
      options = read_launcher_options(*launcher, start->launcher_options);
      first_option = start->launcher_options.data() - fields.data();
    }
  }
  ReadWords(const ReadWords&) = delete;
  ReadWords& operator=(const ReadWords&) = delete;
  ~ReadWords() = default;

  std::ptrdiff_t index_of(std::size_t option_word) const {
    return first_option + static_cast<std::ptrdiff_t>(option_word);
  }

  Fields fields;
  std::optional<Start> start;
  std::optional<LauncherOptions> options;
  std::ptrdiff_t first_option = 0;
};

/// Whether one command starts all the nodes.
bool starts_every_node(const Start& start) {
  return find_starter(Starter::srun, start.prefix) || find_starter(Starter::mpi, start.prefix);
}

[[noreturn]] void refuse_change(std::string_view what, std::string_view why) {
  throw Error(
    fmt::format("{} cannot be changed from the command line, because {}; change it in the script, or give "
                "the script's own variable with --env",
                what, why));
}

LaunchWord variable_word(std::string_view code) {
  static const Unknown k_from_node{.kind = Unknown::Kind::word};
  return {{Text(k_from_node, {})}, shell_code(code)};
}

}  // namespace

LaunchChanges::LaunchChanges(const Call& call, const Cluster& written, const Cluster& planned,
                             const Overrides& overrides)
    : m_overrides(overrides) {
  const Start start = read_start(call.fields).value();
  const auto options = launcher_options_of(start, call);
  const Cluster& given = overrides.cluster;
  const auto differs = [](const auto& wish, const auto& own) { return wish && own && wish != own; };
  const bool is_resized = (given.world_size || given.nodes || given.devices_per_node) && !written.is_doubtful &&
                          (differs(planned.world_size, written.world_size) || differs(planned.nodes, written.nodes));
  if (!options || starts_every_node(start)) {
    const std::string_view why = options ? "one command starts all the nodes" : "the job has no launcher to tell";
    if (is_resized || given.node_rank) {
      refuse_change(is_resized ? "the job's size" : "the node's rank", why);
    }
    if (!options && (given.master_addr || given.master_port)) {
      refuse_change("the master", why);
    }
  } else if (is_resized || given.nodes || given.devices_per_node) {
    // A world size alone, for a script that leaves it open, only says what the script's own options come to.
    if (is_resized && options->find("--include") != nullptr) {
      refuse_change("the job's size", "--include names its devices");
    }
    add_sizes(options->launcher, written, planned);
  }
  if (options) {
    add_meeting_place(*options, written, planned);
  }
}

void LaunchChanges::set(const LauncherOption* option, const std::string& value, bool is_met) {
  if (option != nullptr) {
    m_options.push_back({option, LaunchWord::fixed(value), is_met});
  }
}

void LaunchChanges::add_sizes(Launcher launcher, const Cluster& written, const Cluster& planned) {
  for (const auto& [role, size] : {std::pair(OptionRole::nodes, &Cluster::nodes),
                                   std::pair(OptionRole::processes_per_node, &Cluster::devices_per_node),
                                   std::pair(OptionRole::processes, &Cluster::world_size)}) {
    set(option_for(launcher, role), std::to_string((planned.*size).value()), planned.*size == written.*size);
  }
}

void LaunchChanges::add_meeting_place(const LauncherOptions& options, const Cluster& written, const Cluster& planned) {
  using Kind = Rendezvous::Kind;
  const Cluster& given = m_overrides.cluster;
  const Rendezvous rendezvous = rendezvous_of(options);
  const bool gains_nodes = written.nodes == 1 && planned.nodes > 1;
  const bool is_moved = given.master_addr || given.master_port;
  if ((rendezvous.kind == Kind::standalone && (gains_nodes || is_moved)) ||
      (rendezvous.kind == Kind::other && is_moved)) {
    refuse_change("where the nodes meet", "the launcher has no master");
  }
  if (rendezvous.endpoint != nullptr && is_moved) {
    if (!planned.master_addr || (!planned.master_port && rendezvous.endpoint->value.cause() != nullptr)) {
      refuse_change("half of the endpoint", "the other half is not known");
    }
    const std::string& host = *planned.master_addr;
    const auto own_port = split_endpoint(rendezvous.endpoint->value.bytes()).port;
    const std::string port = given.master_port ? std::to_string(*given.master_port)
                                               : std::string(own_port.value_or(""));
    const std::string endpoint = (contains(host, ":") && !host.starts_with('[') ? "[" + host + "]" : host) +
                                 (port.empty() ? "" : ":" + port);
    set(rendezvous.endpoint->option, endpoint, rendezvous.endpoint->value.bytes() == endpoint);
  }
  const auto option = [&](OptionRole role) { return option_for(options.launcher, role); };
  if (rendezvous.endpoint == nullptr && given.master_addr) {
    set(option(OptionRole::master_addr), *given.master_addr, given.master_addr == written.master_addr);
  } else if (gains_nodes && rendezvous.endpoint == nullptr && rendezvous.address == nullptr) {
    m_options.push_back({option(OptionRole::master_addr), variable_word(k_master_from_node), false});
  }
  if (rendezvous.endpoint == nullptr && given.master_port) {
    set(option(OptionRole::master_port), std::to_string(*given.master_port), given.master_port == written.master_port);
  }
  if (given.node_rank && rendezvous.kind == Kind::fixed) {
    set(option(OptionRole::node_rank), std::to_string(*given.node_rank), given.node_rank == written.node_rank);
  } else if (gains_nodes && rendezvous.kind == Kind::fixed && rendezvous.rank == nullptr) {
    m_options.push_back({option(OptionRole::node_rank), variable_word(k_rank_from_node), false});
  }
}

bool LaunchChanges::is_empty() const {
  return std::ranges::all_of(m_options, &OptionChange::is_met) && !m_overrides.entry && m_overrides.job_flags.empty();
}

void LaunchChanges::apply(LaunchWords& words) const {
  for (const auto& [option, value, is_met] : m_options) {
    const ReadWords read(words);
    if (!read.options) {
      if (!is_met) {
        refuse_change(option->name, "the launcher is not named in the launch command itself");
      }
      continue;
    }
    const std::vector<OptionUse>& uses = read.options->uses;
    const auto may_set_it = [&, option = option](const OptionUse& use) {
      return use.option == option || use.fault == OptionFault::unread;
    };
    const auto last = std::find_if(uses.rbegin(), uses.rend(), may_set_it);
    if (last != uses.rend() && last->option == option) {
      const auto place = words.erase(words.begin() + read.index_of(last->begin),
                                     words.begin() + read.index_of(last->end));
      words.insert(place, {LaunchWord::fixed(last->spelling), value});
    } else {
      // A launcher takes the last use of an option.
      const bool has_command = !read.start->launcher_options.empty() && read.start->launcher_options[0].is("launch");
      words.insert(words.begin() + read.index_of(!uses.empty() ? uses.back().end
                                                 : has_command ? 1
                                                               : 0),
                   {LaunchWord::fixed(std::string(option->name)), value});
    }
  }
  if (m_overrides.entry) {
    const std::size_t entry = entry_among(words);
    if (entry == words.size() || !words[entry].field.text.bytes().ends_with(".py")) {
      refuse_change("the entry script", "it is no file that the launch command itself names");
    }
    words[entry] = LaunchWord::fixed(*m_overrides.entry);
  }
  std::ranges::transform(m_overrides.job_flags, std::back_inserter(words), LaunchWord::fixed);
}

void LaunchChanges::apply_from_outside(LaunchWords& words, bool takes_more) const {
  constexpr std::string_view k_why = "the launch stands inside another command";
  if (const auto unmet = std::ranges::find(m_options, false, &OptionChange::is_met); unmet != m_options.end()) {
    refuse_change(unmet->option->name, k_why);
  }
  if (m_overrides.entry || (!m_overrides.job_flags.empty() && !takes_more)) {
    refuse_change(m_overrides.entry ? "the entry script" : "a flag", k_why);
  }
  std::string flags;
  for (const std::string& word : m_overrides.job_flags) {
    flags += " " + shell_quote(word);
  }
  if (!flags.empty()) {
    words.back().text += shell_value(flags);
  }
}

std::size_t entry_among(const LaunchWords& words) {
  const ReadWords read(words);
  return read.start ? read.start->prefix.size() : words.size();
}

void describe_launcher(const LaunchWords& words, NodeScript& script) {
  const ReadWords read(words);
  if (!read.start) {
    return;
  }
  std::vector<bool> is_rank(read.start->prefix.size());
  if (read.options && !starts_every_node(*read.start)) {
    const LauncherOption* rank = option_for(read.options->launcher, OptionRole::node_rank);
    script.rank_option = rank->name;
    for (const OptionUse& use : read.options->uses) {
      if (use.option == rank) {
        std::fill(is_rank.begin() + read.index_of(use.begin), is_rank.begin() + read.index_of(use.end), true);
      }
    }
  }
  std::vector<std::string> launcher;
  for (std::size_t index = 0; index < is_rank.size(); ++index) {
    if (is_rank[index]) {
      continue;
    }
    if (words[index].field.text.cause() != nullptr) {
      return;
    }
    launcher.push_back(words[index].field.text.value());
  }
  script.launcher = std::move(launcher);
}

}  // namespace trainplan::shell
