#include "check/reconcile.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "check/diagnose.hpp"
#include "check/launch_rules.hpp"
#include "check/nearness.hpp"
#include "check/standing.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

constexpr std::string_view k_how_to_state = "--stack NAME@VERSION or --source DIR says which is meant";

/// Releases can refuse the same flags by different rules.
bool is_alike(const Diagnostic& found, const Diagnostic& wanted) {
  const bool has_same_flags = !found.flags.empty() && std::ranges::is_permutation(found.flags, wanted.flags);
  // Only the parser's rules are raised once for each flag. Others may point elsewhere on another release.
  const bool has_same_place = found.rule->phase != Phase::parse || found.primary.where == wanted.primary.where ||
                              found.rule == &launch_rules::k_flags_fit_no_stack;
  return found.severity <= wanted.severity &&
         ((found.rule->name == wanted.rule->name && has_same_place) || has_same_flags);
}

bool is_error(const Diagnostic& finding) {
  return finding.severity == Severity::error;
}

class Reconciler {
public:
  Reconciler(const Checked& checked, const StackChoice& choice, const CheckOptions& options)
      : m_checked(checked), m_job(*checked.job), m_choice(choice), m_options(options) {}

  Reconciled run() {
    std::vector<Diagnostic> own = diagnose_all(m_checked.resolution);
    m_verdicts[m_choice.planned] = own;
    const std::size_t first_finding = m_job.arguments.diagnostics.size();
    for (std::size_t index = 0; index < own.size(); ++index) {
      const Finding* finding = index < first_finding ? nullptr : &m_checked.resolution.findings[index - first_finding];
      if (m_checked.hides(own[index])) {
        m_result.hidden.push_back(std::move(own[index]));
        continue;
      }
      const Standing standing = finding == nullptr ? Standing() : standing_of(*finding, m_job, m_choice, m_options);
      if (standing.kind == Standing::Kind::confirmed && finding->step->is_stock_defect) {
        own[index].severity = Severity::error;
      }
      weigh(std::move(own[index]), standing, finding != nullptr && nearness::is_arithmetic(*finding));
    }
    settle_partial_errors();
    if (!m_job.has_unread_code && !m_job.is_own_trainer()) {
      add_failures_elsewhere();
    }
    return std::move(m_result);
  }

private:
  const std::vector<Diagnostic>& verdict_on(const Stack& stack) {
    const auto [known, is_new] = m_verdicts.try_emplace(&stack);
    if (is_new) {
      const auto job = job_on(stack, m_choice, *m_job.launch, m_options);
      const Edit world_size(flag::world_size, m_job.arguments.values[flag::world_size.index]);
      known->second = diagnose_all(resolve(*job, {&world_size, 1}));
      const auto is_hidden = [&](const Diagnostic& finding) { return m_checked.hides(finding); };
      std::ranges::copy_if(known->second, std::back_inserter(m_result.hidden), is_hidden);
      std::erase_if(known->second, is_hidden);
    }
    return known->second;
  }

  template <typename Test>
  StackSet releases_with(StackSet releases, const Test& passes) {
    StackSet found = 0;
    for (const Stack& stack : all_stacks()) {
      found |= stack.is(releases) && std::ranges::any_of(verdict_on(stack), passes) ? stack.bit : 0;
    }
    return found;
  }

  StackSet releases_raising(const Diagnostic& finding, StackSet releases) {
    return releases_with(releases, [&](const Diagnostic& found) { return is_alike(found, finding); });
  }

  /// The releases that take the flags speak for a fork among them. Code from before them all may lack any check that
  /// has not stood unchanged since.
  bool is_older() const {
    const Checkout* own = m_choice.code->of(m_choice.planned->project());
    return own != nullptr && own->lineage.kind == Lineage::Kind::older;
  }

  /// Each variant of a rule has a RuleInfo of its own.
  bool is_unchanged_on(StackSet releases, const Diagnostic& finding) {
    return releases_with(releases, [&](const Diagnostic& found) { return found.rule == finding.rule; }) == releases;
  }

  void weigh(Diagnostic finding, const Standing& standing, bool is_arithmetic) {
    using enum Standing::Kind;
    const bool is_in_doubt = standing.kind == doubtful || standing.kind == soft;
    const StackSet witnesses = is_older() ? releases_of(*m_choice.planned) : m_choice.fitting | m_choice.possible;
    const bool holds_everywhere = is_in_doubt && releases_raising(finding, witnesses) == witnesses &&
                                  (!is_older() || is_arithmetic || is_unchanged_on(witnesses, finding));
    // Beside the warning that the code was not read, more of them would tell nothing. A fault in training rests on more
    // code than its rule cites, and a fork's owner has usually got past it.
    const bool is_worth_warning = is_error(finding) && standing.kind == doubtful && !m_job.has_unread_code &&
                                  finding.rule->phase != Phase::train;
    const bool is_one_too_many = standing.kind == soft && holds_everywhere && std::exchange(m_has_soft_finding, true);
    if (standing.kind == unchecked || is_one_too_many || (is_in_doubt && !holds_everywhere && !is_worth_warning)) {
      if (std::ranges::count(m_result.unchecked, finding.rule->name, &Unchecked::name) == 0) {
        m_result.unchecked.push_back({finding.rule->name, standing.needs, finding.rule->phase});
      }
      return;
    }
    if (is_error(finding) && standing.kind == soft) {
      finding.severity = Severity::warning;
      finding.notes.push_back(
        fmt::format("{} has a parser of its own and may allow this; with --stack {} it is an error", m_job.entry.name,
                    m_choice.planned->name));
    } else if (is_error(finding) && is_in_doubt && !holds_everywhere) {
      finding.severity = Severity::warning;
      finding.notes.push_back(fmt::format("it is an error on {}, but the job runs a fork, and settling it needs {}",
                                          names_of(releases_raising(finding, witnesses)), standing.needs));
    } else if (is_error(finding) && standing.kind == stock &&
               releases_raising(finding, m_choice.possible) != m_choice.possible) {
      m_partial_errors.push_back(m_result.diagnostics.size());
    }
    m_result.diagnostics.push_back(std::move(finding));
  }

  void limit_to_releases(Diagnostic& error) {
    error.message = fmt::format("on {}, {}", names_of(releases_raising(error, m_choice.possible)), error.message);
    error.severity = Severity::warning;
    error.notes.push_back(
      fmt::format("it is an error there, but the launch fits other releases too; {}", k_how_to_state));
  }

  /// An error that only some releases have stays one if nothing else would tell that the job fails on them all.
  void settle_partial_errors() {
    const bool has_firm_error = std::ranges::count_if(m_result.diagnostics, is_error) > std::ssize(m_partial_errors);
    const bool stays = !m_partial_errors.empty() && !has_firm_error &&
                       releases_with(m_choice.possible, is_error) == m_choice.possible;
    for (const std::size_t index : m_partial_errors) {
      Diagnostic& error = m_result.diagnostics[index];
      if (stays) {
        error.notes.push_back(
          fmt::format("this is so on {}; the other releases that the launch fits stop it for other reasons",
                      names_of(releases_raising(error, m_choice.possible))));
      } else {
        limit_to_releases(error);
      }
    }
  }

  void add_failures_elsewhere() {
    constexpr std::size_t k_most_reasons = 4;
    std::vector<Diagnostic> told = m_verdicts[m_choice.planned];
    const bool fails_as_planned = std::ranges::any_of(m_result.diagnostics, is_error);
    std::vector<Diagnostic> others;
    for (const bool is_default : {true, false}) {
      for (const Stack& stack : all_stacks()) {
        if (!stack.is(m_choice.possible) || stack.is(k_default_releases) != is_default ||
            (!is_default && fails_as_planned)) {
          continue;
        }
        for (const Diagnostic& error : verdict_on(stack)) {
          if (is_error(error) &&
              std::ranges::none_of(told, [&](const Diagnostic& found) { return is_alike(found, error); })) {
            told.push_back(error);
            limit_to_releases((is_default ? m_result.diagnostics : others).emplace_back(error));
          }
        }
      }
    }
    if (others.empty()) {
      return;
    }
    Diagnostic note(launch_rules::k_fails_on_other_releases, others.front().primary.where, others.front().message);
    note.flags = others.front().flags;
    for (std::size_t index = 1; index < std::min(others.size(), k_most_reasons); ++index) {
      note.notes.push_back(others[index].message);
    }
    note.help = k_how_to_state;
    m_result.diagnostics.push_back(std::move(note));
  }

  const Checked& m_checked;
  const Job& m_job;
  const StackChoice& m_choice;
  const CheckOptions& m_options;
  std::map<const Stack*, std::vector<Diagnostic>> m_verdicts;
  /// Index the result's diagnostics.
  std::vector<std::size_t> m_partial_errors;
  bool m_has_soft_finding = false;
  Reconciled m_result;
};

}  // namespace

Reconciled reconcile(const Checked& checked, const StackChoice& choice, const CheckOptions& options) {
  return Reconciler(checked, choice, options).run();
}

}  // namespace trainplan
