#pragma once

#include "plan/memory/estimate.hpp"
#include "plan/time/pass_time.hpp"
#include "plan/timeline.hpp"

namespace trainplan::timing {

/// One stage's share of the model, and how long its passes take for one microbatch.
struct StageLoad {
  double dense_parameters = 0;
  double expert_parameters = 0;
  memory::TrainingState state;
  double forward_seconds = 0;
  double backward_seconds = 0;
};

/// What a stage does once in a step: it sums its gradients with its replicas, and updates its weights.
Seconds update_time(const Machine& machine, const Execution& execution, const memory::Workload& work,
                    const Schedule& schedule, const StageLoad& load);

struct StepTime {
  /// As the busiest stage spends it.
  Seconds seconds;
  ChunkTimes chunks;
  /// Of the average device.
  double model_flops = 0;
};

/// Throws Undecided if the schedule cannot run.
StepTime step_time(const Machine& machine, const Execution& execution, const model::Model& model,
                   const memory::Estimate& estimate);

}  // namespace trainplan::timing
