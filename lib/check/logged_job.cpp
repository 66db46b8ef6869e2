#include "check/logged_job.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "engine/feature.hpp"
#include "flags/handles.hpp"
#include "input/log/run.hpp"

namespace trainplan::logged_job {
namespace {

/// Real jobs have about 150.
constexpr std::size_t k_most_flags_tried = 400;

/// A rewrite may leave a list where the flag took text with commas, and a number where it took a word.
bool prints_alike(const Value& value, const Value& printed) {
  if (value.is_unknown() || value.is_none() || printed.is_none()) {
    return !value.is_unknown() && value.is_truthy() == printed.is_truthy();
  }
  const auto is_number = [](const Value& any) {
    return any.type() == Value::Type::integer || any.type() == Value::Type::real;
  };
  const auto real = [](const Value& any) {
    return any.type() == Value::Type::real ? any.real() : static_cast<double>(any.integer());
  };
  if (is_number(value) && is_number(printed)) {
    return real(value) == real(printed);
  }
  return replace_all(value.to_string(), ",", " ") == replace_all(printed.to_string(), ",", " ");
}

/// What the stack makes of a launch, and where that is not what the log has.
struct Outcome {
  std::vector<Value> values;
  std::set<std::uint16_t> misses;
  std::vector<Finding> findings;
};

Outcome outcome_of(const Launch& launch, const CheckOptions& options) {
  Checked checked = check_launch(launch, options);
  Outcome outcome{.values = std::move(checked.resolution.validated),
                  .findings = std::move(checked.resolution.findings)};
  for (const log::Run::Printed& printed : launch.run->printed) {
    if (!prints_alike(outcome.values.at(printed.flag.index), printed.value)) {
      outcome.misses.insert(printed.flag.index);
    }
  }
  return outcome;
}

Launch without(Launch launch, std::string_view spelling) {
  const auto first = std::ranges::find(launch.argv, spelling, &Word::text);
  const auto is_flag = [](const Word& word) { return word.is_known() && word.text.starts_with("--"); };
  launch.argv.erase(first, std::find_if(first + 1, launch.argv.end(), is_flag));
  return launch;
}

/// The launch with a flag that leaves no trace in a log: a switch that validation clears, or a default spelt out.
std::optional<Launch> with_traceless(Launch launch, const FlagSet& flags, Flag flag) {
  const FlagSpec* spec = flags.spec_of(flag);
  const auto printed = std::ranges::find(launch.run->printed, flag, &log::Run::Printed::flag);
  if (spec == nullptr || printed == launch.run->printed.end() ||
      std::ranges::count(launch.argv, spec->spelling, &Word::text) > 0 ||
      (!spec->is_switch() && printed->value.type() != Value::Type::text)) {
    return std::nullopt;
  }
  launch.argv.push_back({.text = std::string(spec->spelling), .where = printed->where});
  if (!spec->is_switch()) {
    launch.argv.push_back({.text = std::string(printed->value.text()), .where = printed->where});
  }
  return launch;
}

/// Where such a flag would explain the same values with fewer findings, the job is taken to have had it.
void add_traceless_flags(Launch& launch, Outcome& now, const CheckOptions& options, const FlagSet& flags) {
  std::set<std::uint16_t> involved;
  for (const Finding& finding : now.findings) {
    std::ranges::transform(finding.reads, std::inserter(involved, involved.end()), &Flag::index);
    std::ranges::transform(finding.named, std::inserter(involved, involved.end()), &Flag::index);
    if (finding.flag) {
      involved.insert(finding.flag->index);
    }
  }
  for (const std::uint16_t index : involved) {
    if (std::optional<Launch> longer = with_traceless(launch, flags, {index})) {
      Outcome after = outcome_of(*longer, options);
      if (std::ranges::includes(now.misses, after.misses) &&
          (after.findings.size() < now.findings.size() || after.misses.size() < now.misses.size())) {
        launch = std::move(*longer);
        now = std::move(after);
      }
    }
  }
}

bool is_refuted(const Step& step, const log::Run& run) {
  // Some faults of the first step show only in the second.
  const bool has_trained = run.logged_steps > 1;
  const bool is_early = step.moment < Moment::train ||
                        (step.during < During::evaluation && step.info.when == first_time_of(step.during));
  return step.info.severity == Severity::error && (step.moment <= Moment::validate || (has_trained && is_early));
}

}  // namespace

std::vector<std::string> undo_rewrites(Launch& launch, CheckOptions options) {
  if (launch.is_unreadable) {
    return {};
  }
  options = {.tokenizer_size = options.tokenizer_size, .setups = options.setups, .library = options.library};
  const Stack& stack = stack_named(launch.stack);
  std::vector<const FlagSpec*> given;
  for (const Word& word : launch.argv) {
    // The default batch would follow the layout, and the run's does not.
    if (const FlagSpec* spec = word.is_known() ? spec_on(stack, word.text) : nullptr;
        spec != nullptr && spec->flag != flag::global_batch_size && given.size() < k_most_flags_tried) {
      given.push_back(spec);
    }
  }
  // Of two that give each other, such as --encoder-num-layers and --num-layers, people write the shorter.
  std::ranges::stable_sort(given, std::greater(), [](const FlagSpec* spec) { return spec->spelling.size(); });
  Outcome now = outcome_of(launch, options);
  for (const FlagSpec* spec : given) {
    Launch shorter = without(launch, spec->spelling);
    Outcome after = outcome_of(shorter, options);
    const std::uint16_t own = spec->flag.index;
    const bool comes_anyway = !after.misses.contains(own) || after.values[own] == now.values[own];
    if (comes_anyway && std::ranges::includes(now.misses, after.misses)) {
      launch = std::move(shorter);
      now = std::move(after);
    }
  }
  std::ranges::copy(launch.run->cleared_switches, std::back_inserter(launch.argv));
  now = outcome_of(launch, options);
  add_traceless_flags(launch, now, options, options.setups->get(stack)->flags());
  std::vector<std::string> refuted;
  for (const Finding& finding : now.findings) {
    if (is_refuted(*finding.step, *launch.run)) {
      refuted.emplace_back(finding.step->info.name);
    }
  }
  return refuted;
}

void add_outcome(Checked& checked, bool is_meant_to_run) {
  const Launch& launch = *checked.job->launch;
  for (Diagnostic& finding : launch.run->is_from_other_code ? checked.diagnostics : std::span<Diagnostic>()) {
    if (finding.severity == Severity::error) {
      finding.severity = Severity::warning;
      finding.notes.push_back(
        fmt::format("the log is from a fork or an unknown release, and {} is only the nearest", launch.stack));
    }
  }
  if (std::optional<Diagnostic> failure = launch.run->failure) {
    failure->severity = is_meant_to_run && !launch.is_unreadable ? Severity::note : Severity::error;
    checked.add(std::move(*failure));
  }
}

}  // namespace trainplan::logged_job
