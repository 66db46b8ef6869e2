#include "plan/fit/figures.hpp"

#include <algorithm>

#include "flags/handles.hpp"

namespace trainplan::fit {

Figures figures_of(Reader& c, const memory::Assessment& assessment, const Device& device) {
  const memory::Estimate& estimate = *assessment.estimate;
  Figures figures{.split = estimate.work.split,
                  .stated_ep = c[flag::expert_model_parallel_size].value(),
                  .micro_batch = c[flag::micro_batch_size].value(),
                  .schedule = estimate.schedule,
                  .fullest_stage = estimate.fullest(),
                  .memory = estimate.stages[estimate.fullest()].memory,
                  .budget = budget_for(c, device)};
  for (const memory::StageEstimate& stage : estimate.stages) {
    figures.pinned_host_bytes = std::max(figures.pinned_host_bytes, stage.memory.pinned_host_bytes);
  }
  figures.step = timing::step_of(c, device, assessment.model, estimate);
  return figures;
}

}  // namespace trainplan::fit
