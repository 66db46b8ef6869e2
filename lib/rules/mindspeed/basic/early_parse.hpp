#pragma once

#include "engine/context.hpp"

namespace trainplan::features {

/// Whether the user wrote `--flag=value`. For one of Megatron's flags, the parse that chooses MindSpeed-LLM's patches
/// takes that for a switch with a long name, and so misses the flag.
bool is_joined_to_value(const Context& c, Flag flag);

}  // namespace trainplan::features
