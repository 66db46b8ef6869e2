#pragma once

#include <string_view>

#include "engine/int.hpp"
#include "flags/release.hpp"

namespace trainplan::features::tokenizer {

/// The first release whose only tokenizers are those of Megatron Core.
inline constexpr Release k_core_only = release::megatron(0, 17);
inline constexpr std::string_view k_build = "Megatron-LM:megatron/training/tokenizer/tokenizer.py:build_tokenizer";
inline constexpr std::string_view k_core_build = "Megatron-LM:megatron/core/tokenizers/utils/build_tokenizer.py";
inline constexpr Int k_default_tiktoken_size = 131'072;

}  // namespace trainplan::features::tokenizer
