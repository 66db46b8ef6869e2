#include "check/fixes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "check/fix_search.hpp"
#include "check/fix_steps.hpp"
#include "check/fix_trial.hpp"
#include "check/flag_words.hpp"
#include "check/unknown_flags.hpp"
#include "flags/handles.hpp"
#include "flags/keys.hpp"
#include "flags/parse_rules.hpp"
#include "input/edit/slips.hpp"

namespace trainplan {
namespace {

/// Switches that change how a job computes, and not its model, its batch, its groups or what its checkpoints hold.
constexpr std::string_view k_harmless_switches =
  "--overlap-grad-reduce --overlap-param-gather --sequence-parallel --use-flash-attn --use-fused-rmsnorm "
  "--use-fused-rotary-pos-emb --use-fused-swiglu --moe-permutation-async-comm";

/// An edit that gives the flag what it has already.
bool is_idle(const Job& job, const Edit& edit) {
  if (edit.flag == flag::world_size) {
    return false;
  }
  return job.arguments.is_given[edit.flag.index] ? job.arguments.values[edit.flag.index] == edit.value
                                                 : !setting_for(edit, job.setup->flags());
}

bool adds_harmless_switch(const Job& job, const Edit& edit) {
  const auto setting = setting_for(edit, job.setup->flags());
  return setting && is_one_of(setting->spelling, k_harmless_switches);
}

/// Whether no other flag is near the misspelling, as `--adam-beta2` is near `--adam-beta`. A flag that the job has
/// already is no match: `--data-path2` beside `--data-path` was meant as another.
bool is_only_match(std::string_view typed, std::string_view meant, const Job& job) {
  const FlagSet& flags = job.setup->flags();
  if (const FlagSpec* spec = flags.find(meant); spec == nullptr || job.arguments.is_given[spec->flag.index]) {
    return false;
  }
  std::vector<std::string_view> others;
  for (const FlagSpec& spec : all_flag_specs()) {
    if (spec.spelling != meant && flags.spec_of(spec.flag) == &spec) {
      others.push_back(spec.spelling);
    }
  }
  const std::string tidy = spelling_for_key(typed);
  return tidy == meant || nearest(tidy, others).empty();
}

/// For a change that was tried on the job's flags, and for which the text offers no edit.
std::string advice_for(const Job& job, std::span<const Edit> edits) {
  const FlagSet& flags = job.setup->flags();
  std::vector<std::string> parts;
  for (const Edit& edit : edits) {
    if (edit.flag == flag::world_size) {
      parts.push_back(fmt::format("on {}", counted(edit.value.integer(), "device")));
    } else if (const auto setting = setting_for(edit, flags)) {
      parts.push_back("with " + edit::as_typed(*setting));
    } else {
      parts.push_back(fmt::format("without {}", job.arguments.find(edit.flag)->spec->spelling));
    }
  }
  return "run " + join_prose(parts, "and");
}

std::string effect_on_replicas(const Value& before, const Value& after) {
  return before != after && before.type() == Value::Type::integer && after.type() == before.type()
           ? fmt::format("; data parallelism goes from {} to {}", before.integer(), after.integer())
           : "";
}

class FixOffers {
public:
  FixOffers(const Checked& checked, const CheckOptions& options)
      : m_checked(checked), m_job(*checked.job), m_editors(*m_job.launch), m_trial(checked, options) {}

  void change_flags(Diagnostic& diagnostic, const Finding& finding) {
    FlagFix change = best_flag_fix(m_checked, finding, m_trials_left);
    std::erase_if(change.edits, [&](const Edit& edit) { return is_idle(m_job, edit); });
    if (change.edits.empty()) {
      return;
    }
    std::vector<Flag> related = finding.named;
    if (finding.flag) {
      related.push_back(*finding.flag);
    }
    auto [fix, is_refuted, variables] = m_trial.run(steps_for(m_job, change.edits, related, m_editors),
                                                    diagnostic.rule);
    if (is_refuted) {
      return;
    }
    diagnostic.help = (fix ? fix->title : advice_for(m_job, change.edits)) +
                      effect_on_replicas(m_checked.resolution.values[flag::data_parallel_size.index],
                                         change.data_parallel_size);
    if (fix) {
      // A base config or a sourced file may serve other jobs, on which nothing was tried.
      const auto is_in_own_file = [&](const TextEdit& edit) { return edit.where.file == m_job.launch->where.file; };
      fix->is_safe = std::ranges::all_of(fix->edits, is_in_own_file) &&
                     std::ranges::all_of(change.edits, [&](const Edit& e) { return adds_harmless_switch(m_job, e); });
      diagnostic.fixes.push_back(std::move(*fix));
    }
  }

  /// The help of these two stays the advice that it is.
  bool mend_text(Diagnostic& diagnostic) {
    std::optional<Fix> fix = edit::repair_of(diagnostic, m_job.launch->spelling == Launch::Spelling::keys);
    if (fix && put_in_order(fix->edits) && m_trial.clears(fix->edits, diagnostic)) {
      diagnostic.fixes.push_back(std::move(*fix));
    }
    return !diagnostic.fixes.empty();
  }

  void mend_word(Diagnostic& diagnostic) {
    const std::vector<Word>& argv = m_job.launch->argv;
    const auto word = std::ranges::find(argv, diagnostic.primary.where, &Word::origin);
    if (word == argv.end() || !word->where) {
      return;
    }
    const auto offer = [&](const FixStep& step, bool is_safe) {
      if (auto fix = m_trial.run({&step, 1}, diagnostic.rule).fix) {
        fix->is_safe = is_safe;
        diagnostic.fixes.push_back(std::move(*fix));
      }
    };
    const RuleInfo* rule = diagnostic.rule;
    const std::string& meant = diagnostic.meant;
    const FlagSpec* previous = word == argv.begin() || !word[-1].where ? nullptr
                                                                       : m_job.setup->flags().find(word[-1].text);
    const std::string lower = to_lower(word->text);
    if (rule == &parse_rules::k_unknown_flag && !meant.empty() &&
        (unknown_flags::is_near_miss(diagnostic) || meant == other_name_of(diagnostic.flags.front()))) {
      offer(step_to_respell(m_job, *word, meant, m_editors), is_only_match(spelling_in(*word), meant, m_job));
    } else if (rule == &parse_rules::k_stray_word && !meant.empty()) {
      offer(step_to_respell(m_job, *word, meant, m_editors), false);
    } else if (rule == &parse_rules::k_stray_word && previous != nullptr && previous->is_switch() &&
               is_one_of(lower, "true false")) {
      offer(step_to_remove(m_job, {word - (lower == "true" ? 0 : 1), word + 1}, m_editors), lower == "true");
    } else if ((rule == &parse_rules::k_invalid_value || rule == &parse_rules::k_invalid_choice) && !meant.empty()) {
      // A choice that differs by more than its case may be another thing altogether.
      offer(step_to_retype_value(m_job, *word, meant, m_editors), rule == &parse_rules::k_invalid_value ||
                                                                    lower == to_lower(meant) ||
                                                                    lower.ends_with("=" + to_lower(meant)));
    }
  }

private:
  const Checked& m_checked;
  const Job& m_job;
  edit::Editors m_editors;
  FixTrial m_trial;
  int m_trials_left = limits::k_fix_candidates;
};

}  // namespace

void offer_fixes(Checked& checked, const CheckOptions& options) {
  FixOffers offers(checked, options);
  const std::vector<Finding>& findings = checked.resolution.findings;
  for (Diagnostic& diagnostic : checked.diagnostics) {
    // A message may have been given the names of the stacks on which it holds.
    const auto finding = std::ranges::find_if(findings, [&](const Finding& found) {
      return &found.step->info == diagnostic.rule && diagnostic.message.ends_with(found.message);
    });
    if (finding != findings.end()) {
      offers.change_flags(diagnostic, *finding);
    } else if (!offers.mend_text(diagnostic) && diagnostic.rule->phase == Phase::parse) {
      offers.mend_word(diagnostic);
    }
  }
}

std::optional<WrittenChange> write_change(const Checked& checked, const CheckOptions& options,
                                          std::span<const Edit> edits, std::span<const Variable> exports) {
  const Launch& launch = *checked.job->launch;
  std::vector<FixStep> steps = steps_for(*checked.job, edits, {}, edit::Editors(launch));
  // A plan supplies the variables of any other input.
  for (const Variable& variable : launch.script ? exports : std::span<const Variable>()) {
    steps.push_back(step_to_export(steps.empty() ? launch : steps.back().intended, variable));
  }
  FixTrial::Verdict verdict = FixTrial(checked, options).run(steps, nullptr);
  if (!verdict.fix) {
    return std::nullopt;
  }
  WrittenChange change{std::move(*verdict.fix)};
  for (std::size_t index = 0; index < steps.size(); ++index) {
    if (const std::optional<Flag> flag = steps[index].flag; flag && !verdict.variables[index].empty()) {
      change.variables.emplace_back(*flag, verdict.variables[index]);
    }
  }
  return change;
}

}  // namespace trainplan
