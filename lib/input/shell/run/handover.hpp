#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "input/shell/run/wrappers.hpp"
#include "input/shell/traced_text.hpp"

namespace trainplan::shell {

/// What a command hands on to a process of its own. It points into the fields that it was read from.
struct Handover {
  enum class Form {
    words,   ///< `rest` is a command.
    joined,  ///< `rest` is code, once its words are joined.
    code,    ///< `subject` is code, and `rest` its arguments.
    file,    ///< `subject` names a script, and `rest` its arguments.
    input,   ///< Standard input is code, and `rest` its arguments.
  };

  const Wrapper* wrapper = nullptr;
  Form form = Form::words;
  /// The wrapper with its options, and whatever stands in front of it. A shell is not among them.
  std::span<const Field> front;
  Text subject;
  Fields rest;

  bool passes_variables = true;
  /// Each is NAME=VALUE, or the NAME of a variable that is passed on.
  std::vector<Text> variables;
  std::vector<std::string> unset;
  /// An option that may set any variable.
  Location unread_variables;
  /// A shell's options, as `set` takes them.
  Fields shell_options;
  /// The marker that xargs or parallel is told to replace.
  std::string replacement;
};

/// Reads the first wrapper in the command, or the script that the command names. Nothing if it has neither.
std::optional<Handover> read_handover(std::span<const Field> fields);

/// `NAME=VALUE`.
bool is_assignment_word(std::string_view word);
/// Whether the name has the ending of a shell script or a batch job.
bool is_script_name(std::string_view path);

}  // namespace trainplan::shell
