#pragma once

#include <string_view>

namespace trainplan {

enum class Form { empty, script, document, flag_file, other };

/// Tells what decoded text is from its file's ending, where that says, and from its first line that is no comment.
Form form_of(std::string_view path, std::string_view text);

/// `train_llama3.1_8b` has none: an ending is a letter, and then only letters and digits.
bool has_ending(std::string_view path);
bool has_script_ending(std::string_view path);
/// That of a script, a config or a flag file.
bool has_input_ending(std::string_view path);
/// Whether the text starts with a `#!` line for bash or a shell like it.
bool has_shell_shebang(std::string_view text);

}  // namespace trainplan
