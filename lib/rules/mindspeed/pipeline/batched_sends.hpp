#pragma once

#include "engine/reader.hpp"
#include "flags/handles.hpp"

namespace trainplan {

/// Whether the pipeline stages exchange tensors in batched, blocking calls. Two features switch those off.
inline bool batches_sends(Reader& c) {
  return c[flag::pipeline_model_parallel_size] > 1 && !c.on(flag::overlap_p2p_comm) &&
         !c.is_installed(feature::optimize_p2p_comm) && !c.is_installed(feature::variable_seq_lengths);
}

}  // namespace trainplan
