#pragma once

#include <vector>

#include "job/schedule.hpp"

namespace trainplan {

/// How long one microbatch takes in one chunk, in any unit.
struct PassTimes {
  double forward = 1;
  double backward = 2;
};

/// Indexed by pipeline rank, then by chunk.
using ChunkTimes = std::vector<std::vector<PassTimes>>;

struct TimedPass {
  Pass pass;
  double start = 0;
  double end = 0;
};

struct Timeline {
  /// By pipeline rank.
  std::vector<std::vector<TimedPass>> stages;
  double length = 0;
};

/// Starts each pass as soon as its stage is free and its input exists. Without `times`, all chunks take PassTimes().
/// A backward pass counts as one piece, although DualPipeV can put off its weight gradients and so waits a little less.
/// Throws Undecided as passes_of does, and if the stages would wait for each other for ever.
Timeline time_passes(const Schedule& schedule, const ChunkTimes& times = {});

struct StepLength {
  double length = 0;
  /// The share of the step for which the average stage waits.
  double bubble = 0;
};

/// The timeline's totals for any number of microbatches: those beyond the shortened schedule go at the pace of the
/// slowest stage.
StepLength step_length(const Schedule& schedule, const ChunkTimes& times = {});

}  // namespace trainplan
