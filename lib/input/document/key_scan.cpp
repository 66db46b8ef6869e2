#include "input/document/key_scan.hpp"

#include <algorithm>
#include <optional>

#include "base/ascii.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "input/document/flag_key.hpp"

namespace trainplan::document {
namespace {

bool is_key_character(char c) {
  return is_name_character(c) || c == '-' || c == '.';
}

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

/// Takes a name off the front of the text, and if it is a key's, the colon too. `=` and pasted colons count.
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

void scan_line(std::string_view line, std::vector<ScannedKey>& keys) {
  for (line = at_key(line); !line.empty() && line.front() != '#'; line = at_key(line)) {
    if (const auto key = take_key(line)) {
      keys.push_back(*key);
    }
    line.remove_prefix(std::min(line.find_first_of("{,"), line.size()));
  }
}

/// Where the value that starts at `start` ends: on its own line, or on the last one that is indented below its key.
std::size_t secret_end(std::string_view text, std::size_t key, std::size_t start, std::string_view rest) {
  if (rest.starts_with('"') || rest.starts_with('\'')) {
    for (std::size_t at = 1; at < rest.size(); ++at) {
      if (rest[0] == '"' ? rest[at] == '\\' : rest.substr(at).starts_with("''")) {
        ++at;
      } else if (rest[at] == rest[0] && (at + 1 == rest.size() || contains(" \r,}", rest.substr(at + 1, 1)))) {
        return start + at + 1;
      }
    }
  }
  if (const std::size_t comment = rest.find(" #");
      comment != std::string_view::npos && !contains("|>&!", rest.substr(0, 1))) {
    return start + comment;
  }
  const std::size_t line_start = text.rfind('\n', key) + 1;
  std::size_t end = start + rest.size();
  for (std::size_t line_end = start + rest.size(); line_end < text.size();) {
    const std::size_t first = text.find_first_not_of(" \t\r\n", line_end);
    if (first == std::string_view::npos || first - text.rfind('\n', first) - 1 <= key - line_start) {
      break;
    }
    end = line_end = std::min(text.find('\n', first), text.size());
  }
  return end;
}

}  // namespace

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

std::string with_secrets_masked(std::string_view text) {
  std::string masked(text);
  const auto offset_of = [&](std::string_view part) { return static_cast<std::size_t>(part.data() - text.data()); };
  std::size_t done = 0;
  for (std::string_view line : split(text, '\n')) {
    // A secret can stand anywhere in a line, as in `script: export HF_TOKEN=x`.
    while (!line.empty()) {
      if (!is_key_character(line.front()) || offset_of(line) < done) {
        line.remove_prefix(1);
      } else if (const auto key = take_key(line); key && is_secret_name(key->name) && !flag_for_key(key->name, {})) {
        done = secret_end(text, offset_of(key->name), offset_of(line), line);
        for (std::size_t at = offset_of(line); at < done; ++at) {
          masked[at] = contains(" \t\r\n\"'", text.substr(at, 1)) ? text[at] : '*';
        }
      }
    }
  }
  return masked;
}

}  // namespace trainplan::document
