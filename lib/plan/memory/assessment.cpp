#include "plan/memory/assessment.hpp"

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "plan/memory/budget.hpp"
#include "plan/memory/not_modelled.hpp"

namespace trainplan::memory {
namespace {

std::string size_text(std::int64_t bytes) {
  return format_bytes(static_cast<double>(bytes));
}

std::string describe_parts(const MemoryBreakdown& parts) {
  return fmt::format(
    "at the peak it holds {} of weights, {} of gradients, {} of optimizer state, {} of activations "
    "and {} of scratch",
    size_text(parts.weights), size_text(parts.gradients), size_text(parts.optimizer), size_text(parts.activations),
    size_text(parts.scratch));
}

Diagnostic overflow_finding(const Checked& checked, const Estimate& estimate, const DeviceBudget& budget) {
  const StageMemory& stage = estimate.stages[estimate.fullest()].memory;
  const std::string who = estimate.stages.size() == 1 ? "each device" : fmt::format("stage {}", estimate.fullest());
  const std::int64_t headroom = budget.headroom_bytes(stage);
  const std::int64_t usable = std::max<std::int64_t>(0, budget.usable_bytes());
  Diagnostic finding(
    launch_rules::k_stage_may_not_fit, checked.job->launch->where,
    headroom < 0
      ? fmt::format("{} needs an estimated {}, which is {} more than the {} that it can use", who,
                    size_text(stage.peak_bytes), size_text(stage.peak_bytes - usable), size_text(usable))
      : fmt::format("{} needs an estimated {} of the {} that it can use, which leaves less than the margin of {:.3g}%",
                    who, size_text(stage.peak_bytes), size_text(usable), 100 * budget.margin));
  finding.notes.push_back(describe_parts(stage.breakdown));
  finding.notes.push_back(fmt::format("of the device's {}, {} go to communication buffers and {} to the runtime",
                                      size_text(budget.device.memory_bytes), size_text(budget.communication_bytes),
                                      size_text(budget.runtime_bytes)));
  const auto others = std::ranges::count_if(
    estimate.stages, [&](const StageEstimate& other) { return budget.fit_of(other.memory) != Fit::fits; });
  if (others > 1) {
    finding.notes.push_back(fmt::format("{} of the {} stages may not fit", others, estimate.stages.size()));
  }
  if (headroom < 0 && stage.first_step_peak_bytes <= usable) {
    finding.notes.push_back(
      fmt::format("the first step needs only {}, so the job may start and then fail in its second step",
                  size_text(stage.first_step_peak_bytes)));
  }
  finding.help = "`trainplan fit`, with the same options, searches for layouts that fit";
  return finding;
}

}  // namespace

Assessment assess(Reader& c, const Device& device) {
  Assessment found;
  if (!c.trains()) {
    found.obstacle = "only training is modelled, and this entry script does not train";
    return found;
  }
  try {
    const Placement placement = place_layers(c);
    found.model = model::describe(c, placement);
    found.obstacle = found.model.obstacle;
    if (found.obstacle.empty()) {
      found.estimate = estimate_memory(c, found.model, plan_stages(c, placement), device);
    }
  } catch (const Undecided& doubt) {
    found.obstacle = doubt.clause();
  }
  return found;
}

void check_memory(Checked& checked, const Device& device) {
  if (checked.has(Severity::error)) {
    return;
  }
  Reader c(checked.resolution);
  Assessment found = assess(c, device);
  std::optional<DeviceBudget> budget;
  try {
    budget = found.estimate ? std::optional(budget_for(c, device)) : std::nullopt;
  } catch (const Undecided& doubt) {
    found.obstacle = doubt.clause();
  }
  if (!found.estimate || !budget) {
    checked.add({launch_rules::k_memory_not_estimated, checked.job->launch->where,
                 "it is not known whether this job fits the device: " + found.obstacle});
    return;
  }
  const std::vector<std::string> left_out = flags_not_modelled(c);
  const std::string caveat = "the " + caveat_for(left_out);
  if (budget->fit_of(found.estimate->stages[found.estimate->fullest()].memory) != Fit::fits) {
    Diagnostic finding = overflow_finding(checked, *found.estimate, *budget);
    if (!left_out.empty()) {
      finding.notes.push_back(caveat);
    }
    checked.add(std::move(finding));
  } else if (!left_out.empty()) {
    Diagnostic finding(launch_rules::k_memory_not_estimated, checked.job->launch->where,
                       "the job appears to fit, but " + caveat);
    finding.severity = Severity::note;
    checked.add(std::move(finding));
  }
}

}  // namespace trainplan::memory
