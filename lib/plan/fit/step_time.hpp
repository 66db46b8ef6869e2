#pragma once

#include "plan/fit/pass_time.hpp"
#include "plan/memory/estimate.hpp"

namespace trainplan::fit {

/// One stage's share of the model, and how long its passes take for one microbatch.
struct StageLoad {
  double dense_parameters = 0;
  double expert_parameters = 0;
  memory::TrainingState state;
  double forward_seconds = 0;
  double backward_seconds = 0;
};

/// What a stage does once in a step: it sums its gradients with its replicas, and updates its weights.
Seconds update_time(const Machine& machine, const Overlaps& overlaps, const memory::Workload& work,
                    const Schedule& schedule, const StageLoad& load);

/// An estimate of one step, as its busiest stage spends it. Throws Undecided if the schedule cannot run.
Seconds step_time(const Machine& machine, const Overlaps& overlaps, const model::Model& model,
                  const memory::Estimate& estimate);

}  // namespace trainplan::fit
