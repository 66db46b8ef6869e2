#include "flags/keys.hpp"

#include <algorithm>
#include <utility>

#include "base/ascii.hpp"
#include "base/text.hpp"

namespace trainplan {

std::string spelling_for_key(std::string_view key) {
  key = trim(key);
  key.remove_prefix(std::min(key.find_first_not_of('-'), key.size()));
  std::string spelling(key.size() + 2, '-');
  // The parser would take a word with a blank for a value, and split one at `=`.
  std::ranges::transform(key, spelling.begin() + 2,
                         [](char c) { return c == '_' || c == ' ' || c == '=' ? '-' : to_lower(c); });
  return spelling;
}

std::string key_for_spelling(std::string_view spelling) {
  return replace_all(spelling.substr(spelling.starts_with("--") ? 2 : 1), "-", "_");
}

std::optional<KeyedFlag> flag_for_key(std::string_view key, std::span<const ExtraFlag> extra_flags, StackSet stacks) {
  const std::string spelling = spelling_for_key(key);
  auto specs = specs_spelled(spelling);
  if (contains(spelling, "opt-param")) {
    // The only spellings with an underscore, which the releases that add one with a dash keep. A test holds the table
    // to that.
    const auto older = specs_spelled(replace_all(spelling, "opt-param", "opt_param"));
    specs = older.empty() ? specs : older;
  }
  if (!specs.empty()) {
    const FlagSpec* chosen = std::ranges::max(
      specs, {}, [&](const FlagSpec* spec) { return std::pair((spec->stacks & stacks) != 0, spec->is_list()); });
    return KeyedFlag{chosen->spelling, chosen->kind, chosen};
  }
  for (const ExtraFlag& extra : extra_flags) {
    if (extra.spelling.size() == spelling.size() && spelling_for_key(extra.spelling) == spelling) {
      return KeyedFlag{extra.spelling, extra.kind, nullptr};
    }
  }
  return std::nullopt;
}

}  // namespace trainplan
