#pragma once

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

/// Makes every variable unknown, because text that cannot be read may have set it.
void forget_variables(Shell& shell, Location place);
/// Whether `eval` is given code that is unknown and may assign variables, and not just a command with unknown words.
bool may_assign_anything(const Text& code);
/// Whether the command takes its code from a toolkit or a package manager, which sets paths and nothing that a launch
/// is made of.
bool is_toolkit_hook(std::string_view command);
/// The same for a file that is sourced.
bool is_toolkit_setup(std::string_view path);

}  // namespace trainplan::shell
