#pragma once

#include <optional>
#include <string>

#include "base/word.hpp"
#include "flags/stack.hpp"

namespace trainplan {

/// What the name of the entry script tells.
struct Entry {
  std::string path = "pretrain_gpt.py";
  std::string name = "pretrain_gpt.py";
  bool is_given = false;
  bool trains = true;
  /// It may add flags of its own to the parser, so that an unknown flag proves nothing.
  bool may_add_flags = false;
  /// The stacks that it can belong to.
  StackSet stacks = k_all_stacks;
};

Entry entry_from(const std::optional<Word>& word);

}  // namespace trainplan
