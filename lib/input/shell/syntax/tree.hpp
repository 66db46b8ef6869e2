#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "input/shell/budget.hpp"
#include "input/shell/traced_text.hpp"

namespace trainplan::shell {

/// Offsets into Script::code.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct Command;
struct Expansion;

struct Part {
  enum class Kind : std::uint8_t {
    literal,
    escapes,      ///< The inside of $'...'.
    parameter,    ///< $X and ${X...}.
    command,      ///< $(...).
    backquotes,   ///< Bash parses these only when it runs them.
    arithmetic,   ///< $((...)).
    process,      ///< <(...).
    placeholder,  ///< <path>. It is no shell syntax, but the rest of the script is still worth reading.
  };

  Kind kind = Kind::literal;
  bool is_quoted = false;
  Span span;
  const Expansion* expansion = nullptr;
};

struct WordNode {
  std::vector<Part> parts;
  Span span;
};

struct Assignment {
  /// Empty for an element of an array.
  std::string_view name;
  std::optional<WordNode> subscript;
  bool is_append = false;
  bool is_array = false;
  WordNode value;
  std::vector<Assignment> elements;
  Span span;
};

struct HereDocument {
  std::string delimiter;
  bool is_quoted = false;
  bool strips_tabs = false;
  Span body;
};

struct Redirection {
  /// `duplicate` is `>&2`, and `other` is for neither standard input nor standard output.
  enum class Kind : std::uint8_t { output, append, duplicate, input, here_string, here_document, other };

  Kind kind = Kind::other;
  WordNode target;
  const HereDocument* document = nullptr;

  bool is_output() const { return kind == Kind::output || kind == Kind::append || kind == Kind::duplicate; }
};

struct Command {
  enum class Kind : std::uint8_t {
    simple,
    list,
    and_or,
    pipeline,
    subshell,
    conditional,  ///< Children: condition, body, and so on, then perhaps the `else` body.
    while_loop,   ///< Children: condition, body.
    until_loop,
    for_loop,      ///< `name` runs over `words`.
    counted_loop,  ///< for ((words[0]; words[1]; words[2]))
    selection,     ///< `case words[0]`. Each child is a list, with its patterns as `words`.
    function,
    arithmetic,
    test,  ///< [[ words ]]
  };
  /// In an and-or list, what comes before the command. In a `case`, what ends the arm.
  enum class Link : std::uint8_t { none, on_success, on_failure, fall_through, keep_testing };

  Kind kind = Kind::simple;
  Link link = Link::none;
  bool is_negated = false;
  bool is_background = false;
  /// A `for` loop without `in`.
  bool takes_arguments = false;
  Span span;
  std::string_view name;
  std::vector<Assignment> assignments;
  std::vector<WordNode> words;
  /// The assignments among the arguments of `export`, `local` and their kin.
  std::vector<Assignment> declarations;
  std::vector<Redirection> redirections;
  std::vector<Command> children;
};

/// The details of a part that is not literal.
struct Expansion {
  std::string_view name;
  /// `#` for a length or `!` for indirection.
  char prefix = 0;
  std::optional<WordNode> subscript;
  /// `:-`, `##`, `//` and so on. It is `bad` for what bash refuses or trainplan does not follow.
  std::string_view operation;
  std::vector<WordNode> operands;
  std::unique_ptr<Command> body;
};

/// A word with bytes beyond ASCII, and what it is to bash.
struct WideWord {
  enum class Role : std::uint8_t {
    name,      ///< Of a command.
    operand,   ///< Of a test, a loop, a `case` or a builtin that changes the shell.
    value,     ///< Of an assignment.
    argument,  ///< Of any other command but those that print, or an element of an array.
  };

  WordNode word;
  Role role;
};

struct SyntaxError {
  Span span;
  std::string message;
};

/// A file, or a string that is run as code. The tree points into it, so it stays where it is made.
struct Script {
  explicit Script(Text text) : code(std::move(text)) {}
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  Text code;
  /// Null for a string.
  const SourceFile* file = nullptr;
  /// The commands before the first syntax error, which bash runs before it sees the error.
  std::vector<Command> commands;
  std::optional<SyntaxError> error;
  std::vector<Span> comments;
  std::vector<Span> placeholders;
  /// It is a file with bytes beyond ASCII. Only then are `wide_words` kept, those of a faulty command included.
  bool has_wide_text = false;
  std::vector<WideWord> wide_words;
  std::vector<std::unique_ptr<Expansion>> expansions;
  std::vector<std::unique_ptr<HereDocument>> documents;

  std::string_view view(Span span) const { return code.bytes().substr(span.begin, span.end - span.begin); }
  Location place(Span span) const { return code.place(span.begin, span.end); }
};

void parse_script(Script& script, Budget& budget);
/// Reads the whole of the code as the body of a here-document.
WordNode parse_document(Script& script, Budget& budget);

}  // namespace trainplan::shell
