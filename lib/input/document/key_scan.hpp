#pragma once

#include <string_view>
#include <vector>

#include "base/ascii.hpp"

namespace trainplan::document {

struct ScannedKey {
  std::string_view name;
  /// The rest of the line after the colon, without blanks in front, or else the line that the value starts on.
  std::string_view rest;
  /// In bytes, from 0.
  std::size_t column = 0;
};

constexpr bool is_key_character(char c) {
  return is_name_character(c) || c == '-' || c == '.';
}

std::string_view leading_name(std::string_view text);

/// Whatever looks like a key in YAML or JSON text, apart from the variables under `env`. This needs no parser, so it
/// works on broken text too.
std::vector<ScannedKey> scan_keys(std::string_view text);

}  // namespace trainplan::document
