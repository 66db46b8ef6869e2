#pragma once

#include "engine/context.hpp"

namespace trainplan::features {

/// Whether the job interleaves by a number of stages or by a layout. Both leave the size of a virtual stage None.
inline bool lacks_chunk_size(Reader& c) {
  return c.has(flag::virtual_pipeline_model_parallel_size) && !c.has(flag::num_layers_per_virtual_pipeline_stage);
}

/// For a feature that computes with that size.
inline void require_chunk_size(Context& c, Flag subject) {
  constexpr IntFlag k_size = flag::num_layers_per_virtual_pipeline_stage;
  constexpr IntFlag k_count = flag::num_virtual_stages_per_pipeline_rank;
  if (!lacks_chunk_size(c)) {
    return;
  }
  const Flag source = c.has(flag::pipeline_model_parallel_layout) ? Flag(flag::pipeline_model_parallel_layout)
                                                                  : Flag(k_count);
  const Int chunks = c[flag::pipeline_model_parallel_size] * c[flag::virtual_pipeline_model_parallel_size];
  c.report(source, "{} needs interleaving to be given as --num-layers-per-virtual-pipeline-stage", c.spelling(subject))
    .also(subject)
    .fix({{source, Value()}, {k_size, c[flag::num_layers] / chunks}})
    .fix_by_removing(subject);
}

/// For a feature that divides by the layers which a stage has in an even split, whatever the real split is.
inline void require_layer_for_each_stage(Context& c, Flag subject) {
  if (!c.has(flag::virtual_pipeline_model_parallel_size) &&
      c[flag::num_layers] < c[flag::pipeline_model_parallel_size]) {
    c.report(subject, "{} needs as many layers as the {} pipeline stages, and the model has {}", c.spelling(subject),
             c[flag::pipeline_model_parallel_size], c[flag::num_layers])
      .fix_by_removing(subject);
  }
}

}  // namespace trainplan::features
