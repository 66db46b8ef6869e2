#include "input/document/key_scan.hpp"

#include <algorithm>
#include <optional>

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

/// Takes off what may stand before a key: indentation, of pasted spaces too, quotes, the dash of a list item, an anchor
/// and a tag.
std::string_view at_key(std::string_view text) {
  while (!text.empty() && (text.starts_with("- ") || !(is_key_character(text.front()) || text.front() == '#'))) {
    const bool is_property = text.front() == '&' || text.front() == '!';
    text.remove_prefix(is_property ? std::min(text.find_first_of(" ,"), text.size()) : 1);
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

/// Takes a name off the front of the text, and if it is a key's, the colon too. `=` and pasted colons count.
std::optional<ScannedKey> take_key(std::string_view& text) {
  const std::string_view name = leading_name(text);
  text = without_leading(text.substr(name.size()), "\"' \t\u00A0\u2019\u201D");
  for (const std::string_view colon : {":", "=", "\uFF1A", "\xA3\xBA"}) {
    if (text.starts_with(colon)) {
      text = without_leading(text.substr(colon.size()), " \t");
      return ScannedKey{name, text};
    }
  }
  return std::nullopt;
}

/// False if the line has no key.
bool scan_line(std::string_view line, std::vector<ScannedKey>& keys) {
  const std::string_view whole = line;
  bool has_key = false;
  while (true) {
    const std::string_view before = line;
    line = at_key(line);
    if (line.empty() || line.front() == '#') {
      return has_key;
    }
    const std::string_view name = leading_name(line);
    const auto column = static_cast<std::size_t>(name.data() - whole.data());
    const bool is_explicit = contains(before.substr(0, before.size() - line.size()), "? ");
    auto key = take_key(line);
    // The colon of `? name` stands on a later line.
    if (!key && is_explicit) {
      key = ScannedKey{name, line.substr(0, 0)};
    }
    if (key) {
      has_key = true;
      key->column = column;
      if (keys.empty() || !is_variable_of(keys.back(), *key)) {
        keys.push_back(*key);
      }
    }
    line.remove_prefix(std::min(line.find_first_of("{,"), line.size()));
  }
}

/// Whether the key's value, if it has one, starts on a later line.
bool awaits_value(const ScannedKey& key) {
  return key.rest.empty() || contains("#|>", key.rest.substr(0, 1));
}

/// Whether the lines that are indented below the key are more of one text.
bool starts_long_text(const ScannedKey& key) {
  const std::string_view first = key.rest.substr(0, 1);
  return is_one_of(first, "| >") || (is_one_of(first, "' \"") && !contains(key.rest.substr(1), first));
}

}  // namespace

std::string_view leading_name(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_key_character)};
}

std::vector<ScannedKey> scan_keys(std::string_view text) {
  std::vector<ScannedKey> keys;
  std::optional<std::size_t> text_column;
  while (!text.empty()) {
    const std::string_view line = text.substr(
      0, static_cast<std::size_t>(std::ranges::find_if(text, is_line_end) - text.begin()));
    const std::size_t indent = line.find_first_not_of(" \t");
    const bool is_text = text_column && indent > *text_column;
    const std::size_t count = keys.size();
    if ((is_text || !scan_line(line, keys)) && !keys.empty() && awaits_value(keys.back())) {
      keys.back().rest = without_leading(line, " \t:-");
    }
    if (!is_text) {
      text_column = keys.size() > count && starts_long_text(keys.back()) ? std::optional(keys.back().column)
                                                                         : std::nullopt;
    }
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return keys;
}

}  // namespace trainplan::document
