#pragma once

#include <cstddef>
#include <string_view>

#include "base/source.hpp"

namespace trainplan::edit {

/// What shares its lines with a piece of text.
struct Surroundings {
  explicit Surroundings(Location place);

  bool starts_line() const;
  /// `after` without the blanks at its ends.
  std::string_view rest() const;
  /// The blanks at the start of the first line.
  std::string_view indent() const;
  /// The line break that the file has here, or else at its start.
  std::string_view line_break() const;
  /// The piece with the blanks on one side of it.
  Location with_blanks_before() const;
  Location with_blanks_after() const;
  /// All of its lines, with one line break.
  Location whole_lines() const;

  Location piece;
  /// From the start of its first line, and up to the break of its last.
  Location before;
  Location after;
};

/// From one offset of a place's file to another.
Location between(const Location& in_file, std::size_t begin, std::size_t end);

}  // namespace trainplan::edit
