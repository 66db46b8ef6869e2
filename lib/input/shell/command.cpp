#include "input/shell/command.hpp"

#include <algorithm>
#include <optional>

#include "base/text.hpp"
#include "input/shell/library.hpp"
#include "input/shell/run/handover.hpp"

namespace trainplan::shell {
namespace {

void append_quoted(Text& code, const Text& word) {
  // The quotes take the word's place, so that the span of the whole is the word's own. An empty word has none.
  const Location before = code.place(code.size(), code.size());
  code.append("'", word.empty() ? before : word.place(0, 1));
  for (std::size_t begin = 0, end = 0; begin < word.size(); begin = end + 1) {
    end = std::min(word.bytes().find('\'', begin), word.size());
    code.append(word, begin, end);
    code.append(end < word.size() ? "'\\''" : "", word.place(end, end + 1));
  }
  code.append("' ", word.empty() ? before : word.place(word.size(), word.size()));
}

/// Shell text that brings about the command's variables, files and folder.
Text setting_of(const GivenCommand& command) {
  Text code;
  if (command.unread_variables) {
    code.append("source /dev/null/unread\n", command.unread_variables);
  }
  for (const auto& [name, value] : command.env) {
    if (is_variable_name(name)) {
      code.append("export " + name + "=", value.place());
      append_quoted(code, value);
      code.append("\n");
    }
  }
  for (const auto& [path, text] : command.files) {
    code.append("echo ", text.place());
    append_quoted(code, text);
    code.append("> " + shell_quote(path) + "\n", text.place());
  }
  if (!command.folder.empty()) {
    code.append("cd ", command.folder.place());
    append_quoted(code, command.folder);
    code.append("\n");
  }
  return code;
}

void append_words(Text& code, std::span<const Text> words) {
  bool has_program = false;
  for (const Text& word : words) {
    has_program |= !is_assignment_word(word.bytes());
    const std::size_t name_size = has_program ? 0 : word.bytes().find('=') + 1;
    code.append(word, 0, name_size);
    append_quoted(code, word.slice(name_size));
  }
}

/// Makes the text of `bash -c TEXT` the script itself, so that its comments, its unused variables and its pasted
/// characters count as they do in a file. False for any other command.
bool append_as_script(Text& code, std::span<const Text> words) {
  if (words.empty() || !is_one_of(file_name_of(words.front().bytes()), "bash sh")) {
    return false;
  }
  Fields fields;
  for (const Text& word : words) {
    fields.push_back({word});
  }
  const std::optional<Handover> handover = read_handover(fields);
  if (!handover || handover->form != Handover::Form::code) {
    return false;
  }
  const auto append_set = [&](std::string_view start, const Fields& arguments) {
    code.append(start, words.front().place());
    for (const Field& argument : arguments) {
      append_quoted(code, argument.text);
    }
    code.append("\n");
  };
  append_set("set ", handover->shell_options);
  append_set("set -- ", handover->rest);
  code.append(handover->subject);
  return true;
}

}  // namespace

Outcome read_command(const SourceFile& file, const GivenCommand& command, const ReadOptions& options,
                     Sources& sources) {
  Text code = setting_of(command);
  // A shell that runs here stays a wrapper, because a planned script has to start it too.
  if (command.elsewhere.empty() || !append_as_script(code, command.words)) {
    append_words(code, command.words);
  }
  return read_code({file, std::move(code), command.elsewhere}, options, sources);
}

}  // namespace trainplan::shell
