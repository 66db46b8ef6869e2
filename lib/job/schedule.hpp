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
  std::int64_t group = kind == Kind::interleaved ? stages : 1;
  /// Interleaved only: forward passes that a stage runs ahead of the usual warm-up.
  std::int64_t extra_warmup = 0;

  /// The schedule refuses a step with fewer microbatches than this.
  std::int64_t fewest_microbatches() const;
  /// Whether the microbatches that are left over after the whole groups are too few to fill the pipeline.
  bool has_short_last_group() const;
  bool can_run() const { return microbatches >= fewest_microbatches() && !has_short_last_group(); }

  /// The most forward passes, each of one microbatch through one chunk, that wait on a rank for their backward passes.
  std::int64_t most_in_flight(std::int64_t pp_rank) const;
  /// The same with no more microbatches than it takes to show the warm-up, the steady state and the cool-down.
  /// It has the same passes in flight at its fullest.
  Schedule shortened() const;

  /// Where a chunk comes in the model, from 0 to stages * chunks - 1.
  std::int64_t position_of(std::int64_t pp_rank, std::int64_t chunk) const;
  /// The rank that has the model's last chunk.
  std::int64_t rank_with_loss() const { return kind == Kind::dualpipev ? 0 : stages - 1; }
};

Schedule::Kind schedule_kind(Reader& c);
/// Whether the pipeline is interleaved, and no feature brings an interleaved schedule of its own.
bool runs_megatron_interleaving(Reader& c);
/// The size of the groups that an interleaved schedule trains with.
Int microbatch_group_size(Reader& c);

/// For a step with the whole global batch, which a ramp-up reaches last. Throws Undecided if a value that it needs is
/// unknown.
Schedule schedule_of(Reader& c);

struct Pass {
  bool is_forward = true;
  std::int32_t microbatch = 0;
  std::int32_t chunk = 0;

  bool operator==(const Pass&) const = default;
};

/// Every pass of one pipeline rank, in order. Throws Undecided if the schedule has millions: shorten it first.
std::vector<Pass> passes_of(const Schedule& schedule, std::int64_t pp_rank);

}  // namespace trainplan
