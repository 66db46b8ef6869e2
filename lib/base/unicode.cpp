#include "base/unicode.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace trainplan {
namespace {

struct CharacterRange {
  char32_t first;
  char32_t last;
};

constexpr auto k_wide = std::to_array<CharacterRange>({{0x1100, 0x115F},
                                                       {0x2705, 0x2705},
                                                       {0x274C, 0x274C},
                                                       {0x2E80, 0x303E},
                                                       {0x3041, 0xA4CF},
                                                       {0xAC00, 0xD7A3},
                                                       {0xF900, 0xFAFF},
                                                       {0xFE30, 0xFE6F},
                                                       {0xFF01, 0xFF60},
                                                       {0xFFE0, 0xFFE6},
                                                       {0x1F300, 0x1F64F},
                                                       {0x1F680, 0x1F6FF},
                                                       {0x1F900, 0x1FAFF},
                                                       {0x20000, 0x3FFFD}});
constexpr auto k_combining = std::to_array<CharacterRange>({{0x300, 0x36F}, {0x20D0, 0x20FF}, {0xFE00, 0xFE0F}});
constexpr auto k_invisible = std::to_array<CharacterRange>({{0, 0x1F},
                                                            {0x7F, 0x9F},
                                                            {0xAD, 0xAD},
                                                            {0x200B, 0x200F},
                                                            {0x2028, 0x202E},
                                                            {0x2060, 0x2069},
                                                            {0xFEFF, 0xFEFF},
                                                            {0xFFFE, 0xFFFF}});

bool is_in(const auto& ranges, char32_t character) {
  return std::ranges::any_of(ranges, [&](CharacterRange r) { return r.first <= character && character <= r.last; });
}

}  // namespace

char32_t pop_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) {
    text.remove_prefix(1);
    return lead;
  }
  const std::size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  constexpr std::array<char32_t, 5> k_smallest{0, 0, 0x80, 0x800, 0x10000};
  bool valid = lead >= 0xC2 && lead <= 0xF4 && text.size() >= size;
  char32_t character = lead & (0x7FU >> size);
  for (std::size_t i = 1; valid && i < size; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    valid = (next & 0xC0U) == 0x80;
    character = character << 6U | (next & 0x3FU);
  }
  valid = valid && character >= k_smallest[size] && character <= 0x10FFFF && (character < 0xD800 || character > 0xDFFF);
  text.remove_prefix(valid ? size : 1);
  return valid ? character : k_replacement_character;
}

void append_utf8(std::string& out, char32_t character) {
  if (character < 0x80) {
    out += static_cast<char>(character);
    return;
  }
  const unsigned tail = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xFF80U >> tail | character >> (6 * tail));
  for (unsigned i = tail; i-- > 0;) {
    out += static_cast<char>(0x80U | (character >> (6 * i) & 0x3FU));
  }
}

std::size_t count_characters(std::string_view text) {
  std::size_t count = 0;
  for (; !text.empty(); ++count) {
    pop_character(text);
  }
  return count;
}

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) {
    return std::string(text);
  }
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const char32_t character = pop_character(text);
    if (character >= ' ' && character < 0x7F) {
      out += static_cast<char>(character);
    } else if (character == '\n' || character == '\r' || character == '\t') {
      out += character == '\n' ? "\\n" : character == '\r' ? "\\r" : "\\t";
    } else if (is_in(k_invisible, character)) {
      out += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(character));
    } else {
      append_utf8(out, character);
    }
  }
  return out;
}

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) {
    const char32_t character = pop_character(text);
    width += character < 0x300 ? 1 : is_in(k_wide, character) ? 2 : is_in(k_combining, character) ? 0 : 1;
  }
  return width;
}

}  // namespace trainplan
