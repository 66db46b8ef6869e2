#include "input/shell/run/expansion.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "input/shell/run/arithmetic.hpp"
#include "input/shell/run/flow.hpp"
#include "input/shell/run/printing.hpp"

namespace trainplan::shell {
namespace {

Text code_in_backquotes(const Script& script, const Part& part) {
  const std::string_view bytes = script.code.bytes();
  const std::string_view escapable = part.is_quoted ? "$`\\\"" : "$`\\";
  Text code;
  std::size_t begin = part.span.begin + 1;
  for (std::size_t at = begin; at + 2 < part.span.end; ++at) {
    if (bytes[at] == '\\' && contains(escapable, bytes.substr(at + 1, 1))) {
      code.append(script.code, begin, at);
      begin = ++at;
    }
  }
  code.append(script.code, begin, part.span.end - 1);
  return code;
}

Text substitute_command(Shell& shell, const Part& part) {
  const Override not_a_call(shell.commands_since_call, shell.commands_since_call);
  const Override no_target(shell.assignment_target, {});
  const Override<Watcher*> unwatched(shell.watcher, nullptr);
  const Text printed = capture(shell, [&] {
    shell.state.options.exits_on_error = false;
    if (part.kind == Part::Kind::backquotes) {
      run_string(shell, code_in_backquotes(*shell.script, part));
    } else {
      run_command(shell, *part.expansion->body);
    }
  });
  return printed.slice(0, printed.bytes().find_last_not_of('\n') + 1);
}

Text expand_part(Shell& shell, const Part& part) {
  const Script& script = *shell.script;
  switch (part.kind) {
    case Part::Kind::literal:
      return script.code.slice(part.span.begin, part.span.end);
    case Part::Kind::escapes:
      return decode_escapes(script.code.slice(part.span.begin, part.span.end));
    case Part::Kind::arithmetic:
      return text_of(shell, evaluate(shell, expand_text(shell, part.expansion->operands.front()), Unset::unknown),
                     script.place(part.span));
    case Part::Kind::process:
      return shell.opaque("<(...)", Unknown::Kind::word, script.place(part.span));
    case Part::Kind::placeholder:
      return {shell.keep({.kind = Unknown::Kind::word,
                          .shown = "<...>",
                          .needs = "a value in place of the placeholder",
                          .is_placeholder = true}),
              script.place(part.span)};
    default:
      return substitute_command(shell, part);
  }
}

class Splitter {
public:
  Splitter(Shell& shell, Fields& fields) : m_shell(shell), m_fields(fields) {}

  void split(Pieces& pieces, Location word) {
    m_word = word;
    const std::size_t first = m_fields.size();
    for (Piece& piece : pieces) {
      if (piece.kind == Piece::Kind::boundary) {
        finish();
      } else if (piece.kind == Piece::Kind::expanded) {
        split_text(piece.text);
      } else {
        add(std::move(piece.text), piece.kind == Piece::Kind::quoted);
      }
    }
    finish();
    join_doubtful_splits(m_shell.budget, m_fields, first);
  }

private:
  void split_text(const Text& text) {
    const auto separators = field_separators(m_shell);
    if (!separators) {
      add(m_shell.opaque("$IFS", Unknown::Kind::block, m_word), false);
      return;
    }
    const std::string_view bytes = text.bytes();
    m_shell.budget.spend(bytes.size() * separators->size() / 4);
    const auto is_separator = [&, are_blanks = *separators == " \t\n"](char c) {
      return are_blanks ? is_blank(c) : separators->find(c) != std::string::npos;
    };
    bool follows_blank_split = false;
    for (std::size_t begin = 0; begin < bytes.size();) {
      auto end = static_cast<std::size_t>(std::ranges::find_if(bytes.substr(begin), is_separator) - bytes.begin());
      if (end > begin) {
        add(text.slice(begin, end), false);
        follows_blank_split = false;
      }
      if (end < bytes.size() && is_blank(bytes[end])) {
        follows_blank_split |= m_is_open;
        finish();
        while (end + 1 < bytes.size() && bytes[end + 1] == bytes[end]) {
          ++end;
        }
      } else if (end < bytes.size()) {
        // Any other separator ends a field even if it is empty.
        m_is_open |= !follows_blank_split;
        follows_blank_split = false;
        finish();
      }
      begin = end + 1;
    }
  }

  void add(Text text, bool is_quoted) {
    if (!is_quoted) {
      const Unknown* unknown = text.unknown();
      m_is_open_ended |= unknown != nullptr && unknown->kind == Unknown::Kind::block;
      for (const char c : text.bytes()) {
        m_has_star |= c == '*';
        m_has_wildcard |= c == '*' || c == '?' || c == '[' || c == '(';
      }
    }
    m_is_quoted |= is_quoted;
    m_is_open = true;
    if (m_text.empty()) {
      m_text = std::move(text);
    } else {
      m_text.append(text);
      m_shell.budget.check_string(m_text.size());
    }
  }

  /// A list like [1]*4 matches no file, and nor does the argument of `let n=8/2*3`.
  bool is_likely_pattern(std::string_view word) const {
    if (!m_has_wildcard || looks_like_flag(word) || contains(word.substr(0, word.find('/')), "=")) {
      return false;
    }
    if (std::ranges::any_of(word, is_letter)) {
      m_shell.note(&Footprint::may_match_files);
    }
    return m_has_star && (contains(word, "/") || contains(word, "*.") || word == "*");
  }

  void finish() {
    if (!m_is_open) {
      return;
    }
    Field field{std::exchange(m_text, {}), Field::Count::one, m_word};
    const std::string_view bytes = field.text.bytes();
    if (is_likely_pattern(bytes)) {
      // Which files match is known only where the job runs.
      field.text = m_shell.opaque("a file pattern", Unknown::Kind::block, field.place());
      field.count = Field::Count::any;
    } else if (!m_is_quoted && field.text.is_only_unset()) {
      field.count = Field::Count::none;
    } else if (m_is_open_ended && !field.text.has_content()) {
      field.count = Field::Count::any;
    }
    m_shell.budget.spend(Budget::k_node_bytes);
    if (m_fields.size() >= limits::k_words) {
      m_shell.budget.refuse(fmt::format("a command has more words than the limit of {}", limits::k_words));
    }
    m_fields.push_back(std::move(field));
    m_is_open = m_is_quoted = m_is_open_ended = m_has_star = m_has_wildcard = false;
  }

  Shell& m_shell;
  Fields& m_fields;
  Location m_word;
  Text m_text;
  bool m_is_open = false;
  bool m_is_quoted = false;
  bool m_is_open_ended = false;
  bool m_has_star = false;
  bool m_has_wildcard = false;
};

}  // namespace

void join_doubtful_splits(Budget& budget, Fields& fields, std::size_t first) {
  const auto is_loose = [](const Text& text, bool at_front) {
    const Unknown* edge = text.runs().size() < 2 ? nullptr
                                                 : (at_front ? text.runs().front() : text.runs().back()).unknown;
    return edge != nullptr && edge->may_lack_blank;
  };
  std::size_t last = first;
  for (std::size_t next = first + 1; next < fields.size(); ++next) {
    if (++last != next) {
      fields[last] = std::move(fields[next]);
    }
    for (; last > first && (is_loose(fields[last - 1].text, false) || is_loose(fields[last].text, true)); --last) {
      budget.spend(fields[last].text.weight());
      fields[last - 1].text.append(fields[last].text);
    }
  }
  fields.resize(std::min(last + 1, fields.size()));
}

std::optional<std::string> field_separators(Shell& shell) {
  const Variable* variable = shell.find("IFS");
  const Item* item = variable != nullptr ? variable->find(0) : nullptr;
  if (item == nullptr) {
    return " \t\n";
  }
  shell.budget.spend(item->field.text.size());
  return item->field.text.unknown() == nullptr ? std::optional(item->field.text.value()) : std::nullopt;
}

void expand_word(Shell& shell, const WordNode& word, Pieces& pieces) {
  const auto level = shell.nest();
  for (const Part& part : word.parts) {
    if (part.kind == Part::Kind::parameter) {
      expand_parameter(shell, part, pieces);
      continue;
    }
    Text text = expand_part(shell, part);
    shell.budget.spend(text.weight());
    const bool is_literal = part.kind == Part::Kind::literal && !part.is_quoted;
    if (is_literal && &part == word.parts.data() && (text.bytes().starts_with("~/") || text.bytes() == "~")) {
      pieces.push_back({shell.value_of("HOME", text.place()), Piece::Kind::quoted});
      text = text.slice(1);
    } else if (is_literal && &part == word.parts.data() && text.bytes().starts_with('~') && shell.is_for_any_node()) {
      text = shell.opaque("a user's home", Unknown::Kind::word, text.place());
    }
    pieces.push_back({std::move(text), part.is_quoted ? Piece::Kind::quoted
                                       : is_literal   ? Piece::Kind::literal
                                                      : Piece::Kind::expanded});
  }
}

Fields expand_fields(Shell& shell, std::span<const WordNode> words) {
  Fields fields;
  fields.reserve(words.size());
  Splitter splitter(shell, fields);
  Pieces pieces;
  const auto has_brace = [](const Piece& piece) {
    return piece.kind == Piece::Kind::literal && contains(piece.text.bytes(), "{");
  };
  for (const WordNode& word : words) {
    pieces.clear();
    expand_word(shell, word, pieces);
    const Location place = shell.script->place(word.span);
    if (std::ranges::none_of(pieces, has_brace)) {
      splitter.split(pieces, place);
      continue;
    }
    for (Pieces& alternative : expand_braces(shell, pieces)) {
      splitter.split(alternative, place);
    }
  }
  return fields;
}

Text expand_text(Shell& shell, const WordNode& word) {
  Pieces pieces;
  pieces.reserve(word.parts.size());
  expand_word(shell, word, pieces);
  if (pieces.size() == 1) {
    return std::move(pieces.front().text);
  }
  Text text;
  for (const Piece& piece : pieces) {
    text.append(piece.text);
    shell.budget.check_string(text.size());
  }
  return text;
}

Pattern expand_pattern(Shell& shell, const WordNode& word, std::string_view specials) {
  Pieces pieces;
  expand_word(shell, word, pieces);
  Pattern pattern;
  for (const Piece& piece : pieces) {
    shell.assume_empty(piece.text);
    pattern.unknown = pattern.unknown != nullptr ? pattern.unknown : piece.text.unknown();
    for (const char c : piece.text.value()) {
      if (piece.kind == Piece::Kind::quoted && specials.find(c) != std::string_view::npos) {
        pattern.text += '\\';
      }
      pattern.text += c;
    }
  }
  return pattern;
}

}  // namespace trainplan::shell
