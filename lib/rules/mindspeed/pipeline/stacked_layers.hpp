#pragma once

#include "engine/reader.hpp"
#include "flags/handles.hpp"

namespace trainplan {

/// Whether layers are saved as slices of one tensor, whose first axis has an index for each of --num-layers.
inline bool saves_layers_stacked(Reader& c) {
  if (!c.on(flag::use_dist_ckpt) || !c.is(flag::ckpt_format, "torch_dist")) {
    return false;
  }
  const Value& pattern = c.value(flag::moe_layer_freq);
  return pattern.type() == Value::Type::integer && pattern.integer() <= 1 &&
         !c.has(flag::heterogeneous_layers_config_path);
}

}  // namespace trainplan
