#include "engine/resolution.hpp"

#include <algorithm>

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
        state.installed.push_back(feature->name);
        state.install_causes.push_back(reader.reads());
      }
    } catch (const Undecided& doubt) {
      state.undecided_features.push_back({feature->name, doubt.needs, Phase::patch, doubt.is_from_bad_value});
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

void settle_findings(Resolution& state, std::size_t first) {
  const Job& job = *state.job;
  const bool has_unseen_words = job.arguments.unseen || job.launch->has_lost_flags;
  for (std::size_t index = first; index < state.findings.size();) {
    const Finding& finding = state.findings[index];
    const bool is_doubtful = has_unseen_words && may_be_given_unseen(state, finding);
    const std::string needs = is_doubtful ? job.arguments.unseen.value_or("") : "";
    for (const Flag flag : finding.invalid_flags) {
      state.values[flag.index] = Value::unknown(needs);
    }
    if (is_doubtful) {
      state.unchecked.push_back({finding.step->info.name, needs, finding.step->info.phase});
      state.findings.erase(state.findings.begin() + static_cast<std::ptrdiff_t>(index));
    } else {
      ++index;
    }
  }
}

void run_step(Resolution& state, Context& context, const Setup::PlacedStep& placed) {
  const Step& step = *placed.step;
  const std::size_t findings_before = state.findings.size();
  context.begin(*placed.feature, step);
  try {
    step.run(context);
    if (context.has_only_read_values()) {
      placed.guard.learn(context.reads(), state.values, state.job->setup->flags().defaults());
    }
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
  if (state.findings.size() > findings_before) {
    settle_findings(state, findings_before);
  }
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

const std::vector<Flag>& Resolution::reads_that_installed(std::string_view feature) const {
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
  for (const Setup::PlacedStep& step : job.setup->steps()) {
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
    if (!observe && step.guard.allows_skipping(state.values, job.setup->flags().defaults())) {
      continue;
    }
    const bool is_patch = step.step->type == Step::Type::patches || step.step->type == Step::Type::early_patches;
    if (is_patch ? std::ranges::count(state.installed, step.feature->name) > 0
                 : reached != Moment::train || job.entry.program.trains()) {
      run_step(state, context, step);
      if (observe) {
        observe(*step.step, context.reads());
      }
    }
  }
  if (edits.empty() && state.validated.empty()) {
    state.validated = state.values;
  }
  return state;
}

}  // namespace trainplan
