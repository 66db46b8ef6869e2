#include "input/edit/editor.hpp"

#include "base/text.hpp"
#include "input/edit/key_editor.hpp"
#include "input/edit/word_editor.hpp"

namespace trainplan::edit {

std::string as_typed(const Setting& setting) {
  std::string text(setting.spelling);
  for (const std::string& value : setting.values) {
    text.append(" ").append(shell_quote(value));
  }
  return text;
}

Editors::Editors(const Launch& launch) : m_launch(launch), m_for_words(word_editor()), m_for_keys(key_editor(launch)) {}

const Editor& Editors::of(const Word& flag) const {
  const SourceFile& file = *flag.where.file;
  // The keys of MODEL_ARGS are spelt as flags.
  const bool is_key = m_launch.spelling == Launch::Spelling::keys || file.span(flag.where.end(), 1).text() == ":";
  return is_key && !file.is_command_line ? *m_for_keys : *m_for_words;
}

}  // namespace trainplan::edit
