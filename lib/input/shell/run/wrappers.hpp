#pragma once

#include <optional>
#include <string_view>

#include "input/shell/starter_options.hpp"

namespace trainplan::shell {

/// A program that runs a command which it is given. Each list holds words with blanks between them.
struct Wrapper {
  /// What follows its options and operands.
  enum class Takes {
    words,   ///< A command, word by word.
    joined,  ///< Words that it joins with blanks, for a shell to parse again.
    either,  ///< Several words are a command, and a single one is code.
    script,  ///< The name of a script, and its arguments.
  };
  /// How it rewrites the command each time that it runs it.
  enum class Markers { none, pdsh, xargs, parallel };

  std::string_view names;
  /// If there are any, one of them must follow its name.
  std::string_view actions;
  Takes takes = Takes::words;
  /// Set if its options are read as that starter's, in place of the next three lists.
  std::optional<Starter> starter;
  /// The options that a value follows, besides those named below. If `switches` lists any, all others do.
  std::string_view with_value;
  std::string_view switches;
  std::string_view with_two_values;
  /// The words in front of the command that are no options: a host, an image, a user or a lock file.
  int operands = 0;
  /// Options whose value is shell code, to be run instead of a command.
  std::string_view code_options;
  /// With no command, it runs standard input as a script.
  bool reads_input = false;
  Markers markers = Markers::none;

  /// Whether exported variables reach the command, and the options that turn this round.
  bool passes_variables = true;
  std::string_view passing_options;
  std::string_view clearing_options;
  /// Options whose value is NAME or NAME=VALUE, or a list of those with commas.
  std::string_view variable_options;
  std::string_view list_options;
  std::string_view unset_options;
  /// Options that name a file of variables.
  std::string_view file_options;
  /// NAME=VALUE may stand in front of the command.
  bool takes_assignments = false;

  /// The command runs once, and its output and status are the wrapper's.
  bool is_transparent = false;
  /// Set if the command does not run as this user in this session: "in a container".
  std::string_view elsewhere;

  bool is_shell() const { return takes == Takes::script && is_transparent; }
};

bool is_wrapper(std::string_view program);
/// Null if the program is no wrapper. `action` is the word after its name.
const Wrapper* find_wrapper(std::string_view program, std::string_view action);
/// What starts a script that is named as a command.
const Wrapper& plain_shell();

}  // namespace trainplan::shell
