#include "input/shell/command.hpp"

#include <algorithm>

#include "input/shell/library.hpp"

namespace trainplan::shell {
namespace {

void append_quoted(Text& code, const Text& word) {
  // The quotes take the word's place, so that the span of the whole is the word's own.
  code.append("'", word.place(0, 1));
  for (std::size_t begin = 0, end = 0; begin < word.size(); begin = end + 1) {
    end = std::min(word.bytes().find('\'', begin), word.size());
    code.append(word, begin, end);
    code.append(end < word.size() ? "'\\''" : "", word.place(end, end + 1));
  }
  code.append("' ", word.place(word.size(), word.size()));
}

}  // namespace

Outcome read_command(const SourceFile& file, const GivenCommand& command, const ReadOptions& options,
                     Sources& sources) {
  Text code;
  for (const auto& [name, value] : command.env) {
    if (is_variable_name(name)) {
      code.append("export " + name + "=", value.place());
      append_quoted(code, value);
      code.append("\n");
    }
  }
  if (!command.folder.empty()) {
    code.append("cd ", command.folder.place());
    append_quoted(code, command.folder);
    code.append("\n");
  }
  bool has_program = false;
  for (const Text& word : command.words) {
    const std::size_t equals = word.bytes().find('=');
    has_program |= equals == std::string_view::npos || !is_variable_name(word.bytes().substr(0, equals));
    const std::size_t name_size = has_program ? 0 : equals + 1;
    code.append(word, 0, name_size);
    append_quoted(code, word.slice(name_size));
  }
  return read_code({file, std::move(code), command.elsewhere}, options, sources);
}

}  // namespace trainplan::shell
