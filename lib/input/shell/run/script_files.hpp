#pragma once

#include <optional>
#include <span>

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

/// The script at a path: one that the script itself has written, or else a file near it.
Library::Sourced find_script(Shell& shell, const Text& path, Library::Use use);
/// The same file's text, for a command that reads it. Nothing unless it is a script.
std::optional<Text> read_script_file(Shell& shell, const Text& path);

void write_file(Shell& shell, const Text& path, const Text& content, bool is_append);
/// What the script has written there, if anything.
const Text* written_text(const Shell& shell, const Text& path);
/// Notes the scripts that `sed -i`, `cp` or their kin change in a way that is not followed.
void note_changed_files(Shell& shell, std::string_view program, std::span<const Field> arguments);

}  // namespace trainplan::shell
