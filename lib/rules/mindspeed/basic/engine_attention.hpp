#pragma once

#include "engine/reader.hpp"
#include "job/architecture.hpp"

namespace trainplan::features {

/// Whether the layers get the attention that MindSpeed wrote for Transformer Engine. Before 26.0 there is none, and
/// they share the attention of the local layers.
inline bool uses_engine_attention(Reader& c) {
  return c.is_since(release::mindspeed(26, 0)) && architecture::uses_transformer_engine(c);
}

}  // namespace trainplan::features
