#include "input/stored/damage.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace trainplan::stored {

std::string shown_path(std::string_view path) {
  constexpr std::size_t k_longest_path = 200;
  return fmt::format("'{}'", abridged(path, k_longest_path));
}

bool is_lfs_pointer(std::string_view bytes) {
  return bytes.starts_with("version https://git-lfs");
}

std::string json_damage(std::string_view bytes) {
  if (is_lfs_pointer(bytes)) {
    return std::string(k_lfs_pointer);
  }
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    return "it is saved as UTF-16";
  }
  const std::string_view text = trim(bytes);
  if (!text.starts_with('{')) {
    return "it holds no JSON object";
  }
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const char character = text[index];
    if (character == '\\') {
      ++index;
    } else if (character == '"') {
      is_in_string = !is_in_string;
    } else if (!is_in_string) {
      depth += character == '{' ? 1 : character == '}' ? -1 : 0;
    }
  }
  if (is_in_string || depth > 0) {
    return "its JSON ends too early";
  }
  constexpr std::string_view k_only_python[] = {"NaN", "Infinity", "\\ud", "\\uD"};
  return std::ranges::any_of(k_only_python, [&](std::string_view word) { return contains(text, word); })
           ? ""
           : "it is not valid JSON";
}

}  // namespace trainplan::stored
