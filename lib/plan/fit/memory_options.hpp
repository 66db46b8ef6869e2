#pragma once

#include "plan/fit/pipelines.hpp"

namespace trainplan::fit {

/// A combination of features that trade time for memory.
struct MemoryOption {
  /// What `--recompute-num-layers` does for it.
  enum class Count : std::uint8_t { unused, own, from_zero, from_one };

  /// All but the count.
  Edits edits;
  Count count = Count::unused;
};

/// Recomputation, swapping and compression of activations, with none of them and the job's own among the choices.
std::vector<MemoryOption> activation_options(const BaseJob& base, const JobFlags& job_flags);
/// The same for the optimizer's state, which can also be sharded.
std::vector<MemoryOption> optimizer_options(const JobFlags& job_flags);

/// The counts of recomputed layers that an option can have in a pipeline. Each saves more than the one before.
struct RecomputeRange {
  RecomputeRange(const MemoryOption& option, const Pipeline& pipeline, const JobFlags& job_flags);

  std::int64_t first = 0;
  std::int64_t last = 0;
  /// The count that covers every layer.
  std::int64_t full = 1;
  /// The count is for a whole stage, which allows smaller steps than one for each chunk.
  bool counts_per_stage = false;
};

/// The edits that switch an option on with this many recomputed layers.
Edits edits_with_count(const MemoryOption& option, const RecomputeRange& range, std::int64_t recomputed,
                       const JobFlags& job_flags);

/// Every flag that a memory option may set or remove.
std::vector<Flag> memory_option_flags();

}  // namespace trainplan::fit
