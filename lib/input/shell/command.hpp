#pragma once

#include <span>
#include <string>
#include <utility>

#include "input/shell/script.hpp"
#include "input/shell/traced_text.hpp"

namespace trainplan::shell {

/// A command that is given as words and not as shell text: in a manifest, or after `--`.
struct GivenCommand {
  /// The program and its arguments. Words of the form NAME=VALUE may stand in front of it. A part that only a run
  /// would show is an Unknown, which must live until read_command returns.
  std::span<const Text> words;
  std::span<const std::pair<std::string, Text>> env;
  /// What sets further variables that cannot be read, if anything does.
  Location unread_variables;
  /// The paths and texts of files that only this command sees.
  std::span<const std::pair<std::string, Text>> files;
  /// The folder that it starts in, if that is stated.
  Text folder;
  /// Set if it does not run where the user stands: "in a container".
  std::string_view elsewhere;
};

/// The launches that the command starts, as read_script gives them. Scripts that it names are looked for from `file`.
Outcome read_command(const SourceFile& file, const GivenCommand& command, const ReadOptions& options, Sources& sources);

}  // namespace trainplan::shell
