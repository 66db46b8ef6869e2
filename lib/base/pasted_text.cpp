#include "base/pasted_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"

namespace trainplan {
namespace {

struct LookalikeRange {
  char32_t first;
  char32_t last;
  std::string_view name;
  char meant;
};

/// Each character of this range stands for the ASCII one that is a fixed distance below it.
constexpr char32_t k_first_full_width = 0xFF01;
constexpr char32_t k_full_width_offset = 0xFEE0;

constexpr LookalikeRange k_lookalikes[] = {
  {U'\r', U'\r', "a carriage return", 0},
  {0x00A0, 0x00A0, "a no-break space", ' '},
  {0x00AD, 0x00AD, "a soft hyphen", 0},
  {0x00D7, 0x00D7, "a multiplication sign", '*'},
  {0x2000, 0x200A, "a typographic space", ' '},
  {0x200B, 0x200F, "a zero-width character", 0},
  {0x2010, 0x2015, "a typographic dash", '-'},
  {0x2018, 0x2019, "a typographic quote", '\''},
  {0x201C, 0x201D, "a typographic quote", '"'},
  {0x202A, 0x202E, "a zero-width character", 0},
  {0x202F, 0x202F, "a no-break space", ' '},
  {0x2060, 0x2060, "a zero-width character", 0},
  {0x2212, 0x2212, "a typographic minus sign", '-'},
  {0x3000, 0x3000, "a full-width space", ' '},
  {0x3001, 0x3001, "an ideographic comma", ','},
  {0x3002, 0x3002, "an ideographic full stop", '.'},
  {0x3010, 0x3010, "a full-width bracket", '['},
  {0x3011, 0x3011, "a full-width bracket", ']'},
  {0xFEFF, 0xFEFF, "a byte order mark", 0},
  {0xFF0C, 0xFF0C, "a full-width comma", ','},
  {0xFF1A, 0xFF1A, "a full-width colon", ':'},
  {k_first_full_width, 0xFF5E, "a full-width character", 0},
};

constexpr std::pair<std::uint16_t, char32_t> k_gbk_lookalikes[] = {
  {0xA1A1, 0x3000}, {0xA1A2, 0x3001}, {0xA1A3, 0x3002}, {0xA1AA, 0x2014}, {0xA1AE, 0x2018},
  {0xA1AF, 0x2019}, {0xA1B0, 0x201C}, {0xA1B1, 0x201D}, {0xA1BE, 0x3010}, {0xA1BF, 0x3011},
  {0xA1C1, 0x00D7}, {0xA843, 0x2013}, {0xA844, 0x2015}, {0xA95C, 0x2010},
};

const LookalikeRange* range_of(char32_t character) {
  const auto* found = std::ranges::find_if(
    k_lookalikes, [&](const LookalikeRange& range) { return range.first <= character && character <= range.last; });
  return found != std::end(k_lookalikes) ? found : nullptr;
}

/// Only look-alikes are decoded. Any other pair gives k_replacement_character.
char32_t gbk_character(unsigned char lead, unsigned char trail) {
  // This row is the full-width range, but for a yuan sign in the place of $.
  if (lead == 0xA3 && trail >= 0xA1 && trail <= 0xFD && trail != 0xA4) {
    return k_first_full_width + (trail - 0xA1U);
  }
  const auto* found = std::ranges::find(k_gbk_lookalikes, lead << 8U | trail,
                                        &std::pair<std::uint16_t, char32_t>::first);
  return found != std::end(k_gbk_lookalikes) ? found->second : k_replacement_character;
}

bool is_prose(std::string_view text) {
  return contains(trim(text), " ") && std::ranges::any_of(text, is_letter);
}

PastedCharacter retype(std::string_view text, const std::vector<Lookalike>& lookalikes) {
  PastedCharacter pasted{lookalikes.front().description()};
  std::size_t done = 0;
  for (const Lookalike& lookalike : lookalikes) {
    pasted.retyped += text.substr(done, lookalike.offset - done);
    done = lookalike.offset + lookalike.size;
    // Editors turn the two hyphens that start a flag into one long dash.
    const bool starts_flag = lookalike.meant == '-' && pasted.retyped.empty() && done < text.size() &&
                             is_lower(text[done]);
    pasted.retyped.append(starts_flag ? 2 : lookalike.meant != 0 ? 1 : 0, lookalike.meant);
  }
  pasted.retyped += text.substr(done);
  return pasted;
}

}  // namespace

std::string Lookalike::description() const {
  return fmt::format("{} (U+{:04X}{})", range_of(character)->name, static_cast<std::uint32_t>(character),
                     is_gbk ? ", saved as GBK" : "");
}

std::vector<Lookalike> find_lookalikes(std::string_view text) {
  std::vector<Lookalike> found;
  for (std::string_view rest = is_ascii(text) ? "" : text; !rest.empty();) {
    const std::size_t offset = text.size() - rest.size();
    char32_t character = pop_character(rest);
    const bool is_gbk = character == k_replacement_character && rest.data() == &text[offset] + 1 && !rest.empty() &&
                        static_cast<unsigned char>(rest.front()) >= '@';
    if (is_gbk) {
      character = gbk_character(static_cast<unsigned char>(text[offset]), static_cast<unsigned char>(rest.front()));
      rest.remove_prefix(1);
    }
    if (const LookalikeRange* range = character >= 0x80 || character == '\r' ? range_of(character) : nullptr) {
      const char meant = range->first == k_first_full_width ? static_cast<char>(character - k_full_width_offset)
                                                            : range->meant;
      found.push_back({offset, text.size() - rest.size() - offset, character, meant, is_gbk});
    }
  }
  return found;
}

std::optional<PastedCharacter> find_pasted_character(std::string_view text) {
  const std::vector<Lookalike> lookalikes = find_lookalikes(text);
  return lookalikes.empty() ? std::nullopt : std::optional(retype(text, lookalikes));
}

std::optional<PastedCharacter> find_mistyped_character(std::string_view value) {
  const std::vector<Lookalike> lookalikes = find_lookalikes(value);
  if (lookalikes.empty() || is_prose(value)) {
    return std::nullopt;
  }
  PastedCharacter pasted = retype(value, lookalikes);
  const std::string& retyped = pasted.retyped;
  const bool is_token = retyped.starts_with('<') || contains(retyped, "<|") || contains(retyped, "|>") ||
                        (!trim(retyped).empty() && std::ranges::none_of(retyped, is_name_character) &&
                         is_ascii(retyped));
  if (is_ascii(retyped) && !is_token) {
    return pasted;
  }
  // A wide name has its own punctuation, but no blank at its edge and no quotes around its path.
  for (const Lookalike& edge : {lookalikes.front(), lookalikes.back()}) {
    const bool is_quote = (edge.meant == '"' || edge.meant == '\'') && edge.offset == 0 && contains(value, "/");
    const bool is_blank = (edge.meant == ' ' || edge.meant == 0) &&
                          (edge.offset == 0 || edge.offset + edge.size == value.size());
    if (is_quote || is_blank) {
      pasted.description = edge.description();
      return pasted;
    }
  }
  return std::nullopt;
}

}  // namespace trainplan
