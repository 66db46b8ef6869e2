#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

/// Reads Python as text. Nothing is ever imported or run.
namespace trainplan::python {

/// A string, a run of ASCII letters, digits and underscores, or any other single character.
struct Token {
  /// A string's is what stands between its quotes.
  std::string_view text;
  bool is_string = false;

  bool is(std::string_view code) const { return !is_string && text == code; }
  bool is_name() const;
  bool opens() const { return is("(") || is("[") || is("{"); }
  bool closes() const { return is(")") || is("]") || is("}"); }
};

using Tokens = std::span<const Token>;

/// A logical line. The lines of the block under it follow it, up to `block_end`.
struct Line {
  Tokens tokens;
  std::size_t block_end = 0;

  /// The name that a `def` or `class` line defines. Empty for any other.
  std::string_view defined_name() const;
};

/// Comments, lines made only of strings, and a comma before a closing bracket are left out. The lines point into
/// `tokens`, and those into the text, whose lines must end in line feeds.
std::vector<Line> logical_lines(std::string_view text, std::vector<Token>& tokens);

/// What stands between the bracket at `open` and its partner, or the end.
Tokens inside(Tokens tokens, std::size_t open);
/// Splits at each separator that stands outside all brackets.
std::vector<Tokens> split_at(Tokens tokens, std::string_view separator);
bool mentions(Tokens tokens, std::string_view code);

}  // namespace trainplan::python
