#include "input/shell/launch/variable_mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/table.hpp"
#include "input/shell/launch/launcher_options.hpp"
#include "input/shell/launch/rules.hpp"
#include "input/shell/syntax/walk.hpp"

namespace trainplan::shell {
namespace {

/// Past this many, more findings of a kind tell nothing new, and each costs a search of the script.
constexpr std::size_t k_most_variables = 50;

/// Whether the offset lies in a comment that is a remark, rather than a part of a command that was set aside.
bool is_in_remark(const Script& script, std::size_t offset) {
  constexpr std::size_t k_telling_bytes = 200;
  const auto comment = std::ranges::upper_bound(script.comments, offset, {}, &Span::end);
  if (comment == script.comments.end() || comment->begin > offset) {
    return false;
  }
  const std::string_view text = script.view(*comment).substr(1, k_telling_bytes);
  const auto is_prose = [](std::string_view word) { return std::ranges::all_of(word, is_letter); };
  return !contains(text, ".py") && std::ranges::count_if(split_words(text), is_prose) > 2;
}

/// Whether $NAME or ${NAME stands anywhere, if only in a branch that is not taken or a line that is commented out.
bool is_mentioned(const Script& script, const std::string& name) {
  const std::string_view text = script.code.bytes();
  for (auto at = text.find('$'); at != std::string_view::npos; at = text.find('$', at + 1)) {
    const std::string_view rest = text.substr(at + (text.substr(at).starts_with("${") ? 2 : 1));
    if (rest.starts_with(name) && (rest == name || !is_name_character(rest[name.size()])) &&
        !is_in_remark(script, at)) {
      return true;
    }
  }
  return false;
}

/// Whether the script picks a variable by a name that it works out, as in ${!name} or `eval x=\$ARGS_$size`. Those that
/// it does not pick are alternatives.
bool computes_names(const Script& script) {
  const auto is_indirect = [](const auto& expansion) { return expansion->prefix == '!' && !expansion->subscript; };
  const std::string_view text = script.code.bytes();
  for (auto at = text.find("\\$"); at != std::string_view::npos; at = text.find("\\$", at + 2)) {
    const auto* end = std::find_if_not(text.begin() + at + 2, text.end(),
                                       [](char c) { return is_name_character(c) || c == '{'; });
    if (end != text.end() && *end == '$') {
      return true;
    }
  }
  return std::ranges::any_of(script.expansions, is_indirect);
}

/// Whether the gap is the value of `X=$X` or `X="${X}"`, which says that X comes from the caller.
bool is_passed_through(const Gap& gap, Location assignment) {
  const std::size_t value = assignment.offset + assignment.length + 1;
  return assignment && assignment.file == gap.where.file && gap.where.offset >= value && gap.where.offset <= value + 1;
}

Diagnostic never_set(const Gap& gap, Assignments& assignments) {
  const std::string& name = gap.variable->name;
  const std::string effect = gap.kind == Gap::Kind::launcher_options
                               ? "the launcher is not told how many processes to start"
                             : gap.kind == Gap::Kind::flags ? "the job lacks the flags that it was to hold"
                             : gap.flag.empty()             ? "the job gets an empty argument"
                                                            : abridged(gap.flag) + " has no value";
  const Location assignment = is_passed_through(gap, assignments.first(name)) ? Location{} : assignments.first(name);
  const Location spaced = assignments.spaced(name);
  const bool is_late = assignment.file == gap.where.file && assignment.offset > gap.where.offset;
  Diagnostic finding(gap.kind == Gap::Kind::launcher_options ? k_launcher_options_lost : k_variable_never_set,
                     gap.where,
                     fmt::format("${} is {}, so {}", name, assignment ? "not set at this point" : "never set", effect));
  if (!gap.flag.empty()) {
    finding.flags.push_back(gap.flag);
  }
  finding.help = fmt::format("set it, or pass {} if it comes from outside", gap.variable->needs);
  if (spaced) {
    finding.related.push_back({spaced, "with a blank next to the =, this runs a command"});
    finding.help = "remove the blanks around the =";
  } else if (assignment) {
    finding.related.push_back({assignment, is_late ? "this comes too late" : "this does not take effect there"});
    finding.help = is_late ? "move the assignment above its first use" : finding.help;
  } else if (const std::string_view meant = assignments.nearest_to(name); !meant.empty()) {
    finding.help = fmt::format("did you mean ${}? If not, {}", meant, finding.help);
  }
  return finding;
}

/// A script that leaves many variables unset takes them from its environment, and one finding says so.
void merge_unset_inputs(std::vector<Diagnostic>& findings, std::ptrdiff_t most_apart) {
  const auto is_input = [](const Diagnostic& finding) {
    return finding.rule == &k_variable_never_set && finding.related.empty();
  };
  const std::ptrdiff_t count = std::ranges::count_if(findings, is_input);
  if (count <= most_apart) {
    return;
  }
  const auto first = std::ranges::find_if(findings, is_input);
  first->message = fmt::format("{} variables that the launch needs are never set", count);
  first->help = "set them, or pass --env NAME=VALUE for those that come from outside";
  for (auto other = first + 1; other != findings.end(); ++other) {
    if (is_input(*other) && first->related.size() + 1 < Diagnostic::k_most_flags) {
      first->related.push_back(other->primary);
      first->flags.insert(first->flags.end(), other->flags.begin(), other->flags.end());
    }
  }
  // The first has related places by now, and so stays.
  std::erase_if(findings, is_input);
}

/// The training flags of the block that no launch has.
std::vector<std::string> flags_left_out(const Trace::Block& block, const Names& passed) {
  std::vector<std::string> flags;
  for (const std::string_view word : split_words(block.words)) {
    const std::string_view flag = spelling_in(word);
    if (!specs_spelled(flag).empty() && !passed.contains(flag)) {
      flags.emplace_back(flag);
    }
  }
  return flags;
}

/// Reports a block of launcher options if a launch is without any.
void report_unused_options(const std::string& name, const Trace::Block& block, Found& found) {
  for (std::size_t index = 0; index < found.launches.size(); ++index) {
    Launch& launch = found.launches[index];
    if (launch.cluster.world_size == 1 && launch.cluster.where == launch.where) {
      Diagnostic finding(k_launcher_options_lost, block.assignment,
                         fmt::format("{} is never passed to the launcher, so it starts one process", name));
      finding.related.push_back({launch.where, "started here"});
      finding.help = fmt::format("add ${} after the launcher", name);
      launch.diagnostics.push_back(std::move(finding));
      launch.cluster.is_doubtful = true;
      std::erase_if(found.gaps[index], [](const Gap& gap) { return gap.kind == Gap::Kind::launcher_options; });
      return;
    }
  }
}

void report_unused_flags(const std::string& name, const Trace::Block& block, std::vector<std::string> flags,
                         Found& found) {
  constexpr std::size_t k_most_named = 3;
  Launch& launch = found.launches.front();
  Diagnostic finding(k_flags_never_passed, block.assignment, {});
  const std::size_t count = flags.size();
  flags.resize(std::min(count, k_most_named));
  finding.flags = flags;
  if (count > k_most_named) {
    flags.push_back(fmt::format("{} more", count - k_most_named));
  }
  finding.message = fmt::format("{} is never passed, so the job runs without {}", name, join_prose(flags, "and"));
  finding.help = "add it to the launch command, or remove it";
  finding.related.push_back({launch.where, "started here"});
  for (const Gap& gap : found.gaps.front()) {
    if (gap.kind == Gap::Kind::flags) {
      finding.related.back() = {gap.where, "this is passed, and never set"};
    }
  }
  launch.diagnostics.push_back(std::move(finding));
  for (Launch& each : found.launches) {
    each.has_lost_flags = each.has_lost_flags || lacks_essentials(each);
  }
}

/// How often the name stands as a whole word in the script.
std::size_t count_name(const Script& script, std::string_view name) {
  const std::string_view text = script.code.bytes();
  std::size_t count = 0;
  for (auto at = text.find(name); at != std::string_view::npos; at = text.find(name, at + name.size())) {
    const auto is_joined = [&](std::size_t index) {
      return index < text.size() && (is_name_character(text[index]) || text[index] == '-');
    };
    count += (at > 0 && is_joined(at - 1) && text[at - 1] != '-') || is_joined(at + name.size()) ? 0 : 1;
  }
  return count;
}

/// The blocks that this pass has left unused, and those that no pass could use: the script only ever assigns to their
/// names. One way through it may empty such a block, or never come to it.
auto unused_blocks_of(const Script& main, const Trace& trace) {
  struct Written {
    Trace::Block block;
    std::size_t assignments = 0;
  };
  std::map<std::string_view, Written> variables;
  walk(main.commands, [&](const Command& command) {
    // In front of a command, an assignment is for that command's environment.
    for (const Assignment& each : command.words.empty() ? command.assignments : std::span<const Assignment>()) {
      Written& variable = variables[each.name];
      ++variable.assignments;
      const std::string_view text = main.view(each.span);
      std::string words(text.substr(text.find('=') + 1));
      std::ranges::replace_if(
        words, [](char c) { return c == '"' || c == '\'' || c == '(' || c == ')' || c == '\\'; }, ' ');
      if (!variable.block.assignment && trim(words).starts_with("--")) {
        variable.block = {std::move(words), main.place({each.span.begin, each.span.begin + each.name.size()})};
      }
    }
  });
  auto blocks = trace.unused_blocks;
  std::size_t searches = 0;
  for (auto& [name, variable] : variables) {
    std::size_t mentions = 0;
    if (variable.block.assignment && ++searches <= k_most_variables) {
      for (const Script* script : trace.scripts) {
        mentions += count_name(*script, name);
      }
    }
    if (mentions == variable.assignments) {
      blocks.emplace(name, std::move(variable.block));
    }
  }
  return blocks;
}

void find_unused_blocks(const Library& library, const Trace& trace, Found& found) {
  const auto blocks = unused_blocks_of(library.main(), trace);
  if (blocks.empty()) {
    return;
  }
  Names passed;
  for (const Launch& launch : found.launches) {
    for (const Word& word : launch.argv) {
      passed.emplace(spelling_in(word));
    }
  }
  const auto is_exported = [&](const std::string& name) {
    const auto& env = found.launches.front().env;
    return std::ranges::any_of(env, [&](const auto& variable) { return variable.name == name; });
  };
  std::size_t searches = 0;
  for (const auto& [name, block] : blocks) {
    if (++searches > k_most_variables || is_mentioned(library.main(), name) || contains(to_lower(name), "profil") ||
        is_exported(name)) {
      continue;
    }
    std::vector<std::string> flags = flags_left_out(block, passed);
    if (std::ranges::any_of(split_words(block.words), is_size_option)) {
      report_unused_options(name, block, found);
    } else if (!std::ranges::all_of(flags, [](const std::string& flag) { return flag.starts_with("--profile"); })) {
      report_unused_flags(name, block, std::move(flags), found);
    }
  }
}

}  // namespace

void Assignments::collect() {
  if (std::exchange(m_is_collected, true)) {
    return;
  }
  for (const Script* script : m_trace.scripts) {
    walk(script->commands, [&](const Command& command) {
      for (const auto* assignments : {&command.assignments, &command.declarations}) {
        for (const Assignment& each : *assignments) {
          const bool is_prefix = assignments == &command.assignments && !command.words.empty();
          auto& places = is_prefix && each.value.parts.empty() ? m_spaced : m_first;
          places.emplace(each.name, script->place({each.span.begin, each.span.begin + each.name.size()}));
        }
      }
      if (command.kind == Command::Kind::simple && command.words.size() > 1 &&
          script->view(command.words[1].span).starts_with('=')) {
        m_spaced.emplace(script->view(command.words[0].span), script->place(command.words[0].span));
      }
    });
  }
}

Location Assignments::first(std::string_view name) {
  collect();
  const auto found = m_first.find(name);
  return found != m_first.end() ? found->second : Location{};
}

Location Assignments::spaced(std::string_view name) {
  collect();
  const auto found = m_spaced.find(name);
  return found != m_spaced.end() ? found->second : Location{};
}

std::string_view Assignments::nearest_to(std::string_view name) {
  constexpr std::size_t k_most_candidates = 500;
  constexpr std::size_t k_shortest_name = 4;
  constexpr std::size_t k_longest_name = 60;
  collect();
  std::vector<std::string_view> names;
  for (const auto& [assigned, place] : m_first) {
    if (names.size() < k_most_candidates && assigned.size() <= k_longest_name) {
      names.push_back(assigned);
    }
  }
  // Short names such as TP and PP are all near each other.
  return name.size() >= k_shortest_name && name.size() <= k_longest_name ? nearest(name, names) : "";
}

void add_variable_mistakes(const Library& library, const Trace& trace, Found& found) {
  if (trace.unread_files.empty() && !computes_names(library.main())) {
    find_unused_blocks(library, trace, found);
  }
  Assignments assignments(trace);
  Names reported;
  for (std::size_t index = 0; index < found.launches.size(); ++index) {
    Launch& launch = found.launches[index];
    for (const Gap& gap : found.gaps[index]) {
      // An unset block is a harmless habit, unless the job is plainly short of it.
      if (gap.kind == Gap::Kind::flags && (launch.has_lost_flags || !lacks_essentials(launch))) {
        continue;
      }
      launch.has_lost_flags |= gap.kind == Gap::Kind::flags;
      launch.cluster.is_doubtful |= gap.kind == Gap::Kind::launcher_options;
      if (reported.size() < k_most_variables && reported.insert(gap.variable->name).second) {
        launch.diagnostics.push_back(never_set(gap, assignments));
      }
    }
    const bool names_inputs = std::ranges::any_of(
      found.gaps[index], [&](const Gap& gap) { return is_passed_through(gap, assignments.first(gap.variable->name)); });
    merge_unset_inputs(launch.diagnostics, names_inputs ? 1 : 2);
  }
}

}  // namespace trainplan::shell
