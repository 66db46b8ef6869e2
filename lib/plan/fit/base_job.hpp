#pragma once

#include <optional>
#include <span>
#include <string>

#include "check/check.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/model/model.hpp"
#include "job/schedule.hpp"
#include "plan/fit/job_flags.hpp"
#include "plan/memory/workload.hpp"

namespace trainplan::fit {

/// What every layout of a job has in common: the model, the batch and the cluster.
struct BaseJob {
  std::int64_t world_size = 1;
  /// With a batch-size schedule, its largest batch and the greatest divisor of all its batches.
  std::int64_t global_batch = 1;
  std::int64_t batch_unit = 1;
  /// The job as one device would run it. That says what the model is, even if its own layout is invalid.
  Edits on_one_device;
  memory::Workload work;
  /// The whole model in one chunk, without the noop layers.
  model::Chunk whole;
  /// Its own, rising.
  std::vector<std::int64_t> noop_layers;
  /// Whether the layers compute something else when their numbers or their count change.
  bool depends_on_numbering = false;
  bool spreads_experts_over_tp = false;
  /// Of a hybrid model whose pattern can spell its stages: the flag that holds the pattern, and what it says.
  std::optional<Flag> pattern_flag;
  hybrid::Parts pattern;

  /// The pattern with these numbers of layers in its virtual stages.
  std::string pattern_with(std::span<const Int> layers) const;
  /// Whether the model has the same real layers, in the same order.
  bool is_same_model(const model::Model& model, const Schedule& schedule) const;
};

/// Throws Undecided if a value that it needs is unknown, and Error if the model is not understood.
BaseJob base_job_of(const Checked& checked);

/// The flags that say how the layers are dealt out to the stages, apart from the stages' number and the noop layers.
std::span<const Flag> split_flags();

}  // namespace trainplan::fit
