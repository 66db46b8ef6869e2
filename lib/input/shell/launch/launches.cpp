#include "input/shell/launch/launches.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "input/shell/launch/cluster_options.hpp"
#include "input/shell/launch/early_end.hpp"
#include "input/shell/launch/launcher_mistakes.hpp"
#include "input/shell/launch/launcher_settings.hpp"
#include "input/shell/launch/unstarted.hpp"
#include "input/shell/launch/variable_mistakes.hpp"
#include "input/shell/launch/word_mistakes.hpp"
#include "input/shell/secret_flow.hpp"

namespace trainplan::shell {
namespace {

/// The first word that bash would try to run.
const Field& command_word(const Call& call) {
  return *std::ranges::find_if(std::span(call.fields).subspan(call.wrapper_size),
                               [](const Field& field) { return field.count != Field::Count::none; });
}

/// Whether the call is no command at all, but the rest of the one before it.
bool continues(const Call& before, const Call& call, bool has_entry) {
  if (!call.follows_directly || call.script != before.script || call.command->span.begin < before.command->span.end) {
    return false;
  }
  const std::string_view word = command_word(call).text.bytes();
  const bool is_number = !word.empty() && is_digit(word.front()) &&
                         word.find_first_not_of("0123456789.,_e-") == word.npos;
  return word.starts_with("--") || is_number || (!has_entry && word.ends_with(".py"));
}

/// Whether a pasted blank, quote or equals sign is part of the command's name, so that bash starts nothing.
bool is_misnamed(const Field& word, const Library& library) {
  return !is_ascii(word.text.bytes()) && std::ranges::any_of(library.pasted_syntax(), [&](const PastedSyntax& pasted) {
    const char meant = pasted.lookalike.meant;
    return pasted.is_plainly_wrong && pasted.where.starts_in(word.word) &&
           (meant == 0 || contains(" =\"'", {&meant, 1}));
  });
}

std::string why_no_launch(const Trace& trace) {
  for (std::size_t index = trace.calls.size(); index-- > 0;) {
    const Call& call = trace.calls[index];
    const auto start = read_start(call.fields);
    const std::string_view entry = start ? file_name_of(start->entry->text.bytes()) : "";
    if (start && start->entry->text.slice(start->entry->text.size() - entry.size()).unknown() == nullptr &&
        entry.ends_with(".py")) {
      return fmt::format("it runs {}, and not with Megatron's training flags", abridged(entry));
    }
    for (const Field& field : call.fields) {
      if (field.text.bytes().starts_with("verl.")) {
        return "it starts verl, whose Hydra settings are not training flags";
      }
      if (field.text.bytes().ends_with(".sh") && field.text.unknown() == nullptr) {
        return fmt::format("it hands over to {}, which cannot be read or starts no training job",
                           abridged(file_name_of(field.text.value())));
      }
    }
  }
  if (trace.exit) {
    return fmt::format("no command starts a training job before the exit on line {}", trace.exit.line());
  }
  return "no command in it starts a training job";
}

/// For a launch that is met once more. With no way, it is sure to run.
void add_ways(Launch& launch, std::span<const Way> ways) {
  constexpr std::size_t k_most_ways = 16;
  if (ways.empty()) {
    launch.condition = {};
    launch.ways.clear();
  } else if (launch.condition && launch.ways.size() < k_most_ways) {
    launch.ways.insert(launch.ways.end(), ways.begin(), ways.end());
  }
}

/// A launch under a lone `if` may never be meant to run, so it keeps its ways only if it is one of several choices.
void keep_ways_with_alternatives(std::vector<Launch>& launches, const Trace& trace) {
  std::map<std::size_t, const Way*> first_ways;
  std::set<std::size_t> forks_with_choice;
  const auto note = [&](const Way& way) {
    if (*first_ways.try_emplace(way.front().fork, &way).first->second != way) {
      forks_with_choice.insert(way.front().fork);
    }
  };
  for (const Launch& launch : launches) {
    std::ranges::for_each(launch.ways, note);
  }
  std::ranges::for_each(trace.exit_ways, note);
  for (Launch& launch : launches) {
    std::erase_if(launch.ways, [&](const Way& way) { return !forks_with_choice.contains(way.front().fork); });
  }
}

/// Which of a tool's flags take a value is not known here. A variable that is not set may be meant to bring that value,
/// or else the flags that seem to be missing.
void excuse_unset_variables(const Start& start, Draft& draft) {
  for (std::size_t index = 0; index < draft.fields.size(); ++index) {
    Word& word = draft.launch.argv[index];
    const Field* next = draft.fields[index] + 1;
    if (word.text.starts_with("--") && next != start.arguments.data() + start.arguments.size() &&
        next->count == Field::Count::none && next->text.unset() != nullptr) {
      word.is_reported = true;
      word.needs = next->text.unset()->needs;
    }
  }
  draft.launch.has_lost_flags |= std::ranges::count(draft.gaps, Gap::Kind::flags, &Gap::kind) > 0;
}

class LaunchFinder {
public:
  LaunchFinder(const Library& library, const Trace& trace, Budget& budget)
      : m_library(library), m_trace(trace), m_budget(budget), m_assignments(trace) {}

  Found run() {
    const std::span<const Call> calls = m_trace.calls;
    for (std::size_t first = 0, end = 0; first < calls.size(); first = end) {
      const bool has_entry = read_start(calls[first].fields).has_value();
      for (end = first + 1; end < calls.size() && continues(calls[end - 1], calls[end], has_entry);) {
        ++end;
      }
      read_command(calls.subspan(first, end - first));
    }
    keep_ways_with_alternatives(m_found.launches, m_trace);
    if (m_found.launches.empty()) {
      m_found.declined = why_no_launch(m_trace);
    }
    return std::move(m_found);
  }

private:
  /// A command, and the pieces that have come off its end.
  void read_command(std::span<const Call> pieces) {
    const Call& call = pieces.front();
    Fields whole;
    for (const Call& piece : pieces.size() > 1 ? pieces : std::span<const Call>()) {
      const auto own = std::span(piece.fields).subspan(&piece == &call ? 0 : piece.wrapper_size);
      whole.insert(whole.end(), own.begin(), own.end());
    }
    const auto meant = read_start(pieces.size() > 1 ? whole : call.fields);
    const bool is_tool = meant && is_tool_run(*meant);
    if (!meant || !(is_tool || is_training(*meant)) || is_misnamed(command_word(call), m_library) ||
        is_misnamed(call.fields.front(), m_library)) {
      return;
    }
    // The job gets what the first piece holds. If that ends before the entry script, there is no job but the one meant.
    const auto passed = read_start(call.fields);
    const bool is_started = passed && passed->prefix.size() == meant->prefix.size();
    const Start& start = is_started ? *passed : *meant;
    Draft draft;
    Launch& launch = draft.launch;
    launch.where = start.launcher != nullptr ? start.launcher->place() : command_word(call).place();
    launch.where = launch.where ? launch.where : call.script->place(call.command->span);
    if (!call.way.empty()) {
      launch.condition = call.way.back().test;
      launch.ways = {call.way};
    }
    launch.entered_folder = call.entered_folder;
    launch.sequence = static_cast<std::size_t>(&call - m_trace.calls.data());
    if (is_tool) {
      read_tool(start, pieces, std::move(draft));
      return;
    }
    if (call.stop) {
      launch.diagnostics.push_back(stop_before(call, m_trace, launch.where));
    }
    const Allocation batch = read_batch_header(*call.batch_script);
    launch.cluster = cluster_of(start, call, batch);
    m_budget.move_to(launch.where);
    m_budget.spend(start.arguments.size() * (sizeof(Word) + 16 * count_unknowns(start)));
    read_words(start, call, draft);
    launch.secrets = secrets_at(call, m_trace, m_budget);
    find_word_mistakes(start, draft);
    find_launcher_mistakes(start, call, batch, m_trace, draft);
    launch.cluster.is_doubtful |= has_unequal_nodes(start, launch.cluster);
    find_swallowed_flags(call, launch);
    if (pieces.size() > 1) {
      report_early_end(call, pieces[1], launch);
    }
    read_launcher_settings(start, call, m_trace, launch);
    keep(std::move(draft));
  }

  /// Runs past the limits are passed over, so that a loop over many shards cannot cost a script its launches.
  void read_tool(const Start& start, std::span<const Call> pieces, Draft draft) {
    if (m_tools_met == limits::k_script_tools || start.arguments.size() > limits::k_tool_words) {
      return;
    }
    ++m_tools_met;
    const Call& call = pieces.front();
    Launch& tool = draft.launch;
    read_words(start, call, draft);
    tool.secrets = secrets_at(call, m_trace, m_budget);
    find_word_mistakes(start, draft);
    find_swallowed_flags(call, tool);
    if (pieces.size() > 1) {
      report_early_end(call, pieces[1], tool);
    }
    excuse_unset_variables(start, draft);
    if (m_tool_keys.insert(identity_of(tool)).second) {
      m_found.tools.push_back(std::move(tool));
    }
  }

  /// Each may make a pass over the words before it.
  static std::size_t count_unknowns(const Start& start) {
    return static_cast<std::size_t>(
      std::ranges::count_if(start.arguments, [](const Field& field) { return field.text.unknown() != nullptr; }));
  }

  void keep(Draft draft) {
    const std::size_t call = draft.launch.sequence;
    if (const auto [known, is_new] = m_keys.try_emplace(identity_of(draft.launch), m_found.launches.size()); !is_new) {
      add_ways(m_found.launches[known->second], draft.launch.ways);
      m_found.calls[known->second].push_back(call);
      return;
    }
    if (m_found.launches.size() == limits::k_script_launches) {
      m_budget.refuse(fmt::format("the script starts more jobs than the limit of {}", limits::k_script_launches));
    }
    const auto comes_from_skipped_branch = [&](const Gap& gap) {
      const Location assignment = m_assignments.first(gap.variable->name);
      return assignment && (assignment.file != gap.where.file || assignment.offset < gap.where.offset) &&
             (gap.kind != Gap::Kind::flags || lacks_essentials(draft.launch));
    };
    constexpr std::size_t k_most_gaps = 50;
    draft.gaps.resize(std::min(draft.gaps.size(), k_most_gaps));
    if (!m_trace.assumed.empty() && !m_found.needs_inputs) {
      // One value may be missing by mistake. Several are to come from the arguments that the script looks at.
      const bool lacks_arguments = draft.lacks_argument ||
                                   std::ranges::count(draft.gaps, Gap::Kind::value, &Gap::kind) > 2;
      m_found.needs_inputs = std::ranges::any_of(draft.gaps, comes_from_skipped_branch) ||
                             (lacks_arguments && std::ranges::count(m_trace.assumed, "1") > 0);
    }
    m_found.placeholders.insert(m_found.placeholders.end(), draft.placeholders.begin(), draft.placeholders.end());
    m_found.calls.push_back({call});
    m_found.gaps.push_back(std::move(draft.gaps));
    m_found.launches.push_back(std::move(draft.launch));
  }

  const Library& m_library;
  const Trace& m_trace;
  Budget& m_budget;
  Assignments m_assignments;
  std::map<std::string, std::size_t> m_keys;
  std::set<std::string> m_tool_keys;
  std::size_t m_tools_met = 0;
  Found m_found;
};

}  // namespace

Found find_launches(const Library& library, const Trace& trace, Budget& budget) {
  return LaunchFinder(library, trace, budget).run();
}

bool lacks_essentials(const Launch& launch) {
  const auto is_absent = [&](std::string_view flag) {
    return std::ranges::find(launch.argv, flag, spelling_in) == launch.argv.end();
  };
  return std::ranges::any_of(split_words("--num-layers --hidden-size --micro-batch-size --tokenizer-type"), is_absent);
}

}  // namespace trainplan::shell
