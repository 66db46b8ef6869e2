#pragma once

#include "engine/reader.hpp"
#include "job/architecture.hpp"
#include "job/traits.hpp"

namespace trainplan::features {

/// Whether the layers get the attention that MindSpeed wrote for Transformer Engine. Before 26.0 there is none, and
/// they share the attention of the local layers.
inline bool uses_engine_attention(Reader& c) {
  return c.is_since(release::mindspeed(26, 0)) && architecture::uses_transformer_engine(c);
}

/// Whether the layers are Transformer Engine's own kind, which keep a norm inside the linear layer that follows it.
inline bool joins_norms_to_linears(Reader& c) {
  const architecture::Spec spec = architecture::layer_spec(c);
  return architecture::uses_transformer_engine(c) &&
         (spec == architecture::Spec::stock ||
          (spec == architecture::Spec::qwen3 && traits(c).family_specs_use_engine));
}

/// Whether the scores are computed by Megatron's own matmuls and softmax, with no fused kernel.
inline bool uses_unfused_attention(Reader& c) {
  return !uses_engine_attention(c) && !c.is_installed(feature::fusion_attention) &&
         !c.is_installed(feature::fusion_attention_v2) && !c.is_installed(feature::context_parallel) &&
         !c.is_installed(feature::alibi);
}

}  // namespace trainplan::features
