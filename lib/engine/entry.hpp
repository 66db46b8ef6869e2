#pragma once

#include <optional>
#include <string>

#include "base/word.hpp"
#include "flags/programs.hpp"

namespace trainplan {

/// The script that a job runs.
struct Entry {
  std::string path;
  std::string name;
  bool is_given = false;
  Program program;
  /// It may add flags of its own to the parser, so that an unknown flag proves nothing.
  bool may_add_flags = false;
};

/// On a stack that ships no script of this name, the script is the user's own.
Entry entry_from(const std::optional<Word>& word, StackSet stacks = k_all_stacks);

}  // namespace trainplan
