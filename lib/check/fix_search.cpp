#include "check/fix_search.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>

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

std::ptrdiff_t times_found(const Resolution& state, const Finding& finding) {
  return std::ranges::count(state.findings, finding.step, &Finding::step);
}

bool clears(const Resolution& before, const Resolution& after, const Finding& finding) {
  return times_found(after, finding) < times_found(before, finding) &&
         std::ranges::count(after.unchecked, finding.step->info.name, &Unchecked::name) == 0;
}

/// A later edit must not undo an earlier one, and nobody changes the cluster for the sake of a flag's new value.
bool can_follow(std::span<const Edit> earlier, std::span<const Edit> later) {
  return earlier.empty() || std::ranges::none_of(later, [&](const Edit& edit) {
           return edit.flag == flag::world_size || std::ranges::count(earlier, edit.flag, &Edit::flag) > 0;
         });
}

class CandidateSearch {
public:
  CandidateSearch(const Checked& checked, const Finding& finding, int& trials_left)
      : m_checked(checked), m_finding(finding), m_trials_left(trials_left) {}

  /// Mends `next` on top of the edits that `state` has.
  FlagFix run(const Resolution& state, const Finding& next, int follow_ups_left) {
    FlagFix best;
    std::ptrdiff_t fewest_errors = 0;
    std::optional<Resolution> unfinished;
    for (std::vector<Edit>& edits : edits_to_try(state, next)) {
      if (!can_follow(state.edits, edits) || m_trials_left-- <= 0) {
        continue;
      }
      edits.insert(edits.begin(), state.edits.begin(), state.edits.end());
      Resolution trial = resolve(*m_checked.job, edits);
      if (!clears(state, trial, next) || !clears(m_checked.resolution, trial, m_finding)) {
        continue;
      }
      const std::ptrdiff_t errors = m_checked.count_findings(trial, Severity::error);
      if (new_fault_in(trial) != nullptr) {
        if (!unfinished || errors < m_checked.count_findings(*unfinished, Severity::error)) {
          unfinished = std::move(trial);
        }
      } else if (is_worth_it(trial) && (best.edits.empty() || errors < fewest_errors)) {
        // Candidates come best first, so a later one must save an error to win.
        best = {std::move(edits), trial.values[flag::data_parallel_size.index]};
        fewest_errors = errors;
        if (errors == 0) {
          break;
        }
      }
    }
    const bool follows_up = best.edits.empty() && unfinished && follow_ups_left > 0;
    return follows_up ? run(*unfinished, *new_fault_in(*unfinished), follow_ups_left - 1) : best;
  }

private:
  /// One that is as grave as the finding to be mended.
  const Finding* new_fault_in(const Resolution& trial) const {
    const Severity mildest = std::min(m_finding.step->info.severity, Severity::warning);
    const auto found = std::ranges::find_if(trial.findings, [&](const Finding& finding) {
      return finding.step->info.severity <= mildest && !m_checked.ignores(finding.step->info) &&
             times_found(trial, finding) > times_found(m_checked.resolution, finding);
    });
    return found == trial.findings.end() ? nullptr : &*found;
  }

  /// Only an error is worth more warnings.
  bool is_worth_it(const Resolution& trial) const {
    const auto counts = [&](const Resolution& state) {
      return std::pair(m_checked.count_findings(state, Severity::error),
                       m_checked.count_findings(state, Severity::warning));
    };
    return counts(trial) <= counts(m_checked.resolution);
  }

  const Checked& m_checked;
  const Finding& m_finding;
  int& m_trials_left;
};

}  // namespace

FlagFix best_flag_fix(const Checked& checked, const Finding& finding, int& trials_left) {
  // A long chain that starts at the cluster's size ends in another job.
  const bool is_about_cluster = finding.flag == flag::world_size;
  const int follow_ups = finding.step->info.severity == Severity::error && !is_about_cluster ? 2 : 1;
  return CandidateSearch(checked, finding, trials_left).run(checked.resolution, finding, follow_ups);
}

}  // namespace trainplan
