#pragma once

#include <vector>

#include "engine/reader.hpp"

namespace trainplan {

/// What MindSpeed's solve_prefetch_policy gives one pipeline rank. It prefetches exactly what it swaps.
struct SwapPolicy {
  static constexpr std::int64_t k_gap = -1;

  /// For each chunk, indices of layers within it, or k_gap.
  std::vector<std::vector<std::int64_t>> swap;
  std::vector<std::vector<std::int64_t>> recompute;
  std::int64_t num_prefetch = 0;
  /// Global.
  std::vector<std::int64_t> noop_layers;
};

/// One chunk's part of that.
struct ChunkSwaps {
  std::vector<std::int64_t> swap;
  std::vector<std::int64_t> recompute;
};

bool uses_swap_attention(Reader& c);
/// Whether the inputs of fully recomputed layers wait on the host. That of a stage's last layer never does.
bool swaps_layer_inputs(Reader& c);
/// Upstream looks for each module's name anywhere in the text of --swap-modules, and never recomputes what it swaps.
bool swaps_mlp(Reader& c);
/// Like upstream it assumes stages of equal size, whatever the real placement is.
SwapPolicy solve_swap_policy(Reader& c, Int pp_rank);
/// Empty for a chunk that the policy does not reach.
ChunkSwaps solve_chunk_swaps(Reader& c, Int pp_rank, Int chunk);

}  // namespace trainplan
