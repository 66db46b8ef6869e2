#include "flags/hidden_flag.hpp"

#include <algorithm>

#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/table.hpp"

namespace trainplan {

std::optional<HiddenFlag> find_hidden_flag(std::string_view word) {
  const auto pasted = find_pasted_character(word);
  if (!pasted || word.find_first_of(" \t\n") != std::string_view::npos) {
    return std::nullopt;
  }
  for (const std::string_view piece : split_words(pasted->retyped)) {
    const std::string_view name = spelling_in(piece);
    std::string flag = "--" + std::string(name.substr(std::min(name.find_first_not_of('-'), name.size())));
    if (name.starts_with('-') && !specs_spelled(flag).empty() && !word.starts_with(flag + "=")) {
      return HiddenFlag{std::move(flag), pasted->description};
    }
  }
  return std::nullopt;
}

}  // namespace trainplan
