#pragma once

#include "engine/context.hpp"
#include "job/rampup.hpp"

namespace trainplan {

/// The samples of one microbatch on every stage of every replica.
inline Int round_of_samples(Reader& c) {
  return features::rampup::pass_size(c) * c[flag::pipeline_model_parallel_size];
}

/// MindSpeed's interleaved schedules are copies of an older Megatron's, which takes exactly PP microbatches at a time.
/// `subject` is the flag that brings such a schedule.
inline void require_whole_rounds(Context& c, Flag subject) {
  const Int stages = c[flag::pipeline_model_parallel_size];
  // Reading the first step's count leaves a batch that the calculator refuses to that rule.
  if (!c.has(flag::virtual_pipeline_model_parallel_size) || c[flag::num_microbatches] < 1) {
    return;
  }
  for (const Int batch : features::rampup::training_batches(c)) {
    if (batch / features::rampup::pass_size(c) % stages != 0) {
      const std::string need = fmt::format("the schedule of {} needs a multiple of {}", c.spelling(subject), stages);
      features::rampup::report_batch(c, batch, round_of_samples(c), need).also(subject);
      return;
    }
  }
}

}  // namespace trainplan
