#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace trainplan {

/// One bit for each release of each stack.
using StackSet = std::uint32_t;

inline constexpr StackSet k_megatron_0_12_1 = 1U << 0U;
inline constexpr StackSet k_mindspeed_26_0_0 = 1U << 1U;
inline constexpr StackSet k_llm_26_0_0 = 1U << 2U;

/// The releases that a bare name means, and that are inferred. A later release never joins them.
inline constexpr StackSet k_default_releases = k_megatron_0_12_1 | k_mindspeed_26_0_0 | k_llm_26_0_0;

/// Every release of a stack. Flags and rules name these, unless releases differ.
inline constexpr StackSet k_megatron = k_megatron_0_12_1;
inline constexpr StackSet k_mindspeed = k_mindspeed_26_0_0;
inline constexpr StackSet k_llm = k_llm_26_0_0;
inline constexpr StackSet k_ascend = k_mindspeed | k_llm;
inline constexpr StackSet k_all_stacks = k_megatron | k_ascend;

struct Stack {
  std::string_view name;
  std::string_view version;
  std::string_view title;
  StackSet bit;

  constexpr bool is(StackSet stacks) const { return (bit & stacks) != 0; }
};

std::span<const Stack> all_stacks();
/// Each stack's name or title, once, and with versions only where the set lacks some of its releases.
std::string names_of(StackSet stacks, std::string_view Stack::* label = &Stack::name);
/// Takes `NAME` or `NAME@VERSION`. Throws Error, with the names that exist.
const Stack& stack_named(std::string_view name);

}  // namespace trainplan
