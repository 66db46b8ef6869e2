#pragma once

#include "engine/reader.hpp"

namespace trainplan::timing {

/// The transfers that a job runs beside computation.
struct Overlaps {
  bool tensor = false;
  bool experts = false;
  /// It takes effect only with more than one chunk in a stage.
  bool pipeline = false;
  bool gradients = false;
  bool parameters = false;
};

/// What the flags say about a job's speed that has no bearing on its memory, and so is not in its Workload.
struct Execution {
  /// As the flags ask, whether or not this layout has such transfers.
  Overlaps overlaps;
  /// `--use-tp-pp-dp-mapping`: the stages of one replica are neighbours.
  bool has_stages_adjacent = false;

  /// Attention's kernel is not told that the mask is causal.
  bool has_general_mask = false;
  /// The most keys that a query sees, in this share of the layers. 0 if it sees all.
  double window = 0;
  double windowed_share = 0;
  bool is_deterministic = false;
  bool has_fused_rope = false;
  bool has_fused_softmax = false;
  bool has_fused_ring_update = false;
  bool has_fused_delta_rule = false;
  /// Bytes of a gradient in the buffer that it is added to.
  double gradient_bytes = 4;

  bool has_fused_permutation = false;
  /// DeepEP sends a token once to each node, and sorts it on the way.
  bool merges_expert_copies = false;
  /// Every expert gets the same number of rows.
  bool has_even_routing = false;
  /// CUDA graphs replay a layer's kernels without the host.
  bool replays_graphs = false;
};

/// Throws Undecided if a value that it needs is unknown.
Execution execution_of(Reader& c);

}  // namespace trainplan::timing
