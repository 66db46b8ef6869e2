#include "input/document/manifest/scalar_text.hpp"

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"

namespace trainplan::document {
namespace {

/// Walks the value and its source side by side. They differ only in white space and escapes.
class ScalarTracer {
public:
  explicit ScalarTracer(const Node& scalar)
      : m_where(scalar.where), m_source(scalar.where.text()), m_value(scalar.text) {
    if (scalar.is_quoted) {
      m_quote = m_source.front();
      m_at = 1;
      m_source.remove_suffix(1);
    } else if (m_source.starts_with('|') || m_source.starts_with('>')) {
      m_at = std::min(m_source.find('\n'), m_source.size());
      m_ends_in_line_break = !contains(m_source.substr(0, 3), "-");
    }
    m_same_from = m_at;
  }

  shell::Text run() {
    while (!m_value.empty()) {
      step();
    }
    replace(0, 0);
    // The node has dropped it, and a backslash at the end of a script means something else without it.
    m_text.append(m_ends_in_line_break ? "\n" : "", span(m_source.size(), 0));
    return std::move(m_text);
  }

private:
  Location span(std::size_t at, std::size_t size) const { return m_where.file->span(m_where.offset + at, size); }

  bool is_escape(std::size_t at) const { return m_quote == '"' && m_source[at] == '\\' && at + 1 < m_source.size(); }

  /// Of the source's white space, with the escapes that stand for some or for nothing.
  std::size_t gap_size() const {
    std::size_t end = m_at;
    while (end < m_source.size()) {
      const bool is_escaped_gap = is_escape(end) && contains("nrtvf \t\r\n", m_source.substr(end + 1, 1));
      if (!is_escaped_gap && !is_white_space(m_source[end])) {
        break;
      }
      end += is_escaped_gap ? 2 : 1;
    }
    return end - m_at;
  }

  void step() {
    const std::string_view rest = m_source.substr(m_at);
    if (const std::size_t gap = gap_size(); gap > 0) {
      const std::string_view blanks(m_value.begin(), std::ranges::find_if_not(m_value, is_white_space));
      blanks == rest.substr(0, gap) ? keep(gap) : replace(gap, blanks.size());
    } else if (!rest.empty() && is_escape(m_at)) {
      std::string_view after = m_value;
      pop_character(after);
      const std::size_t digits = rest[1] == 'x' ? 2 : rest[1] == 'u' ? 4 : rest[1] == 'U' ? 8 : 0;
      replace(std::min(2 + digits, rest.size()), m_value.size() - after.size());
    } else if (m_quote == '\'' && rest.starts_with("''")) {
      replace(2, 1);
    } else if (rest.starts_with(m_value.front())) {
      keep(1);
    } else {
      // Only a rare escape, such as one for a blank next to other blanks, gets the two out of step.
      replace(rest.size(), m_value.size());
    }
  }

  void keep(std::size_t size) {
    m_at += size;
    m_value.remove_prefix(size);
  }

  void replace(std::size_t source_size, std::size_t value_size) {
    m_text.append(shell::Text::verbatim(span(m_same_from, m_at - m_same_from)));
    m_text.append(m_value.substr(0, value_size), span(m_at, source_size));
    m_value.remove_prefix(value_size);
    m_same_from = m_at += source_size;
  }

  Location m_where;
  std::string_view m_source;
  /// What has not been traced yet.
  std::string_view m_value;
  char m_quote = 0;
  bool m_ends_in_line_break = false;
  std::size_t m_at = 0;
  /// From here to m_at the source is the value, and is still to be added to the text.
  std::size_t m_same_from = 0;
  shell::Text m_text;
};

}  // namespace

shell::Text traced_text_of(const Node& scalar) {
  return scalar.is_scalar() ? ScalarTracer(scalar).run() : shell::Text();
}

}  // namespace trainplan::document
