#pragma once

#include <cstdint>
#include <vector>

#include "engine/reader.hpp"

namespace trainplan {

/// The order of work in one training step.
struct Schedule {
  enum class Kind : std::uint8_t { one_f_one_b, interleaved, dualpipev };

  Kind kind = Kind::one_f_one_b;
  std::int64_t stages = 1;
  std::int64_t chunks = 1;
  std::int64_t microbatches = 1;
  /// Interleaved only: the microbatches that go through one chunk before the next chunk's turn.
  std::int64_t group = 1;
  /// Interleaved only: forward passes that a stage runs ahead of the usual warm-up.
  std::int64_t extra_warmup = 0;

  /// The same with no more microbatches than it takes to show the warm-up, the steady state and the cool-down.
  /// It has the same passes in flight at its fullest.
  Schedule shortened() const;
  /// Where a chunk comes in the model, from 0 to stages * chunks - 1.
  std::int64_t position_of(std::int64_t pp_rank, std::int64_t chunk) const;
};

/// Throws Undecided if a value that it needs is unknown.
Schedule schedule_of(Reader& c);

struct Pass {
  bool is_forward = true;
  std::int32_t microbatch = 0;
  std::int32_t chunk = 0;

  bool operator==(const Pass&) const = default;
};

/// Every pass of one pipeline rank, in order. Throws Undecided if the schedule has millions: shorten it first.
std::vector<Pass> passes_of(const Schedule& schedule, std::int64_t pp_rank);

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
