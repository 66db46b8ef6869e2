#pragma once

#include <string_view>

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan {

inline constexpr std::string_view k_engine_row_linear =
  "megatron.core.extensions.transformer_engine.TERowParallelLinear";

/// Whether the model's layers ask for Transformer Engine's linears, and get the class of this name. Empty for none.
inline bool builds_engine_linears_from(Reader& c, std::string_view replacement) {
  return architecture::uses_transformer_engine(c) && !c.on(flag::use_legacy_models) &&
         architecture::layer_spec(c) == architecture::Spec::stock &&
         c.replacement_of(k_engine_row_linear) == replacement;
}

/// For a feature that replaces Megatron's row-parallel linear. MindSpeed hands the original class to the Transformer
/// Engine layers, and its constructor then finds the replacement under its own name.
inline void require_local_linears(Context& c, Flag subject) {
  if (builds_engine_linears_from(c, "RowParallelLinear")) {
    c.require_one_of(subject, flag::transformer_impl, {"local"});
  }
}

}  // namespace trainplan
