#include "input/flag_file.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "input/document/findings.hpp"
#include "input/document/variables.hpp"
#include "input/text_rules.hpp"
#include "input/wide_text.hpp"

namespace trainplan {
namespace {

using document::finding_at;
using document::Refusal;

class FlagFileReader {
public:
  FlagFileReader(const SourceFile& file, const ReadOptions& options)
      : m_file(file), m_rest(file.text), m_variables(options, document::Variables::Syntax::shell) {}

  Launch run() {
    try {
      while (!m_rest.empty()) {
        if (m_rest.front() == '#') {
          m_comments.push_back(m_file.span(offset(), m_rest.find_first_of("\r\n")));
          m_rest.remove_prefix(m_comments.back().length);
        } else if (is_at_gap()) {
          m_rest.remove_prefix(1);
        } else {
          read_word();
        }
      }
    } catch (const Refusal& refusal) {
      m_launch = {.is_unreadable = true, .diagnostics = {refusal.finding}};
    }
    m_launch.where = m_launch.argv.empty() ? m_file.span(0, 0) : m_launch.argv.front().where;
    Location line;
    for (const Location& comment : m_comments) {
      if (!line || line.offset + line.length < comment.offset) {
        line = statement_for(comment);
      }
      if (auto suppression = read_suppression(comment, line)) {
        m_launch.suppressions.push_back(std::move(*suppression));
      }
    }
    return std::move(m_launch);
  }

private:
  std::size_t offset() const { return m_file.text.size() - m_rest.size(); }

  /// A backslash that ends its line means nothing here, even with blanks or a comment after it.
  bool is_at_gap() const {
    if (m_rest.front() != '\\') {
      return is_white_space(m_rest.front());
    }
    const std::size_t next = m_rest.find_first_not_of(" \t", 1);
    return next == std::string_view::npos || is_white_space(m_rest[next]) || (next > 1 && m_rest[next] == '#');
  }

  void read_word() {
    const std::size_t start = offset();
    Word word{.where = m_file.span(start, 1)};
    bool is_quoted = false;
    bool has_bare_variable = false;
    if (m_rest.starts_with("~/")) {
      m_variables.expand_home(word);
      m_rest.remove_prefix(1);
    }
    while (!m_rest.empty() && !is_at_gap()) {
      if (m_rest.front() == '\'' || m_rest.front() == '"') {
        is_quoted = true;
        read_quoted(word);
      } else if (m_rest.front() == '$') {
        has_bare_variable = true;
        m_variables.expand_one(m_rest, word);
      } else {
        is_quoted = is_quoted || m_rest.front() == '\\';
        m_rest.remove_prefix(m_rest.front() == '\\' ? 1 : 0);
        take_character(word);
      }
    }
    word.where = m_file.span(start, offset() - start);
    if (!has_bare_variable || is_quoted) {
      add(std::move(word));
    } else if (word.is_known()) {
      for (const std::string_view part : split_words(word.text)) {
        add({.text = std::string(part), .where = word.where});
      }
    } else {
      word.state = word.text.starts_with('$') && !contains(word.text, "/") ? Word::State::unknown_block : word.state;
      add(std::move(word));
    }
  }

  void read_quoted(Word& word) {
    const Location opening = m_file.span(offset(), 1);
    const char quote = m_rest.front();
    m_rest.remove_prefix(1);
    while (!m_rest.starts_with(quote)) {
      // A flag at the start of a line shows a lost quote, which a later one would hide.
      const bool meets_flag = m_rest.starts_with('\n') &&
                              m_rest.substr(std::min(m_rest.find_first_not_of(" \t", 1), m_rest.size()))
                                .starts_with("--");
      if (m_rest.empty() || meets_flag) {
        throw Refusal{finding_at(text_rules::k_config_syntax, opening, "this quote is never closed")};
      }
      if (quote == '"' && m_rest.front() == '$') {
        m_variables.expand_one(m_rest, word);
      } else if (quote == '"' && (m_rest.starts_with("\\\n") || m_rest.starts_with("\\\r\n"))) {
        m_rest.remove_prefix(m_rest.find('\n') + 1);
      } else {
        const bool is_escape = quote == '"' && m_rest.size() > 1 && m_rest[0] == '\\' &&
                               contains("\"\\$`", m_rest.substr(1, 1));
        m_rest.remove_prefix(is_escape ? 1 : 0);
        take_character(word);
      }
    }
    m_rest.remove_prefix(1);
  }

  void take_character(Word& word) {
    word.text += m_rest.front();
    m_rest.remove_prefix(1);
  }

  void add(Word word) {
    document::check_word_count(m_launch.argv.size() + 1, word.where);
    note_wide_text(word, m_launch);
    m_launch.argv.push_back(std::move(word));
  }

  /// The comment's own line if it has words, and else the next line that has.
  Location statement_for(Location comment) const {
    const auto first = std::ranges::lower_bound(m_launch.argv, comment.line_offset(), {},
                                                [](const Word& word) { return word.where.offset; });
    return first == m_launch.argv.end() ? Location{}
                                        : m_file.span(first->where.line_offset(), first->where.line_text().size());
  }

  const SourceFile& m_file;
  std::string_view m_rest;
  document::Variables m_variables;
  std::vector<Location> m_comments;
  Launch m_launch;
};

/// Whether the flags set up inference and say nothing of training.
bool is_for_inference(const Launch& launch) {
  const auto has = [&](std::string_view start) {
    return std::ranges::any_of(launch.argv, [start](const Word& word) { return word.text.starts_with(start); });
  };
  return has("--inference-") && !has("--train-") && !has("--lr") && !has("--global-batch-size");
}

}  // namespace

Launch read_flag_file(const SourceFile& file, const ReadOptions& options) {
  Launch launch = FlagFileReader(file, options).run();
  if (is_for_inference(launch)) {
    launch.entry = Word{.text = "gpt_inference.py", .where = launch.where};
  }
  return launch;
}

}  // namespace trainplan
