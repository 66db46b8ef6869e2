#include "input/document/variables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/ascii.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/node_variables.hpp"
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

bool starts_reference(std::string_view text) {
  return text.starts_with("${") || text.starts_with("$(") ||
         (text.starts_with('$') && is_variable_name(text.substr(1, 1)));
}

/// A `~` stands for the home folder at the start of a path, also in a list of paths.
bool is_home_at(std::string_view text, std::size_t at) {
  return text == "~" || (text.substr(at).starts_with("~/") && (at == 0 || contains(" \n:,", text.substr(at - 1, 1))));
}

}  // namespace

Variables::Variables(const ReadOptions& options, Syntax syntax)
    : m_syntax(syntax), m_leaves_node_variables(options.leaves_node_variables) {
  for (const auto& [name, value] : options.env) {
    m_values[name] = value;
  }
}

void Variables::define(const std::string& name, const std::string& value) {
  m_values.emplace(name, value);
}

void Variables::define_exported(const std::string& name, const Word& value) {
  if (m_syntax == Syntax::config && value.is_known()) {
    define(name, value.text);
  }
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
  for (std::string_view rest = text; !rest.empty();) {
    if (rest.starts_with('$')) {
      expand_one(rest, word);
      continue;
    }
    if (is_home_at(text, text.size() - rest.size())) {
      expand_home(word);
    } else {
      word.text += rest.front();
    }
    rest.remove_prefix(1);
  }
  return word;
}

void Variables::expand_home(Word& word) {
  std::string_view home = "${HOME}";
  expand_one(home, word);
}

void Variables::expand_one(std::string_view& text, Word& word) {
  if (m_syntax == Syntax::config && starts_reference(text.substr(1))) {
    word.text += '$';
    text.remove_prefix(2);
    return;
  }
  const bool is_braced = text.starts_with("${");
  const bool is_command = m_syntax == Syntax::shell && text.starts_with("$(");
  const std::size_t length = is_braced || is_command                               ? bracketed_length(text)
                             : m_syntax == Syntax::shell || starts_reference(text) ? bare_length(text)
                                                                                   : 1;
  const std::string_view written = text.substr(0, length);
  text.remove_prefix(length);
  if (length == 1 || (is_braced && !written.ends_with('}'))) {
    word.text += written;
    return;
  }
  std::string_view inside = is_braced ? written.substr(2, length - 3) : written.substr(1);
  // Hydra writes `${oc.env:NAME,fallback}`.
  const bool is_hydra = inside.starts_with("oc.env:");
  inside.remove_prefix(is_hydra ? inside.find(':') + 1 : 0);
  const std::string_view separator = is_hydra ? "," : ":-";
  const std::size_t fallback = inside.find(separator);
  const std::string name(inside.substr(0, fallback));
  const std::string* value = is_command ? nullptr : find(name);
  const bool has_fallback = is_braced && fallback != std::string_view::npos && !contains(inside, "$") &&
                            !is_secret_name(name) && !(m_leaves_node_variables && comes_with_the_job(name));
  if (has_fallback && (value == nullptr || value->empty())) {
    const std::string_view instead = inside.substr(fallback + separator.size());
    const bool is_in_home = is_home_at(instead, 0);
    if (is_in_home) {
      expand_home(word);
    }
    word.text += instead.substr(is_in_home ? 1 : 0);
  } else if (value != nullptr) {
    m_bytes += value->size();
    if (m_bytes > limits::k_string_bytes) {
      throw Refusal{finding_at(text_rules::k_config_too_large, word.where,
                               "variables expand to more than the limit of " + format_bytes(limits::k_string_bytes))};
    }
    word.text += *value;
  } else {
    const bool is_plain = is_variable_name(name) && (fallback == std::string_view::npos || is_secret_name(name));
    word.text += is_plain ? fmt::format("${{{}}}", name) : std::string(written);
    if (word.is_known()) {
      const bool can_be_given = std::ranges::all_of(name, is_name_character) && !is_secret_name(name);
      word.state = Word::State::unknown;
      word.needs = can_be_given
                     ? fmt::format("--env {}=VALUE", name)
                     : fmt::format("a plain value in place of {}", is_secret_name(name) ? name : abridged(written));
    }
  }
}

std::vector<Word> split_on_blanks(const Word& word) {
  std::vector<Word> parts;
  bool is_between = true;
  for (std::string_view rest = word.text; !rest.empty();) {
    const bool is_reference = !word.is_known() && (rest.starts_with("${") || rest.starts_with("$("));
    const std::string_view piece = rest.substr(0, is_reference ? bracketed_length(rest) : 1);
    rest.remove_prefix(piece.size());
    if (is_white_space(piece.front())) {
      is_between = true;
      continue;
    }
    if (std::exchange(is_between, false)) {
      check_word_count(parts.size() + 1, word.where);
      parts.push_back({.where = word.where, .is_reported = word.is_reported});
    }
    parts.back().text += piece;
    if (is_reference) {
      parts.back().state = word.state;
      parts.back().needs = word.needs;
    }
  }
  return parts;
}

}  // namespace trainplan::document
