#include "check/launch_change.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <string_view>

#include "base/text.hpp"
#include "check/flag_words.hpp"

namespace trainplan {
namespace {

/// No word holds a zero byte.
void append_word(std::string& fact, std::string_view text, const Word& word) {
  fact.append(1, '\0').append(word.is_known() ? "=" : "?").append(text);
}

void add_words(std::span<const Word> argv, const FlagSet& flags, std::vector<std::string>& facts) {
  const std::vector<Occurrence> occurrences = all_occurrences(argv, flags);
  std::vector<bool> is_taken(argv.size());
  std::vector<bool> is_seen(flags.defaults().size());
  std::for_each(occurrences.rbegin(), occurrences.rend(), [&](const Occurrence& given) {
    std::fill_n(is_taken.begin() + (given.words.data() - argv.data()), given.words.size(), true);
    if (is_seen[given.spec->flag.index]) {
      return;
    }
    is_seen[given.spec->flag.index] = true;
    std::string& fact = facts.emplace_back(given.spec->spelling);
    if (const Word& first = given.words.front(); first.text.size() > fact.size()) {
      append_word(fact, std::string_view(first.text).substr(fact.size() + 1), first);
    }
    for (const Word& value : given.words.subspan(1)) {
      append_word(fact, value.text, value);
    }
  });
  for (std::size_t index = 0; index < argv.size(); ++index) {
    if (!is_taken[index]) {
      append_word(facts.emplace_back("word"), argv[index].text, argv[index]);
    }
  }
}

std::vector<std::string> facts_of(const Launch& launch, const FlagSet& flags, std::span<const std::string> left_out) {
  const Cluster& cluster = launch.cluster;
  std::vector<std::string> facts{
    fmt::format("cluster {} {} {} {} {} {}", cluster.world_size.value_or(-1), cluster.nodes.value_or(-1),
                cluster.devices_per_node.value_or(-1), cluster.node_rank.value_or(-1), cluster.master_port.value_or(-1),
                cluster.master_addr.value_or("")),
    fmt::format("entry {}", launch.entry ? launch.entry->text : ""),
    fmt::format("stack {} {}", launch.stack, join(launch.added_features, " "))};
  add_words(launch.argv, flags, facts);
  for (const auto& [name, value] : launch.env) {
    if (std::ranges::count(left_out, name) == 0) {
      append_word(facts.emplace_back("variable " + name), value.text, value);
    }
  }
  std::ranges::sort(facts);
  return facts;
}

bool holds_job_flag(const Variable& variable, const FlagSet& flags) {
  return contains(variable.value.text, "--") &&
         std::ranges::any_of(split_words(variable.value.text),
                             [&](std::string_view word) { return flags.find(spelling_in(word)) != nullptr; });
}

}  // namespace

LaunchChange change_between(const Launch& before, const Launch& after, const FlagSet& flags,
                            std::span<const std::string> assigned_variables) {
  std::vector<std::string> left_out(assigned_variables.begin(), assigned_variables.end());
  for (const Launch* launch : {&before, &after}) {
    for (const Variable& variable : launch->env) {
      if (holds_job_flag(variable, flags)) {
        left_out.push_back(variable.name);
      }
    }
  }
  const std::vector<std::string> old_facts = facts_of(before, flags, left_out);
  const std::vector<std::string> new_facts = facts_of(after, flags, left_out);
  LaunchChange change;
  std::ranges::set_difference(old_facts, new_facts, std::back_inserter(change.lost));
  std::ranges::set_difference(new_facts, old_facts, std::back_inserter(change.gained));
  return change;
}

}  // namespace trainplan
