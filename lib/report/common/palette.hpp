#pragma once

#include <string>
#include <string_view>

namespace trainplan {

/// The values are ANSI codes.
enum class Colour { bold = 1, red = 31, green = 32, yellow = 33, blue = 34, magenta = 35, cyan = 36 };

struct Palette {
  bool is_enabled = false;

  std::string operator()(Colour colour, std::string_view text) const {
    if (!is_enabled) {
      return std::string(text);
    }
    return std::string("\x1b[1;")
      .append(std::to_string(static_cast<int>(colour)))
      .append("m")
      .append(text)
      .append("\x1b[0m");
  }
};

}  // namespace trainplan
