#include "input/document/node_lines.hpp"

#include <fmt/core.h>

#include "base/ascii.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace trainplan::document {

ShellText word_for_node(const Word& word, std::set<std::string>& inputs, std::string_view extended) {
  if (word.is_known()) {
    return shell_value(word.text);
  }
  const auto refusal = [&] {
    return Error(fmt::format("the word '{}' is unknown; that needs {}", abridged(word.text), word.needs));
  };
  // The text does not tell an escaped `$` from one that starts a reference.
  if (word.state == Word::State::unknown_block || !contains(word.text, "${") || contains(word.text, "$(") ||
      (word.where && contains(word.where.text(), "$$"))) {
    throw refusal();
  }
  ShellText text;
  for (std::string_view rest = word.text; !rest.empty();) {
    if (const std::string_view plain = rest.substr(0, rest.find("${")); !plain.empty()) {
      text += shell_value(plain);
      rest.remove_prefix(plain.size());
      continue;
    }
    const std::string_view inside = rest.substr(2, rest.find('}') - 2);
    const std::string_view name = inside.substr(0, inside.find(":-"));
    const std::string_view fallback = inside.substr(std::min(name.size() + 2, inside.size()));
    if (!is_variable_name(name) || !contains(rest, "}") || (!fallback.empty() && shell_quote(fallback) != fallback)) {
      throw refusal();
    }
    const bool may_be_unset = name != inside || (name == extended && inside.size() + 3 < word.text.size());
    text += shell_code(fmt::format("\"${{{}{}}}\"", inside, may_be_unset ? "" : ":?this node must supply it"));
    inputs.emplace(name);
    rest.remove_prefix(inside.size() + 3);
  }
  return text;
}

}  // namespace trainplan::document
