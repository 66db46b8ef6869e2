#include "input/python/tokens.hpp"

#include <algorithm>
#include <utility>

#include "base/ascii.hpp"

namespace trainplan::python {
namespace {

class Tokenizer {
public:
  struct Extent {
    std::size_t column = 0;
    std::size_t first = 0;
    std::size_t end = 0;
  };

  Tokenizer(std::string_view text, std::vector<Token>& tokens) : m_text(text), m_tokens(tokens) {}

  std::vector<Extent> run() {
    while (m_at < m_text.size()) {
      const char c = m_text[m_at];
      if (c == ' ' || c == '\t' || c == '\f') {
        ++m_at;
      } else if (c == '#') {
        m_at = std::min(m_text.find('\n', m_at), m_text.size());
      } else if (c == '\\' && m_text.substr(m_at + 1, 1) == "\n") {
        m_at += 2;
      } else if (c == '\n') {
        m_line_start = ++m_at;
        end_line();
      } else {
        m_line.column = m_tokens.size() == m_line.first ? m_at - m_line_start : m_line.column;
        add(c == '"' || c == '\'' ? read_string() : read_code());
      }
    }
    end_line();
    return std::move(m_lines);
  }

private:
  /// One that is never closed takes the rest of its line, or with three quotes the rest of the text.
  Token read_string() {
    const bool is_triple = m_text.substr(m_at, 3) == (m_text[m_at] == '"' ? R"(""")" : "'''");
    const std::string_view quotes = m_text.substr(m_at, is_triple ? 3 : 1);
    const std::size_t start = m_at + quotes.size();
    for (m_at = start; m_at < m_text.size() && (is_triple || m_text[m_at] != '\n');
         m_at += m_text[m_at] == '\\' ? 2 : 1) {
      if (m_text[m_at] == quotes.front() && m_text.substr(m_at, quotes.size()) == quotes) {
        return {m_text.substr(start, std::exchange(m_at, m_at + quotes.size()) - start), true};
      }
    }
    return {m_text.substr(start, m_at - start), true};
  }

  Token read_code() {
    const std::size_t start = m_at++;
    const bool is_word = is_name_character(m_text[start]);
    const auto continues = [is_word](char c) {
      return is_word ? is_name_character(c) : (static_cast<unsigned char>(c) & 0xC0U) == 0x80;
    };
    while (m_at < m_text.size() && continues(m_text[m_at])) {
      ++m_at;
    }
    return {m_text.substr(start, m_at - start)};
  }

  void add(Token token) {
    if (token.opens()) {
      ++m_depth;
    } else if (token.closes()) {
      m_depth -= m_depth > 0 ? 1 : 0;
      if (m_tokens.size() > m_line.first && m_tokens.back().is(",")) {
        m_tokens.pop_back();
      }
    }
    m_tokens.push_back(token);
  }

  void end_line() {
    if (m_depth > 0) {
      return;
    }
    m_line.end = m_tokens.size();
    if (!std::ranges::all_of(Tokens(m_tokens).subspan(m_line.first), &Token::is_string)) {
      m_lines.push_back(m_line);
    }
    m_line.first = m_line.end;
  }

  std::string_view m_text;
  std::vector<Token>& m_tokens;
  std::size_t m_at = 0;
  std::size_t m_line_start = 0;
  std::size_t m_depth = 0;
  Extent m_line;
  std::vector<Extent> m_lines;
};

}  // namespace

bool Token::is_name() const {
  return !is_string && (is_letter(text.front()) || text.front() == '_');
}

std::string_view Line::defined_name() const {
  return tokens.size() > 1 && (tokens[0].is("def") || tokens[0].is("class")) ? tokens[1].text : "";
}

std::vector<Line> logical_lines(std::string_view text, std::vector<Token>& tokens) {
  tokens.reserve(text.size() / 8);
  const std::vector<Tokenizer::Extent> extents = Tokenizer(text, tokens).run();
  std::vector<Line> lines;
  lines.reserve(extents.size());
  std::vector<std::size_t> open_lines;
  for (const auto& [column, first, end] : extents) {
    for (; !open_lines.empty() && extents[open_lines.back()].column >= column; open_lines.pop_back()) {
      lines[open_lines.back()].block_end = lines.size();
    }
    open_lines.push_back(lines.size());
    lines.push_back({Tokens(tokens).subspan(first, end - first), extents.size()});
  }
  return lines;
}

Tokens inside(Tokens tokens, std::size_t open) {
  std::size_t depth = 1;
  std::size_t end = open + 1;
  for (; end < tokens.size(); ++end) {
    depth += tokens[end].opens() ? 1 : 0;
    if (tokens[end].closes() && --depth == 0) {
      break;
    }
  }
  return tokens.subspan(open + 1, end - open - 1);
}

std::vector<Tokens> split_at(Tokens tokens, std::string_view separator) {
  std::vector<Tokens> parts;
  std::size_t first = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at].opens()) {
      at += inside(tokens, at).size() + 1;
    } else if (tokens[at].is(separator)) {
      parts.push_back(tokens.subspan(first, at - first));
      first = at + 1;
    }
  }
  if (first < tokens.size()) {
    parts.push_back(tokens.subspan(first));
  }
  return parts;
}

bool mentions(Tokens tokens, std::string_view code) {
  return std::ranges::any_of(tokens, [code](const Token& token) { return token.is(code); });
}

}  // namespace trainplan::python
