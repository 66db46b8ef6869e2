#pragma once

#include "engine/reader.hpp"
#include "flags/handles.hpp"

namespace trainplan::features {

/// MindSpeed-LLM hides the layers per virtual stage from Megatron when there are two stages, and deals with them
/// itself.
inline bool is_chunk_size_hidden(Reader& c) {
  return c.is_stack(k_llm) && c.has(flag::num_layers_per_virtual_pipeline_stage) &&
         c[flag::pipeline_model_parallel_size] == 2;
}

}  // namespace trainplan::features
