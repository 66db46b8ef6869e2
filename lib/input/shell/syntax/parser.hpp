#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "input/shell/syntax/tree.hpp"

namespace trainplan::shell {

/// Bash's grammar, by recursive descent. Commands are in commands.cpp and words in words.cpp.
class Parser {
public:
  Parser(Script& script, Budget& budget) : m_script(script), m_budget(budget), m_text(script.code.bytes()) {}

  void read_script();
  WordNode read_document();

private:
  /// Where a word that is not in quotes ends.
  enum class Ending { operators, regex, stops };
  enum class Quotes { plain, operand, document };
  struct Failure {};

  bool at_end() const { return m_at >= m_text.size(); }
  char peek(std::size_t ahead = 0) const { return m_at + ahead < m_text.size() ? m_text[m_at + ahead] : '\0'; }
  bool looks_at(std::string_view token) const {
    return !at_end() && m_text[m_at] == token.front() && m_text.substr(m_at).starts_with(token);
  }
  bool take(std::string_view token);
  static bool is_operator(char c);
  Budget::Level nest();
  [[noreturn]] void fail(Span span, std::string message);
  [[noreturn]] void fail_unexpected();
  [[noreturn]] void fail_unclosed(std::size_t start, std::string_view opener);

  void skip_blanks();
  void skip_lines();
  void read_document_bodies();
  std::string_view peek_keyword() const;
  bool take_keyword(std::string_view keyword);
  void expect(std::string_view closer, std::size_t start);
  bool at_list_end() const;

  void read_commands(std::vector<Command>& commands);
  Command read_list();
  Command read_body();
  Command read_and_or();
  Command read_pipeline();
  Command read_command();
  bool read_compound(Command& command);
  void read_conditional(Command& command);
  void read_for(Command& command);
  void read_selection(Command& command);
  void read_test(Command& command);
  void read_function(Command& command, std::string_view name);
  void read_simple(Command& command);
  bool read_redirection(Command& command);
  bool read_assignment(std::vector<Assignment>& assignments);
  void read_elements(Assignment& array);

  bool at_word() const;
  WordNode read_word(Ending ending = Ending::operators, std::string_view stops = {});
  /// Keeps a copy of the word if it has wide text.
  void note_word(const WordNode& word, WideWord::Role role);
  void note_last_word(const Command& command);
  /// Reads up to `end`, which the caller has found by matching brackets.
  WordNode read_range(std::size_t end);
  std::size_t find_closer(std::size_t open) const;
  std::size_t arithmetic_end(std::size_t open) const;
  std::size_t placeholder_end(bool is_value) const;
  void add_part(WordNode& word, Part part);
  Expansion& add_expansion(WordNode& word, Part::Kind kind, bool is_quoted);
  void read_quoted(WordNode& word, Quotes quotes);
  void read_single_quotes(WordNode& word, Part::Kind kind);
  void read_backquotes(WordNode& word, bool is_quoted);
  void read_substitution(WordNode& word, Part::Kind kind, bool is_quoted);
  void read_dollar(WordNode& word, bool is_quoted);
  void read_braces(Expansion& expansion, bool is_quoted);
  std::string_view read_parameter_name(bool is_braced);

  Script& m_script;
  Budget& m_budget;
  std::string_view m_text;
  std::size_t m_at = 0;
  Budget::Parsing m_parsing{m_budget, m_script.code, m_at};
  int m_depth = 0;
  /// A quote that the opening quote of the next assignment has closed. If the script fails to parse, that is why.
  std::optional<std::size_t> m_suspect_quote;
  /// Their bodies start after the next newline.
  std::vector<HereDocument*> m_open_documents;
};

}  // namespace trainplan::shell
