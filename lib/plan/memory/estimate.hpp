#pragma once

#include <vector>

#include "job/schedule.hpp"
#include "plan/device/device.hpp"
#include "plan/memory/savings.hpp"
#include "plan/memory/stage_memory.hpp"
#include "plan/memory/training_state.hpp"

namespace trainplan::memory {

struct StageEstimate {
  StageMemory memory;
  TrainingState state;
  /// By chunk, as Savings::uses_in gives them.
  std::vector<std::vector<LayerUse>> layers;
};

struct Estimate {
  Workload work;
  Schedule schedule;
  /// By pipeline rank.
  std::vector<StageEstimate> stages;

  /// The stage with the highest peak.
  std::size_t fullest() const;
};

/// The model must be understood, and the job must train. Throws Undecided if a value that it needs is unknown.
Estimate estimate_memory(Reader& c, const model::Model& model, const std::vector<Stage>& stages, const Device& device);

}  // namespace trainplan::memory
