#include "base/secrets.hpp"

#include <algorithm>

#include "base/ascii.hpp"

namespace trainplan {

bool is_secret_name(std::string_view name) {
  constexpr std::string_view k_secret_words[] = {"key", "token", "secret", "password"};
  while (!name.empty()) {
    const std::string_view word(name.begin(), std::ranges::find_if(name, [](char c) { return c == '_' || c == '-'; }));
    if (std::ranges::any_of(k_secret_words,
                            [&](std::string_view secret) { return equals_ignoring_case(word, secret); })) {
      return true;
    }
    name.remove_prefix(std::min(word.size() + 1, name.size()));
  }
  return false;
}

}  // namespace trainplan
