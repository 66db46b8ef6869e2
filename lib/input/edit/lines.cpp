#include "input/edit/lines.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace trainplan::edit {
namespace {

constexpr std::string_view k_line_blanks = " \t";

std::size_t count_leading_blanks(std::string_view text) {
  return std::min(text.find_first_not_of(k_line_blanks), text.size());
}

/// The length of the line break that starts at an offset, or 0 if the file ends there.
std::size_t break_size_at(std::string_view text, std::size_t at) {
  return text.substr(at).starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size() - at, 1);
}

}  // namespace

Location between(const Location& in_file, std::size_t begin, std::size_t end) {
  return in_file.file->span(begin, end - begin);
}

Surroundings::Surroundings(Location place) : piece(place) {
  const std::string_view text = piece.file->text;
  before = between(piece, text.substr(0, piece.offset).find_last_of("\r\n") + 1, piece.offset);
  after = between(piece, piece.end(), std::min(text.find_first_of("\r\n", piece.end()), text.size()));
}

bool Surroundings::starts_line() const {
  return indent().size() == before.length;
}

std::string_view Surroundings::rest() const {
  return trim(after.text());
}

std::string_view Surroundings::indent() const {
  return before.text().substr(0, count_leading_blanks(before.text()));
}

std::string_view Surroundings::line_break() const {
  const std::string_view text = piece.file->text;
  const std::size_t at = after.end() < text.size() ? after.end() : text.find_first_of("\r\n");
  return at == std::string_view::npos ? "\n" : text.substr(at, break_size_at(text, at));
}

Location Surroundings::with_blanks_before() const {
  return between(piece, before.offset + (before.text().find_last_not_of(k_line_blanks) + 1), piece.end());
}

Location Surroundings::with_blanks_after() const {
  return between(piece, piece.offset, piece.end() + count_leading_blanks(after.text()));
}

Location Surroundings::whole_lines() const {
  const std::string_view text = piece.file->text;
  if (after.end() < text.size() || before.offset == 0) {
    return between(piece, before.offset, after.end() + break_size_at(text, after.end()));
  }
  // A file that ends without a line break still does afterwards.
  return between(piece, before.offset - (text.substr(0, before.offset).ends_with("\r\n") ? 2 : 1), after.end());
}

}  // namespace trainplan::edit
