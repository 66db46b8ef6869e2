#pragma once

#include <string>
#include <vector>

#include "engine/reader.hpp"

namespace trainplan {

/// A global batch size, and the number of samples after which the run takes it.
struct BatchChange {
  Int consumed_samples;
  Int batch;
};

/// What `--step-batch-size-schedule` says: pairs such as `1.5B:64`, of a number of tokens and a batch size.
struct BatchSchedule {
  /// By rising threshold. Empty if there is a fault.
  std::vector<BatchChange> stages;
  /// Why Megatron refuses the text.
  std::string fault;
};

BatchSchedule parse_batch_schedule(Reader& c);

/// The stages that the run really takes: it steps over one that is shorter than a batch, and may end before the last.
/// Throws Undecided for a schedule that has a fault.
std::vector<BatchChange> scheduled_batches(Reader& c);

}  // namespace trainplan
