#include "input/document/key_scan.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "base/text.hpp"

namespace trainplan::document {
namespace {

bool is_line_end(char c) {
  return c == '\n' || c == '\r';
}

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// Takes off what may stand before a key: indentation, of pasted spaces too, quotes, and the dash of a list item.
std::string_view at_key(std::string_view text) {
  while (!text.empty() && (text.starts_with("- ") || !(is_key_character(text.front()) || text.front() == '#'))) {
    text.remove_prefix(1);
  }
  return text;
}

bool is_variable_of(const ScannedKey& group, const ScannedKey& key) {
  if (!equals_ignoring_case(group.name, "env")) {
    return false;
  }
  const auto offset = static_cast<std::size_t>(key.name.data() - group.rest.data());
  return offset < group.rest.size() ? offset < group.rest.find('}') : key.column > group.column;
}

void scan_line(std::string_view line, std::vector<ScannedKey>& keys) {
  const char* const start = line.data();
  for (line = at_key(line); !line.empty() && line.front() != '#'; line = at_key(line)) {
    if (auto key = take_key(line)) {
      key->column = static_cast<std::size_t>(key->name.data() - start);
      if (keys.empty() || !is_variable_of(keys.back(), *key)) {
        keys.push_back(*key);
      }
    }
    line.remove_prefix(std::min(line.find_first_of("{,"), line.size()));
  }
}

}  // namespace

std::optional<ScannedKey> take_key(std::string_view& text) {
  const std::string_view name(text.begin(), std::ranges::find_if_not(text, is_key_character));
  text = without_leading(text.substr(name.size()), "\"' \t\u00A0\u2019\u201D");
  for (const std::string_view colon : {":", "=", "\uFF1A", "\xA3\xBA"}) {
    if (text.starts_with(colon)) {
      text = without_leading(text.substr(colon.size()), " \t");
      return ScannedKey{name, text};
    }
  }
  return std::nullopt;
}

std::vector<ScannedKey> scan_keys(std::string_view text) {
  std::vector<ScannedKey> keys;
  while (!text.empty()) {
    const std::string_view line = text.substr(
      0, static_cast<std::size_t>(std::ranges::find_if(text, is_line_end) - text.begin()));
    scan_line(line, keys);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return keys;
}

}  // namespace trainplan::document
