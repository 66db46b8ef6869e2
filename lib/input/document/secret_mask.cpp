#include "input/document/secret_mask.hpp"

#include <algorithm>

#include "base/secrets.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "input/document/key_scan.hpp"

namespace trainplan::document {
namespace {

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
