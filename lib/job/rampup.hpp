#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/context.hpp"
#include "job/batch_schedule.hpp"

/// The batch sizes that `--rampup-batch-size` or `--step-batch-size-schedule` leads a run through.
namespace trainplan::features::rampup {

struct Rampup {
  Int start;
  Int increment;
  Int samples;
};

/// Whether `--rampup-batch-size` is given and obeyed. From Megatron-LM 0.18 it is only parsed.
bool ramps_up(Reader& c);
/// Whether `--step-batch-size-schedule` sets the batch. `flag::global_batch_size` then keeps its default.
bool follows_schedule(Reader& c);

/// Empty unless the flag holds three positive integers.
std::optional<Rampup> parse_rampup(Reader& c);
/// Throws Undecided for a flag that is malformed.
Rampup rampup_of(Reader& c);

/// The samples of one microbatch on every data-parallel rank.
Int pass_size(Reader& c);
/// That number with its factors, for a message.
std::string pass_described(Reader& c);
/// The global batch, or the largest that a schedule comes to.
Int final_batch(Reader& c);
/// The microbatches of a step with that batch. `flag::num_microbatches` has those of the first step.
Int final_microbatches(Reader& c);
/// Whether the microbatch calculator accepts a batch of this size.
bool fills_passes(Reader& c, Int batch);

/// The sizes that the run really takes, in order: a short ramp-up skips some, and a short run never sees the last ones.
/// The list ends with the first size that stops the job.
std::vector<BatchChange> batch_changes(Reader& c);

/// The global batch sizes that training steps are run with, in order. Without a ramp-up or a schedule there is one.
std::vector<Int> training_batches(Reader& c);

/// Reports that the schedule cannot run a global batch of this size, and how to make each a multiple of `step`.
Finding& report_batch(Context& c, Int batch, Int step, std::string_view need);

}  // namespace trainplan::features::rampup
