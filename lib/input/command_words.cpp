#include "input/command_words.hpp"

#include "base/ascii.hpp"
#include "base/text.hpp"

namespace trainplan {

std::vector<Word> words_from_command_line(std::span<const std::string> texts, Sources& sources) {
  std::string listing;
  std::vector<Word> words;
  words.reserve(texts.size());
  for (const std::string& text : texts) {
    listing += words.empty() ? "" : text.starts_with("--") ? "\n" : " ";
    const std::string quoted = shell_quote(text);
    words.push_back(
      {.text = text,
       .where = {nullptr, static_cast<std::uint32_t>(listing.size()), static_cast<std::uint32_t>(quoted.size())},
       .has_wide_text = !is_ascii(text)});
    listing += quoted;
  }
  const SourceFile& file = sources.add(std::string(k_command_line_name), std::move(listing), true);
  for (Word& word : words) {
    word.where.file = &file;
  }
  return words;
}

}  // namespace trainplan
