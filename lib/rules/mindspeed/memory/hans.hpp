#pragma once

#include "engine/context.hpp"

namespace trainplan::features {

/// The compression features call these, and older torch_npu releases lack them.
inline void need_hans_operators(Context& c) {
  c.need_from_machine("torch_npu.npu_hans_encode");
  c.need_from_machine("torch_npu.npu_hans_decode");
  c.need_from_machine("torch_npu.empty_with_swapped_memory");
}

}  // namespace trainplan::features
