#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/source.hpp"

namespace trainplan {

/// Puts `text` in the place of `where`, which has length 0 for an insertion.
struct TextEdit {
  Location where;
  std::string text;

  bool operator==(const TextEdit&) const = default;
};

struct Fix {
  /// "set TP=4".
  std::string title;
  /// It has only one reasonable reading, and changes nothing that the user chose.
  bool is_safe = false;
  /// No two overlap, and those of one file come in the order of their places.
  std::vector<TextEdit> edits;
};

/// An edit that needs no source file. Its offsets count bytes of the file as it was saved, and its text is UTF-8.
struct FileEdit {
  std::string file;
  std::size_t start = 0;
  std::size_t end = 0;
  std::string text;
  /// The same place as Location counts it.
  int line = 0;
  int column = 0;
  int end_line = 0;
  int end_column = 0;
};

FileEdit in_saved_file(const TextEdit& edit);

/// Orders the edits as a Fix has them, and joins those that touch. False if two overlap, unless both only remove.
bool put_in_order(std::vector<TextEdit>& edits);

/// The file as it would be saved, in its own encoding, with those of the ordered edits that are for it.
std::string edited_bytes(const SourceFile& file, std::span<const TextEdit> edits);

}  // namespace trainplan
