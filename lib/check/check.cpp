#include "check/check.hpp"

#include <algorithm>
#include <iterator>

#include "base/text.hpp"
#include "check/fixes.hpp"
#include "check/reconcile.hpp"
#include "check/stack_choice.hpp"
#include "check/suppressions.hpp"
#include "check/unknown_flags.hpp"
#include "engine/reader.hpp"
#include "flags/handles.hpp"
#include "flags/parse_rules.hpp"
#include "input/shell/launch/rules.hpp"
#include "job/rank_groups.hpp"

namespace trainplan {
namespace {

constexpr std::int64_t k_most_replicas_guessed = 1024;

/// The fewest devices on which the world size causes no error of its own.
std::optional<std::int64_t> smallest_world_size(const Checked& checked) {
  const Resolution without = resolve(*checked.job);
  return decided([&] {
    Reader c(without);
    const Int replica = replica_size(c);
    // With other errors about, more devices would not make the plan possible.
    const bool is_worth_searching = checked.count_findings(without, Severity::error) == 0;
    for (std::int64_t replicas = 1; replicas <= k_most_replicas_guessed; ++replicas) {
      const Edit edit(flag::world_size, replica * replicas);
      if (checked.count_findings(resolve(*checked.job, {&edit, 1}), Severity::error) == 0) {
        return edit.value.integer();
      }
      if (!is_worth_searching) {
        throw Undecided{};
      }
    }
    return replica.value();
  });
}

/// A file that lacks most of what every job needs is likelier a part of a config than one with that many mistakes.
void merge_missing_flags(Checked& checked) {
  constexpr std::size_t k_missing_from_fragment = 5;
  const auto is_required = [&](const Diagnostic& found) {
    const auto misses_flag = [&](const Finding& finding) {
      return &finding.step->info == found.rule && !finding.absent_flags.empty();
    };
    // It points at the launch only if nothing that the user wrote has a part in it.
    return found.severity == Severity::error && found.primary.where == checked.job->launch->where &&
           !found.flags.empty() && std::ranges::any_of(checked.resolution.findings, misses_flag);
  };
  std::vector<std::string> spellings;
  for (const Diagnostic& finding : checked.diagnostics) {
    if (is_required(finding)) {
      spellings.push_back(finding.flags.front());
    }
  }
  if (spellings.size() < k_missing_from_fragment) {
    return;
  }
  const auto first = std::ranges::find_if(checked.diagnostics, is_required);
  first->message = join_prose(spellings, "and") + " are required";
  first->help = "add them, or pass --partial if these flags are a part of a config";
  spellings.resize(std::min(spellings.size(), Diagnostic::k_most_flags));
  first->flags = std::move(spellings);
  checked.diagnostics.erase(std::remove_if(first + 1, checked.diagnostics.end(), is_required),
                            checked.diagnostics.end());
}

/// Words that could not be read may hold wrong flags, or replace the values that were checked.
std::vector<Unchecked> unchecked_in_unread_words(const Job& job) {
  const auto is_unread = [&](const Word& word) { return !word.is_known() && word.needs == job.arguments.unseen; };
  if (std::ranges::none_of(job.launch->argv, is_unread)) {
    return {};
  }
  return {{parse_rules::k_unknown_flag.name, *job.arguments.unseen, Phase::parse},
          {parse_rules::k_flag_repeated.name, *job.arguments.unseen, Phase::parse}};
}

/// The stack stops without these variables, and only the environment that a script is started in can still have them.
void add_unset_variables(const Checked& checked, std::vector<Unchecked>& rules) {
  if (!checked.job->launch->script) {
    return;
  }
  for (const auto& [name, value] : checked.missing_env()) {
    rules.push_back(
      {shell::k_variable_never_set.name,
       fmt::format("{}={}, which the stack insists on: export it, or give it with --env", name, value.text),
       shell::k_variable_never_set.phase});
  }
}

void collect_unchecked(Checked& checked, std::span<const Unchecked> in_doubt) {
  const bool has_errors = checked.has(Severity::error);
  std::vector<Unchecked> rules = unchecked_in_unread_words(*checked.job);
  rules.insert(rules.begin(), checked.resolution.unchecked.begin(), checked.resolution.unchecked.end());
  rules.insert(rules.end(), in_doubt.begin(), in_doubt.end());
  add_unset_variables(checked, rules);
  for (Unchecked& rule : rules) {
    // What a reported fault has silenced comes back once that is mended.
    if (checked.ignores({.name = rule.name, .phase = rule.phase}) ||
        (has_errors && (rule.needs.empty() || rule.is_from_bad_value))) {
      continue;
    }
    if (rule.needs.empty()) {
      rule.needs = "a fix for the value that was reported or ignored";
    }
    checked.unchecked.push_back(std::move(rule));
  }
}

}  // namespace

std::optional<std::int64_t> Checked::world_size() const {
  const Value& value = job->arguments.values[flag::world_size.index];
  return value.is_unknown() ? std::nullopt : std::optional(value.integer());
}

bool Checked::has(Severity severity) const {
  return std::ranges::count(diagnostics, severity, &Diagnostic::severity) > 0;
}

bool Checked::ignores(const RuleInfo& rule) const {
  return std::ranges::any_of(ignored,
                             [&](std::string_view name) { return name == rule.name || name == name_of(rule.phase); });
}

std::ptrdiff_t Checked::count_findings(const Resolution& state, Severity severity) const {
  return std::ranges::count_if(state.findings, [&](const Finding& finding) {
    const RuleInfo& rule = finding.step->info;
    return rule.severity == severity && !ignores(rule) && std::ranges::count(doubted, rule.name) == 0;
  });
}

std::vector<Variable> Checked::missing_env() const {
  std::vector<Variable> missing;
  for (const auto& [name, value] : resolution.needed_env) {
    if (std::ranges::count(job->launch->env, name, &Variable::name) == 0 &&
        std::ranges::count(missing, name, &Variable::name) == 0) {
      missing.push_back({name, {.text = value}});
    }
  }
  return missing;
}

bool Checked::hides(const Diagnostic& diagnostic) const {
  const auto covers = [&](const Suppression& suppression) { return suppression.covers(diagnostic); };
  return ignores(*diagnostic.rule) || std::ranges::any_of(job->launch->suppressions, covers);
}

void Checked::add(Diagnostic diagnostic) {
  if (hides(diagnostic)) {
    hidden.push_back(std::move(diagnostic));
    return;
  }
  if (const Location& test = job->launch->condition; test && diagnostic.severity == Severity::error) {
    diagnostic.severity = Severity::warning;
    diagnostic.related.push_back({test, "an error if the launch runs, which depends on this"});
  }
  const auto place = [&](const Diagnostic& of) {
    const Location& where = of.primary.where;
    return std::tuple(where.file != job->launch->where.file, where ? std::string_view(where.file->path) : "",
                      where.offset);
  };
  const auto position = std::ranges::upper_bound(diagnostics, place(diagnostic), {}, place);
  diagnostics.insert(position, std::move(diagnostic));
}

Checked check_launch(const Launch& launch, const CheckOptions& options, const LaunchOrigin& origin) {
  if (options.library == nullptr) {
    CheckOptions with_library = options;
    with_library.library = std::make_shared<CodeLibrary>();
    return check_launch(launch, with_library, origin);
  }
  const StackChoice choice = choose_stack(launch, options);
  Checked checked{.job = job_on(*choice.planned, choice, launch, options),
                  .stack_reason = choice.reason,
                  .is_stack_stated = choice.is_stated,
                  .releases = choice.possible,
                  .ignored = options.ignored,
                  .origin = origin};
  for (const Checkout* checkout : choice.code->under(*choice.planned)) {
    checked.checkouts.push_back({checkout->package.root(), checkout->lineage.description});
  }
  for (const Diagnostic& diagnostic : launch.diagnostics) {
    checked.add(diagnostic);
  }
  check_suppressions(checked);
  if (launch.is_unreadable) {
    Job& job = *checked.job;
    std::ranges::fill(job.arguments.values, Value::unknown());
    checked.resolution = {.job = &job, .values = job.arguments.values, .validated = job.arguments.values};
    if (origin) {
      offer_fixes(checked, options);
    }
    return checked;
  }
  if (options.guesses_world_size && (!launch.cluster.world_size || launch.cluster.is_doubtful)) {
    checked.is_world_size_guessed = true;
    if (const auto guess = smallest_world_size(checked)) {
      checked.job->arguments.values[flag::world_size.index] = *guess;
    }
  }
  checked.resolution = resolve(*checked.job);

  Reconciled reconciled = reconcile(checked, choice, options);
  for (Diagnostic& diagnostic : reconciled.diagnostics) {
    checked.add(std::move(diagnostic));
  }
  std::ranges::move(reconciled.hidden, std::back_inserter(checked.hidden));

  for (const Finding& finding : checked.resolution.findings) {
    const RuleInfo& rule = finding.step->info;
    const auto shown = std::ranges::find(checked.diagnostics, &rule, &Diagnostic::rule);
    const bool is_unchecked = std::ranges::count(reconciled.unchecked, rule.name, &Unchecked::name) > 0;
    if (shown == checked.diagnostics.end() ? is_unchecked : shown->severity > rule.severity && !launch.condition) {
      checked.doubted.push_back(rule.name);
    }
    if (finding.step->is_stock_defect && !is_unchecked) {
      checked.starts_on_stock = false;
      if (shown != checked.diagnostics.end()) {
        checked.open_stock_defects.push_back(finding.step->info.name);
      }
    }
  }
  collect_unchecked(checked, reconciled.unchecked);
  unknown_flags::merge(checked.diagnostics, *checked.job);
  if (options.may_hold_back && !checked.is_stack_stated) {
    merge_missing_flags(checked);
  }
  if (origin) {
    offer_fixes(checked, options);
  }
  return checked;
}

}  // namespace trainplan
