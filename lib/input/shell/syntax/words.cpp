#include <algorithm>

#include "base/text.hpp"
#include "input/shell/syntax/parser.hpp"

namespace trainplan::shell {
namespace {

constexpr std::size_t k_nowhere = std::string_view::npos;

/// Longest first.
constexpr std::string_view k_parameter_operations[] = {":-", ":=", ":+", ":?", "##", "%%", "//", "/#", "/%", "^^", ",,",
                                                       "-",  "=",  "+",  "?",  "#",  "%",  "/",  "^",  ",",  ":",  "@"};

bool starts_expansion(char c) {
  return c == '\\' || c == '"' || c == '$' || c == '`';
}

}  // namespace

bool Parser::at_word() const {
  return !at_end() && (!is_operator(peek()) || looks_at("<(") || looks_at(">(") || placeholder_end(false) != k_nowhere);
}

std::size_t Parser::find_closer(std::size_t open) const {
  const char opener = m_text[open];
  const char closer = opener == '(' ? ')' : ']';
  std::size_t at = open;
  for (int depth = 0; at < m_text.size() && (opener == '(' || m_text[at] != '\n'); ++at) {
    depth += static_cast<int>(m_text[at] == opener) - static_cast<int>(m_text[at] == closer);
    if (depth == 0) {
      break;
    }
  }
  m_budget.spend(at - open);
  return at < m_text.size() && m_text[at] == closer ? at : k_nowhere;
}

/// Where the `))` of the `((` at `open` is. `((a); b)` has none: it is two subshells.
std::size_t Parser::arithmetic_end(std::size_t open) const {
  if (open >= m_text.size() || m_text.substr(open, 2) != "((") {
    return k_nowhere;
  }
  const std::size_t close = find_closer(open + 1);
  return close != k_nowhere && m_text.substr(close, 2) == "))" ? close : k_nowhere;
}

/// Tells `<your path>` from the redirections `<in >out` and `<in 2>err`, and `{{ name }}` from nested braces.
std::size_t Parser::placeholder_end(bool is_value) const {
  constexpr std::size_t k_longest = 200;
  // docker takes `--format {{.Id}}`.
  if (looks_at("{{") && peek(2) != '.') {
    const std::string_view field = m_text.substr(m_at + 2, k_longest);
    const std::size_t close = field.find_first_of("{},;$\n");
    const bool is_field = close != k_nowhere && field.substr(close, 2) == "}}" &&
                          !contains(field.substr(0, close), "..") &&
                          std::ranges::any_of(field.substr(0, close), is_letter);
    return is_field ? m_at + close + 4 : k_nowhere;
  }
  if (peek() != '<' || !(is_letter(peek(1)) || static_cast<unsigned char>(peek(1)) > 0x7F)) {
    return k_nowhere;
  }
  const std::string_view rest = m_text.substr(m_at, k_longest);
  const std::size_t close = rest.find_first_of("<>\n$|;&\"`", 1);
  if (close == k_nowhere || rest[close] != '>' || is_blank(rest[close - 1]) ||
      (is_digit(rest[close - 1]) && is_blank(rest[close - 2]))) {
    return k_nowhere;
  }
  return is_value || !(is_letter(peek(close + 1)) || peek(close + 1) == '&') ? m_at + close + 1 : k_nowhere;
}

void Parser::add_part(WordNode& word, Part part) {
  m_budget.spend(Budget::k_node_bytes);
  word.parts.push_back(part);
}

Expansion& Parser::add_expansion(WordNode& word, Part::Kind kind, bool is_quoted) {
  Expansion& expansion = *m_script.expansions.emplace_back(std::make_unique<Expansion>());
  add_part(word, {kind, is_quoted, {m_at, m_at}, &expansion});
  return expansion;
}

void Parser::note_word(const WordNode& word, WideWord::Role role) {
  if (m_script.has_wide_text && !is_ascii(m_script.view(word.span))) {
    m_script.wide_words.push_back({word, role});
  }
}

void Parser::note_last_word(const Command& command) {
  const std::string_view name = m_script.view(command.words.front().span);
  if (command.words.size() == 1) {
    note_word(command.words.back(), WideWord::Role::name);
  } else if (is_one_of(name, "[ test export local declare typeset readonly unset set shift let source .")) {
    note_word(command.words.back(), WideWord::Role::operand);
  } else if (!is_one_of(name, "echo printf :")) {
    note_word(command.words.back(), WideWord::Role::argument);
  }
}

WordNode Parser::read_word(Ending ending, std::string_view stops) {
  WordNode word{.span = {m_at, m_at}};
  int parentheses = 0;
  const auto is_end = [&] {
    const char c = peek();
    if (ending == Ending::stops) {
      return stops.find(c) != k_nowhere;
    }
    // Parentheses belong to the word in a regular expression, and in a pattern such as @(a|b).
    const bool opens = c == '(' && (ending == Ending::regex || parentheses > 0 ||
                                    (m_at > word.span.begin && contains("?*+@!", m_text.substr(m_at - 1, 1))));
    if (opens || (c == ')' && parentheses > 0)) {
      parentheses += opens ? 1 : -1;
      return false;
    }
    return is_operator(c) && (parentheses == 0 || c == '\n') && !(ending == Ending::regex && c == '|');
  };
  const bool is_plain = ending == Ending::operators;
  while (!at_end()) {
    const std::size_t start = m_at;
    const bool is_value = m_at > 0 && (m_text[m_at - 1] == '=' || m_text[m_at - 1] == '/');
    const std::size_t placeholder = is_plain && (is_value || word.parts.empty()) ? placeholder_end(is_value)
                                                                                 : k_nowhere;
    if (placeholder != k_nowhere) {
      m_at = placeholder;
      m_script.placeholders.push_back({start, m_at});
      add_part(word, {.kind = Part::Kind::placeholder, .span = {start, m_at}});
    } else if (is_plain && (looks_at("<(") || looks_at(">("))) {
      read_substitution(word, Part::Kind::process, false);
    } else if (take("\\\n")) {
      continue;
    } else if (peek() == '\\' && m_at + 1 < m_text.size()) {
      m_at += 2;
      add_part(word, {.is_quoted = true, .span = {start + 1, m_at}});
    } else if (take("\\")) {
      add_part(word, {.is_quoted = true, .span = {start, m_at}});
    } else if (peek() == '\'') {
      read_single_quotes(word, Part::Kind::literal);
    } else if (take("\"")) {
      read_quoted(word, Quotes::plain);
    } else if (peek() == '`') {
      read_backquotes(word, false);
    } else if (peek() == '$') {
      read_dollar(word, false);
    } else {
      while (!at_end() && !starts_expansion(peek()) && peek() != '\'' && !is_end()) {
        ++m_at;
      }
      if (m_at == start) {
        break;
      }
      add_part(word, {.span = {start, m_at}});
    }
    word.span.end = m_at;
  }
  return word;
}

WordNode Parser::read_range(std::size_t end) {
  const auto level = nest();
  const std::string_view whole = m_text;
  m_text = whole.substr(0, end);
  WordNode word = read_word(Ending::stops);
  m_text = whole;
  m_at = end;
  return word;
}

void Parser::read_quoted(WordNode& word, Quotes quotes) {
  const auto level = nest();
  const std::size_t open = m_at - 1;
  const std::size_t first_part = word.parts.size();
  const std::string_view escapable = quotes == Quotes::plain     ? "$`\\\""
                                     : quotes == Quotes::operand ? "$`\\\"}"
                                                                 : "$`\\";
  const char closer = quotes == Quotes::plain ? '"' : '}';
  const auto at_closer = [&] { return quotes != Quotes::document && peek() == closer; };
  while (!at_end() && !at_closer()) {
    if (take("\\\n")) {
      continue;
    }
    if (peek() == '$') {
      read_dollar(word, true);
    } else if (peek() == '`') {
      read_backquotes(word, true);
    } else if (quotes == Quotes::operand && take("\"")) {
      read_quoted(word, Quotes::plain);
    } else {
      m_at += peek() == '\\' && escapable.find(peek(1)) != k_nowhere ? 1 : 0;
      const std::size_t start = m_at++;
      const auto ends_part = [&](char c) { return starts_expansion(c) || (quotes != Quotes::document && c == closer); };
      m_at = static_cast<std::size_t>(std::find_if(m_text.begin() + m_at, m_text.end(), ends_part) - m_text.begin());
      add_part(word, {.is_quoted = true, .span = {start, m_at}});
    }
  }
  if (quotes != Quotes::plain) {
    return;
  }
  if (word.parts.size() == first_part) {
    add_part(word, {.is_quoted = true, .span = {m_at, m_at}});
  }
  if (!m_suspect_quote && peek() == '"' && m_text[m_at - 1] == '=') {
    const std::string_view inside = m_text.substr(open, m_at - 1 - open);
    if (contains(inside, "\n") && is_variable_name(inside.substr(inside.rfind('\n') + 1))) {
      m_suspect_quote = open;
    }
  }
  if (!take("\"")) {
    fail_unclosed(open, "\"");
  }
}

void Parser::read_single_quotes(WordNode& word, Part::Kind kind) {
  const std::size_t open = m_at++;
  while (!at_end() && peek() != '\'') {
    m_at += kind == Part::Kind::escapes && peek() == '\\' ? 2 : 1;
  }
  if (at_end()) {
    fail_unclosed(open, "'");
  }
  add_part(word, {kind, true, {open + 1, m_at++}});
}

void Parser::read_backquotes(WordNode& word, bool is_quoted) {
  const std::size_t open = m_at++;
  while (!at_end() && peek() != '`') {
    m_at += peek() == '\\' ? 2 : 1;
  }
  if (at_end()) {
    fail({open, open + 1}, "this backquote is never closed");
  }
  add_part(word, {Part::Kind::backquotes, is_quoted, {open, ++m_at}});
}

void Parser::read_substitution(WordNode& word, Part::Kind kind, bool is_quoted) {
  const auto level = nest();
  Expansion& expansion = add_expansion(word, kind, is_quoted);
  m_budget.spend(sizeof(Command));
  const std::size_t open = m_at + 1;
  m_at += 2;
  expansion.body = std::make_unique<Command>(read_list());
  expect(")", open);
  word.parts.back().span.end = m_at;
}

void Parser::read_dollar(WordNode& word, bool is_quoted) {
  const std::size_t start = m_at;
  const char next = peek(1);
  const std::size_t sum_end = next == '[' ? find_closer(start + 1) : arithmetic_end(start + 1);
  if (sum_end != k_nowhere) {
    const std::size_t brackets = next == '[' ? 1 : 2;
    Expansion& expansion = add_expansion(word, Part::Kind::arithmetic, is_quoted);
    m_at += 1 + brackets;
    expansion.operands.push_back(read_range(sum_end));
    m_at += brackets;
  } else if (next == '(') {
    read_substitution(word, Part::Kind::command, is_quoted);
  } else if (next == '{') {
    read_braces(add_expansion(word, Part::Kind::parameter, is_quoted), is_quoted);
  } else if (!is_quoted && (next == '\'' || next == '"')) {
    ++m_at;
    if (next == '\'') {
      read_single_quotes(word, Part::Kind::escapes);
    }
    return;
  } else if (is_name_character(next) || contains("@*#?$!-", {&next, 1})) {
    Expansion& expansion = add_expansion(word, Part::Kind::parameter, is_quoted);
    ++m_at;
    expansion.name = read_parameter_name(false);
  } else {
    add_part(word, {.is_quoted = is_quoted, .span = {start, ++m_at}});
  }
  word.parts.back().span.end = m_at;
}

std::string_view Parser::read_parameter_name(bool is_braced) {
  const std::size_t start = m_at;
  if (is_digit(peek())) {
    do {
      ++m_at;
    } while (is_braced && is_digit(peek()));
  } else if (!at_end() && contains("@*#?$!-", m_text.substr(m_at, 1))) {
    ++m_at;
  } else {
    while (is_name_character(peek())) {
      ++m_at;
    }
  }
  return m_text.substr(start, m_at - start);
}

void Parser::read_braces(Expansion& expansion, bool is_quoted) {
  const auto level = nest();
  const std::size_t open = m_at;
  m_at += 2;
  if ((peek() == '#' || peek() == '!') && (is_name_character(peek(1)) || peek(1) == '@' || peek(1) == '*')) {
    expansion.prefix = m_text[m_at++];
  }
  expansion.name = read_parameter_name(true);
  if (const std::size_t close = peek() == '[' ? find_closer(m_at) : k_nowhere; close != k_nowhere) {
    ++m_at;
    expansion.subscript = read_range(close);
    ++m_at;
  }
  if (peek() != '}' || expansion.name.empty()) {
    const auto* found = std::ranges::find_if(k_parameter_operations, [&](std::string_view op) { return take(op); });
    const std::string_view operation = found == std::end(k_parameter_operations) || expansion.name.empty() ? "bad"
                                                                                                           : *found;
    expansion.operation = operation;
    const std::string_view stops = operation == ":" ? ":}" : operation.front() == '/' ? "/}" : "}";
    // Quotes around the whole reach a default value, but leave a pattern active.
    if (is_quoted && contains("-=+?", operation.substr(operation.size() - 1))) {
      read_quoted(expansion.operands.emplace_back(WordNode{.span = {m_at, m_at}}), Quotes::operand);
      expansion.operands.back().span.end = m_at;
    } else {
      const bool starts_with_slash = operation == "//" && take("/");
      WordNode& operand = expansion.operands.emplace_back(read_word(Ending::stops, stops));
      if (starts_with_slash) {
        operand.parts.insert(operand.parts.begin(), {.span = {operand.span.begin - 1, operand.span.begin}});
      }
    }
    if (!at_end() && peek() != '}') {
      ++m_at;
      expansion.operands.push_back(read_word(Ending::stops, "}"));
    }
  }
  if (!take("}")) {
    fail_unclosed(open, "${");
  }
}

}  // namespace trainplan::shell
