#include "flags/stack.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

constexpr Stack k_stacks[] = {
  {"megatron", "0.12.1", "Megatron-LM", k_megatron_0_12_1},
  {"mindspeed", "26.0.0", "MindSpeed", k_mindspeed_26_0_0},
  {"mindspeed-llm", "26.0.0", "MindSpeed-LLM", k_llm_26_0_0},
};

}  // namespace

std::span<const Stack> all_stacks() {
  return k_stacks;
}

std::string names_of(StackSet stacks, std::string_view Stack::* label) {
  std::vector<std::string> names;
  for (const Stack& stack : all_stacks()) {
    const bool is_whole = std::ranges::all_of(
      all_stacks(), [&](const Stack& other) { return other.name != stack.name || other.is(stacks); });
    if (stack.is(is_whole ? k_default_releases : stacks)) {
      names.push_back(is_whole ? std::string(stack.*label) : fmt::format("{} {}", stack.*label, stack.version));
    }
  }
  return join_prose(names, "and");
}

const Stack& stack_named(std::string_view name) {
  std::vector<std::string> known;
  for (const Stack& stack : k_stacks) {
    known.push_back(fmt::format("{}@{}", stack.name, stack.version));
    if ((name == stack.name && stack.is(k_default_releases)) || name == known.back()) {
      return stack;
    }
  }
  throw Error(fmt::format("there is no stack '{}'; choose {}", abridged(name), join_prose(known, "or")));
}

}  // namespace trainplan
