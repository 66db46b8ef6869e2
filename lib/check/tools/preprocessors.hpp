#pragma once

#include <cstdint>

#include "check/tools/tool_rule.hpp"

/// What the stacks' preprocessors have in common.
namespace trainplan::preprocessor {

/// What a handler writes.
enum class Data : std::uint8_t {
  /// PREFIX_KEY_document for each key.
  text,
  /// PREFIX_packed_input_ids_document and the like, whether or not samples are packed.
  instructions,
  /// The same for a chosen and a rejected answer.
  pairs,
  /// The same without labels, for reinforcement learning.
  prompts,
};

/// Throws Undecided for a run that only merges datasets, and for a handler that may be a fork's.
Data data_of(const ToolReader& c);

}  // namespace trainplan::preprocessor
