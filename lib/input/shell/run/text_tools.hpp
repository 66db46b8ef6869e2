#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

/// Whether the program only turns its arguments and standard input into text: `seq`, `cut`, `basename` and so on.
bool is_text_tool(std::string_view name);
/// What such a program prints. Nothing if it needs a file or unknown input, or an option that is not followed.
std::optional<std::string> run_text_tool(Shell& shell, std::string_view name, std::span<const std::string> arguments,
                                         const std::optional<std::string>& input);

/// The path from the root, if the working folder that it starts from is known.
std::optional<std::string> resolve_path(Shell& shell, const std::string& path);
std::string recased(std::string text, bool wants_upper);

}  // namespace trainplan::shell
