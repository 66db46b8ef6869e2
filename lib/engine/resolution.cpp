#include "engine/resolution.hpp"

#include <algorithm>
#include <optional>

#include "engine/context.hpp"

namespace trainplan {
namespace {

constexpr std::size_t k_usual_patches = 128;

const Edit* edit_of(const Resolution& resolution, Flag flag) {
  const auto found = std::find_if(resolution.edits.rbegin(), resolution.edits.rend(),
                                  [&](const Edit& edit) { return edit.flag == flag; });
  return found == resolution.edits.rend() ? nullptr : &*found;
}

void decide_installed_features(Resolution& state) {
  for (const Feature* feature : state.job->setup->features()) {
    Reader reader(state);
    try {
      if (feature->is_installed != nullptr && feature->is_installed(reader)) {
        state.installed.push_back(feature->id);
        state.install_causes.push_back(reader.reads());
      }
    } catch (const Undecided& doubt) {
      state.undecided_features.emplace_back(feature->id, doubt);
    }
  }
}

/// Whether the finding is about a missing flag that may be among words which cannot be seen or were lost.
bool may_be_given_unseen(const Resolution& state, const Finding& finding) {
  const auto is_absent = [&](Flag flag) {
    return !state.is_given(flag) && state.job->setup->flags().spec_of(flag) != nullptr;
  };
  return std::ranges::any_of(finding.absent_flags, is_absent) || (finding.flag && is_absent(*finding.flag));
}

/// What it would take to trust the finding. Nothing if it stands.
std::optional<std::string> doubt_about(const Resolution& state, const Finding& finding, const Stack& release) {
  const Job& job = *state.job;
  if (!release.has_checked(finding.step->info.name)) {
    return fmt::format("a review of {} {}'s code", release.title, release.version);
  }
  if ((job.arguments.unseen || job.launch->has_lost_flags) && may_be_given_unseen(state, finding)) {
    return job.arguments.unseen.value_or("");
  }
  return std::nullopt;
}

void settle_findings(Resolution& state, std::size_t first, const Stack& release) {
  for (std::size_t index = first; index < state.findings.size();) {
    const Finding& finding = state.findings[index];
    const std::optional<std::string> needs = doubt_about(state, finding, release);
    for (const Flag flag : finding.invalid_flags) {
      state.values[flag.index] = Value::unknown(needs.value_or(""));
    }
    if (needs) {
      const RuleInfo& rule = finding.step->info;
      if (state.unchecked.empty() || state.unchecked.back().name != rule.name) {
        state.unchecked.push_back({rule.name, *needs, rule.phase});
      }
      state.findings.erase(state.findings.begin() + static_cast<std::ptrdiff_t>(index));
    } else {
      ++index;
    }
  }
}

/// Drops what a rule found, or could not decide, if the job leaves out the rule's part. Asking only now keeps a part
/// that is in doubt from making every rule of that part unchecked.
void keep_if_part_runs(Resolution& state, Context& context, const Step& step, std::size_t first_finding,
                       std::size_t first_unchecked) {
  const std::span<Finding> found = std::span(state.findings).subspan(first_finding);
  if (found.empty() && state.unchecked.size() == first_unchecked) {
    return;
  }
  const auto first_read = std::ssize(context.reads());
  try {
    if (runs(context, step.during)) {
      for (Finding& finding : found) {
        finding.reads.insert(finding.reads.begin(), context.reads().begin() + first_read, context.reads().end());
      }
      return;
    }
    state.unchecked.resize(first_unchecked);
  } catch (const Undecided& doubt) {
    if (!found.empty()) {
      state.unchecked.push_back({step.info.name, doubt.needs, step.info.phase, doubt.is_from_bad_value});
    }
  }
  state.findings.resize(first_finding);
}

void run_step(Resolution& state, Context& context, const Setup::PlacedStep& placed) {
  const Step& step = *placed.step;
  const std::size_t findings_before = state.findings.size();
  const std::size_t unchecked_before = state.unchecked.size();
  context.begin(*placed.feature, step);
  try {
    step.run(context);
  } catch (const Undecided& doubt) {
    for (const Flag flag : step.sets.flags()) {
      state.values[flag.index] = Value::unknown(doubt.needs);
      if (doubt.is_from_bad_value) {
        state.spoilt_by_bad_value.push_back(flag);
      }
    }
    if (step.type == Step::Type::rule && state.findings.size() == findings_before) {
      state.unchecked.push_back({step.info.name, doubt.needs, step.info.phase, doubt.is_from_bad_value});
    }
  }
  keep_if_part_runs(state, context, step, findings_before, unchecked_before);
  settle_findings(state, findings_before, *placed.release);
}

}  // namespace

const Value& Resolution::parsed(Flag flag) const {
  const Edit* edit = edit_of(*this, flag);
  if (edit == nullptr) {
    return job->arguments.values[flag.index];
  }
  return edit->value.is_none() ? job->setup->flags().defaults()[flag.index] : edit->value;
}

bool Resolution::is_given(Flag flag) const {
  const Edit* edit = edit_of(*this, flag);
  return edit != nullptr ? !edit->value.is_none() : job->arguments.is_given[flag.index];
}

const std::vector<Flag>& Resolution::reads_that_installed(FeatureId feature) const {
  return install_causes.at(static_cast<std::size_t>(std::ranges::find(installed, feature) - installed.begin()));
}

Resolution resolve(const Job& job, std::span<const Edit> edits, const StepObserver& observe) {
  Resolution state{.job = &job, .edits = {edits.begin(), edits.end()}, .values = job.arguments.values};
  for (const Edit& edit : edits) {
    state.values[edit.flag.index] = state.parsed(edit.flag);
  }
  state.patches.reserve(k_usual_patches);
  Context context(state);
  Moment reached = Moment::parse;
  for (const Setup::PlacedStep& placed : job.setup->steps()) {
    const Step& step = *placed.step;
    if (reached < Moment::patch && step.moment >= Moment::patch) {
      if (!state.values[flag::yaml_cfg.index].is_none()) {
        // Megatron drops the command line for that file, which leaves nothing to check.
        std::ranges::fill(state.values, Value::unknown("the file of --yaml-cfg"));
        break;
      }
      decide_installed_features(state);
    }
    if (edits.empty() && reached <= Moment::validate && step.moment > Moment::validate) {
      state.validated = state.values;
    }
    reached = step.moment;
    const bool is_patch = step.type == Step::Type::patches || step.type == Step::Type::early_patches;
    if (is_patch ? std::ranges::count(state.installed, placed.feature->id) > 0
                 : reached != Moment::train || job.entry.program.trains()) {
      run_step(state, context, placed);
      if (observe) {
        observe(step, context.reads());
      }
    }
  }
  if (edits.empty() && state.validated.empty()) {
    state.validated = state.values;
  }
  return state;
}

}  // namespace trainplan
