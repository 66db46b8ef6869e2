#pragma once

#include <optional>

#include "engine/context.hpp"

namespace trainplan::features {

/// The flag that asks for the low-precision AdamW, which is then built in place of any selected one.
inline std::optional<Flag> flag_quantizing_optimizer(Reader& c) {
  if (c.has(flag::quant_states)) {
    return flag::quant_states;
  }
  if (c.on(flag::quant_grads)) {
    return flag::quant_grads;
  }
  return std::nullopt;
}

/// The flag that takes the job off MindSpeed's default AdamW, whose step the memory-saving optimizers replace.
inline std::optional<Flag> flag_choosing_another_adam(Reader& c) {
  if (c.on(flag::o2_optimizer)) {
    return flag::o2_optimizer;
  }
  if (!c.is(flag::optimizer_selection, "fused_adamw")) {
    return flag::optimizer_selection;
  }
  return flag_quantizing_optimizer(c);
}

inline bool selects_ema(Reader& c) {
  return c.is(flag::optimizer_selection, "fused_ema_adamw");
}

}  // namespace trainplan::features
