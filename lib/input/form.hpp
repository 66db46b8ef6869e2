#pragma once

#include <string_view>

namespace trainplan {

enum class Form { empty, script, document, flag_file, other };

/// Tells what decoded text is from its file's ending, where that says, and from its first line that is no comment.
Form form_of(std::string_view path, std::string_view text);

bool has_script_ending(std::string_view path);
/// Whether a folder search reads the file.
bool has_input_ending(std::string_view path);

}  // namespace trainplan
