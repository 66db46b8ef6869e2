#pragma once

#include <string_view>

namespace trainplan::features {

/// Where most of this folder's rules come from.
inline constexpr std::string_view k_validate_args = "Megatron-LM:megatron/training/arguments.py:validate_args";

}  // namespace trainplan::features
