#include "base/pasted_text.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <cstdint>

#include "base/ascii.hpp"
#include "base/unicode.hpp"

namespace trainplan {
namespace {

struct Lookalike {
  char32_t first;
  char32_t last;
  std::string_view name;
  std::string_view meant;
};

constexpr Lookalike k_lookalikes[] = {
  {U'\r', U'\r', "a carriage return", ""},           {0x00A0, 0x00A0, "a no-break space", " "},
  {0x00D7, 0x00D7, "a multiplication sign", "*"},    {0x2000, 0x200A, "a typographic space", " "},
  {0x200B, 0x200D, "a zero-width character", ""},    {0x2010, 0x2015, "a typographic dash", "-"},
  {0x2018, 0x2019, "a typographic quote", "'"},      {0x201C, 0x201D, "a typographic quote", "\""},
  {0x202F, 0x202F, "a no-break space", " "},         {0x2212, 0x2212, "a typographic minus sign", "-"},
  {0x3000, 0x3000, "a full-width space", " "},       {0x3001, 0x3001, "an ideographic comma", ","},
  {0x3002, 0x3002, "an ideographic full stop", "."}, {0xFEFF, 0xFEFF, "a byte order mark", ""},
  {0xFF0C, 0xFF0C, "a full-width comma", ","},       {0xFF1A, 0xFF1A, "a full-width colon", ":"},
  {0xFF01, 0xFF5E, "a full-width character", {}},
};
constexpr char32_t k_full_width_offset = 0xFEE0;

const Lookalike* lookalike_of(char32_t character) {
  for (const Lookalike& lookalike : k_lookalikes) {
    if (lookalike.first <= character && character <= lookalike.last) {
      return &lookalike;
    }
  }
  return nullptr;
}

}  // namespace

std::optional<PastedCharacter> find_pasted_character(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; })) {
    return std::nullopt;
  }
  PastedCharacter found;
  while (!text.empty()) {
    const char32_t character = pop_character(text);
    const Lookalike* lookalike = lookalike_of(character);
    if (lookalike == nullptr) {
      append_utf8(found.retyped, character);
      continue;
    }
    if (found.description.empty()) {
      found.description = fmt::format("{} (U+{:04X})", lookalike->name, static_cast<std::uint32_t>(character));
    }
    if (lookalike->meant.data() == nullptr) {
      append_utf8(found.retyped, character - k_full_width_offset);
    } else {
      // Editors turn the two hyphens that start a flag into one long dash.
      const bool starts_flag = lookalike->meant == "-" && found.retyped.empty() && !text.empty() &&
                               is_lower(text.front());
      found.retyped += starts_flag ? "--" : lookalike->meant;
    }
  }
  return found.description.empty() ? std::nullopt : std::optional(std::move(found));
}

}  // namespace trainplan
