#include "input/document/variables.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/ascii.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/text_rules.hpp"

namespace trainplan::document {
namespace {

/// The length of `$NAME`.
std::size_t bare_length(std::string_view text) {
  return static_cast<std::size_t>(std::find_if_not(text.begin() + 1, text.end(), is_name_character) - text.begin());
}

/// The length of `${...}` or `$(...)`, which may nest. One that is never closed takes all the text.
std::size_t bracketed_length(std::string_view text) {
  const char open = text[1];
  const char close = open == '{' ? '}' : ')';
  int depth = 0;
  for (std::size_t at = 1; at < text.size(); ++at) {
    depth += text[at] == open ? 1 : text[at] == close ? -1 : 0;
    if (depth == 0) {
      return at + 1;
    }
  }
  return text.size();
}

}  // namespace

Variables::Variables(const ReadOptions& options, Syntax syntax) : m_syntax(syntax) {
  for (const auto& [name, value] : options.env) {
    m_values[name] = value;
  }
}

void Variables::define(const std::string& name, const std::string& value) {
  m_values.emplace(name, value);
}

const std::string* Variables::find(const std::string& name) const {
  auto found = m_values.find(name);
  if (found == m_values.end()) {
    // Hydra names another key by its path, and only the leaves count here.
    found = m_values.find(replace_all(std::string_view(name).substr(name.rfind('.') + 1), "-", "_"));
  }
  return found == m_values.end() || is_secret_name(name) ? nullptr : &found->second;
}

Word Variables::expand(std::string_view text, Location where) {
  Word word{.where = where};
  for (std::size_t dollar = text.find('$'); dollar != std::string_view::npos; dollar = text.find('$')) {
    word.text += text.substr(0, dollar);
    text.remove_prefix(dollar);
    expand_one(text, word);
  }
  word.text += text;
  return word;
}

void Variables::expand_one(std::string_view& text, Word& word) {
  if (m_syntax == Syntax::braces && text.starts_with("$${")) {
    word.text += "${";
    text.remove_prefix(3);
    return;
  }
  const bool is_braced = text.starts_with("${");
  const bool is_command = m_syntax == Syntax::shell && text.starts_with("$(");
  const std::size_t length = is_braced || is_command     ? bracketed_length(text)
                             : m_syntax == Syntax::shell ? bare_length(text)
                                                         : 1;
  const std::string_view written = text.substr(0, length);
  text.remove_prefix(length);
  if (length == 1 || (is_braced && !written.ends_with('}'))) {
    word.text += written;
    return;
  }
  std::string_view inside = is_braced ? written.substr(2, length - 3) : written.substr(1);
  if (inside.starts_with("oc.env:")) {
    inside.remove_prefix(inside.find(':') + 1);
  }
  const std::size_t fallback = inside.find(":-");
  const std::string name(inside.substr(0, fallback));
  const std::string* value = is_command ? nullptr : find(name);
  const bool has_fallback = is_braced && fallback != std::string_view::npos && !contains(inside, "$") &&
                            !is_secret_name(name);
  if (has_fallback && (value == nullptr || value->empty())) {
    word.text += inside.substr(fallback + 2);
  } else if (value != nullptr) {
    m_bytes += value->size();
    if (m_bytes > limits::k_string_bytes) {
      throw Refusal{finding_at(text_rules::k_config_too_large, word.where,
                               "variables expand to more than the limit of " + format_bytes(limits::k_string_bytes))};
    }
    word.text += *value;
  } else {
    word.text += is_secret_name(name) ? fmt::format("${{{}}}", name) : std::string(written);
    if (word.is_known()) {
      const bool can_be_given = std::ranges::all_of(name, is_name_character) && !is_secret_name(name);
      word.state = Word::State::unknown;
      word.needs = can_be_given
                     ? fmt::format("--env {}=VALUE", name)
                     : fmt::format("a plain value in place of {}", is_secret_name(name) ? name : abridged(written));
    }
  }
}

}  // namespace trainplan::document
