#pragma once

#include <string>
#include <string_view>

namespace trainplan {

bool is_valid_json(std::string_view text);

/// JSON may write one character as two escapes, as in `\ud83d\ude80`, and YAML may not. This writes the character
/// itself, and pads after its string so that all else stays at its offset. Text that is not JSON is left alone.
std::string with_surrogates_joined(std::string text);

}  // namespace trainplan
