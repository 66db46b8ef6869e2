#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/context.hpp"

/// The batch sizes that `--rampup-batch-size` leads a run through.
namespace trainplan::features::rampup {

struct Rampup {
  Int start;
  Int increment;
  Int samples;
};

/// Empty unless the flag holds three positive integers.
std::optional<Rampup> parse_rampup(Reader& c);
/// Throws Undecided for a flag that is malformed.
Rampup rampup_of(Reader& c);

/// The samples of one microbatch on every data-parallel rank.
Int pass_size(Reader& c);
/// The microbatches of a step with the whole global batch. `flag::num_microbatches` has those of the first step.
Int final_microbatches(Reader& c);
/// Whether the microbatch calculator accepts a batch of this size.
bool fills_passes(Reader& c, Int batch);

struct BatchChange {
  Int consumed_samples;
  Int batch;
};

/// The sizes that the run really takes, in order: a short ramp-up skips some, and a short run never sees the last ones.
/// The list ends with the first size that stops the job.
std::vector<BatchChange> batch_changes(Reader& c);

/// The global batch sizes that training steps are run with, rising. Without a ramp-up there is one.
std::vector<Int> training_batches(Reader& c);

/// Reports that the schedule cannot run a global batch of this size, and how to make each a multiple of `step`.
Finding& report_batch(Context& c, Int batch, Int step, std::string_view need);

}  // namespace trainplan::features::rampup
