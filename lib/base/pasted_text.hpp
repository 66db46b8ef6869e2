#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainplan {

/// A character that looks like ASCII, or like nothing, and is not: word processors and Chinese input methods make them.
struct Lookalike {
  /// Its bytes in the text, which may be UTF-8 or GBK.
  std::size_t offset;
  std::size_t size;
  char32_t character;
  /// 0 if it is invisible.
  char meant;
  bool is_gbk;

  /// "a full-width comma (U+FF0C)".
  std::string description() const;
};

std::vector<Lookalike> find_lookalikes(std::string_view text);

struct PastedCharacter {
  /// Of the first look-alike.
  std::string description;
  /// The whole text, with all of them replaced by what was meant.
  std::string retyped;
};

std::optional<PastedCharacter> find_pasted_character(std::string_view text);
/// The same for a value, but not where wide punctuation is likely meant: in prose, among other wide characters, or in
/// a chat template's token.
std::optional<PastedCharacter> find_mistyped_character(std::string_view value);

}  // namespace trainplan
