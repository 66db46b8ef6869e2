#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/files.hpp"

/// The files that hold the words of Megatron's data flags. Each reader throws Error for a file that cannot be read or
/// passes a limit.
namespace trainplan::stored {

struct BlendFile {
  /// For training, validation and test. A file of one blend fills only the first.
  std::array<std::vector<std::string>, 3> words;
  /// Why Megatron cannot use the file. There are no words then.
  std::string fault;
};

/// For --data-args-path: words between blanks.
BlendFile read_blend_file(const Files& files, const std::string& file);
/// For --per-split-data-args-path: a JSON object with a text or a list for each split.
BlendFile read_split_blends_file(const Files& files, const std::string& file);

}  // namespace trainplan::stored
