#include "check/fixes.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

using Search = Finding::Candidate::Search;

constexpr std::int64_t k_largest_searched = std::int64_t{1} << 40;
constexpr std::size_t k_values_per_search = 8;

std::vector<std::int64_t> values_to_try(Search search, std::int64_t present, std::int64_t given) {
  std::vector<std::int64_t> values;
  if (search == Search::multiples && given > 0) {
    const std::int64_t below = present / given * given;
    values = {below + given, below, below + 2 * given, below - given};
  } else if (search == Search::divisors) {
    for (std::int64_t divisor = 1; divisor <= std::min<std::int64_t>(given, 4096); ++divisor) {
      if (given % divisor == 0) {
        values.insert(values.end(), {divisor, given / divisor});
      }
    }
  } else if (search == Search::nearby) {
    values = {present + 1, present - 1, present + 2, present - 2, present * 2, present / 2};
    for (std::int64_t power = 1; power <= std::max<std::int64_t>(4 * present, 64); power *= 2) {
      values.push_back(power);
    }
  }
  std::erase_if(values, [&](std::int64_t value) { return value < 1 || value == present; });
  std::sort(values.begin(), values.end(), [&](std::int64_t a, std::int64_t b) {
    return std::pair(std::abs(a - present), b) < std::pair(std::abs(b - present), a);
  });
  values.erase(std::unique(values.begin(), values.end()), values.end());
  values.resize(std::min(values.size(), search == Search::nearby ? 2 * k_values_per_search : k_values_per_search));
  return values;
}

std::vector<std::vector<Edit>> edits_to_try(const Resolution& state, const Finding& finding) {
  std::vector<std::vector<Edit>> trials;
  for (const Finding::Candidate& candidate : finding.candidates) {
    if (candidate.search == Search::none) {
      trials.push_back(candidate.edits);
      continue;
    }
    const Edit& hint = candidate.edits.front();
    const Value& parsed = state.parsed(hint.flag);
    const Value& value = parsed.is_none() ? state.values[hint.flag.index] : parsed;
    const std::int64_t present = value.type() == Value::Type::integer ? value.integer() : 0;
    const std::int64_t given = std::clamp<std::int64_t>(hint.value.integer(), 0, k_largest_searched);
    for (const std::int64_t number :
         values_to_try(candidate.search, std::clamp<std::int64_t>(present, 0, k_largest_searched), given)) {
      trials.push_back({Edit(hint.flag, number)});
    }
  }
  // A user can edit only the flags that this stack has, and the world size.
  std::erase_if(trials, [&](const std::vector<Edit>& edits) {
    return std::ranges::any_of(edits, [&](const Edit& edit) {
      const FlagSpec* spec = state.job->setup->flags().spec_of(edit.flag);
      const bool is_a_choice = spec != nullptr && (spec->choices.empty() || spec->is_list() || edit.value.is_none() ||
                                                   is_one_of(edit.value.to_string(), spec->choices));
      return !is_a_choice && edit.flag != flag::world_size;
    });
  });
  return trials;
}

/// Errors weigh more than any number of warnings.
int burden_of(const Checked& checked, const Resolution& state) {
  int burden = 0;
  for (const Finding& finding : state.findings) {
    const RuleInfo& rule = finding.step->info;
    burden += checked.ignores(rule)                ? 0
              : rule.severity == Severity::error   ? 1000
              : rule.severity == Severity::warning ? 1
                                                   : 0;
  }
  return burden;
}

bool clears(const Resolution& before, const Resolution& after, const Finding& finding) {
  return std::ranges::count(after.findings, finding.step, &Finding::step) <
           std::ranges::count(before.findings, finding.step, &Finding::step) &&
         std::ranges::count(after.unchecked, finding.step->info.name, &Unchecked::name) == 0;
}

bool removes_flag(const FlagSpec& spec, const Edit& edit) {
  return edit.value.is_none() || (spec.is_switch() && edit.value.is_truthy() != (spec.kind == Kind::On));
}

bool shares_variable(const Job& job, const Occurrence& occurrence) {
  return std::ranges::count(job.launch->argv, occurrence.value_word().defined, &Word::defined) > 1;
}

/// "set TP=4", "add --use-flash-attn": in the form in which the user wrote the config.
std::string describe_edit(const Job& job, const Edit& edit) {
  if (edit.flag == flag::world_size) {
    return fmt::format("run on {}", counted(edit.value.integer(), "device"));
  }
  const FlagSpec& spec = *job.setup->flags().spec_of(edit.flag);
  const Occurrence* given = job.arguments.find(edit.flag);
  const bool uses_keys = job.launch->spelling == Launch::Spelling::keys;
  if (removes_flag(spec, edit)) {
    return fmt::format("remove {}", spec.spelling);
  }
  const std::string_view verb = given != nullptr && !spec.is_switch() ? "set" : "add";
  const std::string text = edit.value.to_string();
  if (uses_keys) {
    const std::string listed = spec.is_list() ? fmt::format("[{}]", replace_all(text, " ", ", ")) : text;
    return fmt::format("{} `{}: {}`", verb, spec.spelling, spec.is_switch() ? "true" : listed);
  }
  if (spec.is_switch()) {
    return fmt::format("add {}", spec.spelling);
  }
  // Changing a variable that other flags use too would be more than the edit that was tried.
  if (given != nullptr && !given->value_word().variable.empty() && !spec.is_list() && !shares_variable(job, *given) &&
      given->value_word().text == job.arguments.values[edit.flag.index].to_string() && given->words.size() == 2) {
    return fmt::format("set {}={}", given->value_word().variable, shell_quote(text));
  }
  return fmt::format("{} {} {}", verb, spec.spelling, spec.is_list() ? text : shell_quote(text));
}

}  // namespace

VerifiedEdits verified_edits(const Checked& checked, const Finding& finding, int& trials_left) {
  const int present_burden = burden_of(checked, checked.resolution);
  VerifiedEdits best;
  // A fix for a warning must not bring an error.
  int least_burden = finding.step->info.severity == Severity::error ? present_burden + 2000 : present_burden + 1;
  for (std::vector<Edit>& edits : edits_to_try(checked.resolution, finding)) {
    if (trials_left-- <= 0) {
      break;
    }
    const Resolution trial = resolve(*checked.job, edits);
    // Candidates come best first, so a later one must save an error to win.
    const int burden = burden_of(checked, trial);
    if (clears(checked.resolution, trial, finding) &&
        (best.edits.empty() ? burden < least_burden : burden / 1000 < least_burden / 1000)) {
      best = {std::move(edits), trial.values[flag::data_parallel_size.index]};
      least_burden = burden;
    }
    if (!best.edits.empty() && least_burden < 1000) {
      break;
    }
  }
  return best;
}

Launch edited_launch(const Job& job, std::span<const Edit> edits) {
  Launch launch = *job.launch;
  for (const Edit& edit : edits) {
    if (edit.flag == flag::world_size) {
      launch.cluster.world_size = edit.value.integer();
      continue;
    }
    const FlagSpec& spec = *job.setup->flags().spec_of(edit.flag);
    bool is_inside = false;
    std::erase_if(launch.argv, [&](const Word& word) {
      if (word.text.starts_with("--")) {
        const FlagSpec* found = job.setup->flags().find(spelling_in(word));
        is_inside = found != nullptr && found->flag == edit.flag;
      }
      return is_inside;
    });
    if (removes_flag(spec, edit)) {
      continue;
    }
    launch.argv.push_back({.text = std::string(spec.spelling)});
    for (const Value& item : spec.is_switch() ? Value::List()
                             : spec.is_list() ? edit.value.list()
                                              : Value::List{edit.value}) {
      launch.argv.push_back({.text = item.to_string()});
    }
  }
  return launch;
}

std::string verified_fix(const Checked& checked, const Finding& finding, int& trials_left) {
  const auto [edits, after] = verified_edits(checked, finding, trials_left);
  if (edits.empty()) {
    return {};
  }
  std::vector<std::string> steps;
  steps.reserve(edits.size());
  for (const Edit& edit : edits) {
    steps.push_back(describe_edit(*checked.job, edit));
  }
  const Value& before = checked.resolution.values[flag::data_parallel_size.index];
  const bool changes_replicas = before != after && before.type() == Value::Type::integer &&
                                after.type() == before.type();
  return join_prose(steps, "and") +
         (changes_replicas ? fmt::format("; data parallelism goes from {} to {}", before.integer(), after.integer())
                           : "");
}

}  // namespace trainplan
