#include "check/fix_steps.hpp"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <iterator>
#include <optional>
#include <string>
#include <utility>

#include "base/text.hpp"
#include "check/flag_words.hpp"
#include "flags/handles.hpp"
#include "input/edit/slips.hpp"

namespace trainplan {
namespace {

/// Counts what two flags have in common: the section that defines them, a finding, and the words of their names.
int kinship(const FlagSpec& added, const FlagSpec& given, std::span<const Flag> related) {
  const auto given_words = split(given.spelling.substr(2), '-');
  const auto shared_words = std::ranges::count_if(split(added.spelling.substr(2), '-'), [&](std::string_view word) {
    return !is_one_of(word, "use no num size enable disable type") && std::ranges::count(given_words, word) > 0;
  });
  return (added.group == given.group ? 1 : 0) + (std::ranges::count(related, given.flag) > 0 ? 1 : 0) +
         static_cast<int>(shared_words);
}

/// The flags that a new one could follow, best first. Among equals, that is the last in the launch's own file.
std::vector<const Occurrence*> neighbours_for(const Job& job, const FlagSpec& added, std::span<const Edit> edits,
                                              std::span<const Flag> related) {
  constexpr std::size_t k_most_neighbours = 4;
  std::vector<std::pair<int, const Occurrence*>> ranked;
  for (const Occurrence& given : job.arguments.occurrences) {
    const Location& where = given.words.front().where;
    if (where && std::ranges::count(edits, given.spec->flag, &Edit::flag) == 0) {
      ranked.emplace_back(2 * kinship(added, *given.spec, related) + (where.file == job.launch->where.file ? 1 : 0),
                          &given);
    }
  }
  std::ranges::sort(ranked, std::greater());
  std::vector<const Occurrence*> neighbours;
  for (std::size_t index = 0; index < std::min(ranked.size(), k_most_neighbours); ++index) {
    neighbours.push_back(ranked[index].second);
  }
  return neighbours;
}

/// Joins the revisions for two appearances of one flag, the best of each first. Both may edit the same variable.
edit::Revisions for_both(const edit::Revisions& first, edit::Revisions second) {
  if (first.empty()) {
    return {};
  }
  for (std::size_t index = 0; index < second.size(); ++index) {
    std::vector<TextEdit>& edits = second[index].edits;
    for (const TextEdit& edit : first[std::min(index, first.size() - 1)].edits) {
      if (std::ranges::count(edits, edit) == 0) {
        edits.push_back(edit);
      }
    }
  }
  return second;
}

edit::Revisions revisions_for(const Job& job, const Edit& edit, std::span<const Edit> all_edits,
                              std::span<const Flag> related, const edit::Editors& editors) {
  const FlagSet& flags = job.setup->flags();
  const auto setting = setting_for(edit, flags);
  const Occurrence* counting = job.arguments.find(edit.flag);
  if (counting == nullptr || (setting && counting->spec->is_switch())) {
    edit::Revisions revisions;
    for (const Occurrence* neighbour : setting ? neighbours_for(job, *flags.spec_of(edit.flag), all_edits, related)
                                               : std::vector<const Occurrence*>()) {
      std::ranges::move(editors.of(neighbour->words.front()).add(*setting, neighbour->words),
                        std::back_inserter(revisions));
    }
    return revisions;
  }
  std::optional<edit::Revisions> revisions;
  for (const Occurrence& given : all_occurrences(job.launch->argv, flags)) {
    // A flag that is repeated with the same value keeps agreeing with itself.
    const bool agrees = std::ranges::equal(given.words, counting->words, {}, &Word::text, &Word::text);
    if (given.spec->flag != edit.flag || (setting && !agrees)) {
      continue;
    }
    if (!given.words.front().where) {
      return {};
    }
    const edit::Editor& editor = editors.of(given.words.front());
    edit::Revisions own = setting ? editor.set(given.words, *setting) : editor.remove(given.words);
    revisions = revisions ? for_both(*revisions, std::move(own)) : std::move(own);
  }
  return revisions.value_or(edit::Revisions());
}

/// If one switch goes and another comes, the new one takes the old one's place.
edit::Revisions as_replacement(const Job& job, std::span<const Edit> edits, const edit::Editors& editors) {
  const FlagSet& flags = job.setup->flags();
  const Occurrence* old = edits.size() == 2 ? job.arguments.find(edits[0].flag) : nullptr;
  if (old == nullptr || !old->spec->is_switch() || !old->words.front().where || setting_for(edits[0], flags) ||
      edits[1].flag == flag::world_size || job.arguments.is_given[edits[1].flag.index] ||
      job.launch->spelling == Launch::Spelling::keys) {
    return {};
  }
  const auto added = setting_for(edits[1], flags);
  edit::Revisions revisions = added && added->values.empty()
                                ? editors.of(old->words.front()).respell(old->words.front(), added->spelling)
                                : edit::Revisions();
  for (edit::Revision& revision : revisions) {
    revision.title += " in place of " + std::string(old->spec->spelling);
  }
  return revisions;
}

}  // namespace

std::vector<FixStep> steps_for(const Job& job, std::span<const Edit> edits, std::span<const Flag> related,
                               const edit::Editors& editors) {
  // New flags come last, since they have other places to go to if a removal takes the first.
  std::vector<Edit> ordered(edits.begin(), edits.end());
  std::ranges::stable_partition(ordered, [&](const Edit& edit) { return job.arguments.is_given[edit.flag.index]; });
  if (edit::Revisions revisions = as_replacement(job, ordered, editors); !revisions.empty()) {
    return {{std::move(revisions), edited_launch(job, ordered)}};
  }
  std::vector<FixStep> steps;
  for (std::size_t index = 0; index < ordered.size(); ++index) {
    const Edit& edit = ordered[index];
    steps.push_back(
      {edit.flag == flag::world_size ? edit::Revisions() : revisions_for(job, edit, edits, related, editors),
       edited_launch(job, std::span(ordered).first(index + 1)), edit.flag});
  }
  return steps;
}

FixStep step_to_respell(const Job& job, const Word& word, std::string_view spelling, const edit::Editors& editors) {
  FixStep step{editors.of(word).respell(word, spelling), *job.launch};
  const auto index = static_cast<std::size_t>(&word - job.launch->argv.data());
  step.intended.argv[index].text.replace(0, spelling_in(word).size(), spelling);
  return step;
}

FixStep step_to_retype_value(const Job& job, const Word& value, const std::string& text, const edit::Editors& editors) {
  FixStep step{.intended = *job.launch};
  for (const Occurrence& given : all_occurrences(job.launch->argv, job.setup->flags())) {
    if (&given.value_word() == &value && given.words.size() <= 2 && given.words.front().where) {
      step.revisions = editors.of(given.words.front())
                         .set(given.words, {given.spec->spelling, {text}, given.spec->is_list()});
      step.intended.argv[static_cast<std::size_t>(&value - job.launch->argv.data())]
        .text = given.words.size() == 1 ? std::string(given.spec->spelling) + "=" + text : text;
    }
  }
  return step;
}

FixStep step_to_remove(const Job& job, std::span<const Word> words, const edit::Editors& editors) {
  FixStep step{editors.of(words.front()).remove(words), *job.launch};
  const auto first = step.intended.argv.begin() + (words.data() - job.launch->argv.data());
  step.intended.argv.erase(first, first + std::ssize(words));
  return step;
}

FixStep step_to_export(Launch launch, const Variable& variable) {
  const std::string line = "export " + variable.name + "=" + shell_quote(variable.value.text);
  const edit::Revision revision{line, {edit::line_above_command(launch.where, line)}};
  launch.env.push_back(variable);
  return {{revision}, std::move(launch)};
}

}  // namespace trainplan
