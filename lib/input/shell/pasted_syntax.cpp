#include "input/shell/pasted_syntax.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/launch/launcher.hpp"

namespace trainplan::shell {
namespace {

using Role = WideWord::Role;

/// A look-alike in its word, as that would be with all of them retyped and without any comment.
struct Setting {
  Role role;
  std::string_view before;
  std::string_view after;
  /// Nothing else in the word is beyond ASCII, so its wide characters are not those of a name or a sentence.
  bool is_narrow;

  bool is_first() const { return trim(before).empty(); }
  bool is_last() const { return trim(after).empty(); }
  bool is_command_syntax() const { return role == Role::name || role == Role::operand; }
};

bool starts_command(std::string_view text) {
  const std::size_t end = text.find_first_of("= ");
  return end != text.npos && text[end] == '=' ? is_variable_name(text.substr(0, end)) : is_runner(text.substr(0, end));
}

bool would_be_syntax(char meant, const Setting& at) {
  if (meant == ' ' || meant == 0) {
    const bool parts_words = at.role != Role::value || meant == 0 || starts_command(trim(at.after));
    return at.is_first() || at.is_last() || (at.is_narrow && parts_words) ||
           (at.role == Role::name && is_variable_name(at.before));
  }
  if (meant == '=' && at.is_command_syntax() && is_variable_name(trim(at.before))) {
    return true;
  }
  if (meant == ';' && at.is_last() && !at.is_first()) {
    return at.role != Role::argument;
  }
  if (!at.is_narrow) {
    return false;
  }
  const bool is_in_expansion = at.before.ends_with('$') || at.before.starts_with("$(") || at.before.starts_with("${");
  if (is_name_character(meant) || meant == '$' || (is_in_expansion && contains("(){}", {&meant, 1})) ||
      (meant == '\\' && at.is_first() && at.is_last())) {
    return true;
  }
  if (at.role == Role::name) {
    return !contains(at.before, "/");
  }
  return at.role == Role::operand && (std::ranges::none_of(at.before, is_name_character) || meant == ';' ||
                                      ((meant == ')' || meant == ']') && at.is_last()));
}

/// What would close the quote or the array that this opens, or 0.
char closer_of(char meant, const Setting& at) {
  if ((meant == '"' || meant == '\'') && (at.is_first() || at.before.ends_with('='))) {
    return meant;
  }
  return meant == '(' && at.role == Role::value && at.is_first() && !contains(at.after, ")") ? ')' : '\0';
}

class PastedSyntaxFinder {
public:
  explicit PastedSyntaxFinder(const Script& script)
      : m_script(script), m_code(script.code.bytes()), m_lookalikes(find_lookalikes(m_code)) {
    std::erase_if(m_lookalikes, [](const Lookalike& lookalike) { return lookalike.character == '\r'; });
  }

  std::vector<PastedSyntax> run() {
    constexpr std::size_t k_most_words = 2000;
    constexpr std::size_t k_longest_word = 1000;
    std::vector<const WideWord*> words;
    const std::size_t end = end_of_code();
    for (const WideWord& wide : m_script.wide_words) {
      const Span span = wide.word.span;
      if (words.size() < k_most_words && span.begin < end && span.end - span.begin <= k_longest_word) {
        words.push_back(&wide);
      }
    }
    std::ranges::stable_sort(words, {}, [](const WideWord* wide) { return wide->word.span.begin; });
    for (const WideWord* wide : words) {
      read_word(*wide);
    }
    return std::move(m_found);
  }

private:
  /// Notes are sometimes kept after a final `exit`.
  std::size_t end_of_code() const {
    const auto exit = std::ranges::find_if(m_script.commands, [&](const Command& command) {
      return command.kind == Command::Kind::simple && !command.words.empty() &&
             m_script.view(command.words[0].span) == "exit";
    });
    return exit != m_script.commands.end() ? exit->span.end : m_code.size();
  }

  std::span<const Lookalike> lookalikes_in(Span span) const {
    return {std::ranges::lower_bound(m_lookalikes, span.begin, {}, &Lookalike::offset),
            std::ranges::lower_bound(m_lookalikes, span.end, {}, &Lookalike::offset)};
  }

  void read_word(const WideWord& wide) {
    const auto& [word, role] = wide;
    std::string retyped;
    std::vector<std::pair<Lookalike, std::size_t>> bare;
    std::size_t copied = word.span.begin;
    for (const Part& part : word.parts) {
      const bool is_bare = part.kind == Part::Kind::literal && !part.is_quoted;
      for (const Lookalike& lookalike : lookalikes_in(is_bare ? part.span : Span{})) {
        retyped += m_code.substr(copied, lookalike.offset - copied);
        bare.emplace_back(lookalike, retyped.size());
        retyped += lookalike.meant != 0 ? lookalike.meant : ' ';
        copied = std::min(lookalike.offset + lookalike.size, word.span.end);
      }
    }
    retyped += m_script.view({copied, word.span.end});

    const auto starts_comment = [&](const auto& each) {
      const std::string_view rest = std::string_view(retyped).substr(each.second);
      return (each.first.meant == ' ' && rest.starts_with(" #")) ||
             (each.second == 0 && role != Role::value && rest.starts_with('#'));
    };
    const auto comment = std::ranges::find_if(bare, starts_comment);
    const std::string_view code = std::string_view(retyped).substr(
      0, comment != bare.end() ? comment->second : retyped.size());
    for (const auto& [lookalike, position] : std::span(bare.begin(), comment)) {
      read_lookalike(lookalike, {role, code.substr(0, position), code.substr(position + 1), is_ascii(code)});
    }
    if (comment != bare.end() && comment->first.offset >= m_done) {
      add(comment->first, role != Role::argument);
      m_done = m_code.find('\n', m_done);
    }
  }

  void read_lookalike(Lookalike lookalike, const Setting& at) {
    if (lookalike.offset < m_done) {
      return;
    }
    if (const char closer = closer_of(lookalike.meant, at); closer != 0) {
      read_pair(lookalike, closer, at.is_command_syntax());
    } else if (would_be_syntax(lookalike.meant, at)) {
      // A blank beside the = would cancel the assignment.
      const bool is_beside_sign = at.role == Role::value ? at.is_first()
                                                         : at.role == Role::name && at.after.starts_with('=');
      lookalike.meant = lookalike.meant == ' ' && is_beside_sign ? '\0' : lookalike.meant;
      add(lookalike, at.is_command_syntax());
    }
  }

  /// The closer may be many words or lines further on, and may be in ASCII already.
  void read_pair(const Lookalike& opener, char closer, bool is_plainly_wrong) {
    constexpr std::size_t k_longest_block = 16384;
    const std::size_t begin = opener.offset + opener.size;
    const std::string_view block = m_code.substr(begin, k_longest_block);
    const auto inside = lookalikes_in({begin, begin + std::min(block.find(closer), block.size())});
    const auto pasted_closer = std::ranges::find(inside, closer, &Lookalike::meant);
    if (pasted_closer != inside.end()) {
      add(opener, is_plainly_wrong);
      add(*pasted_closer, is_plainly_wrong);
    } else if (block.find(closer) != std::string_view::npos) {
      add(opener, is_plainly_wrong);
    }
  }

  void add(const Lookalike& lookalike, bool is_plainly_wrong) {
    m_done = lookalike.offset + lookalike.size;
    m_found.push_back({lookalike, m_script.place({lookalike.offset, m_done}), is_plainly_wrong});
  }

  const Script& m_script;
  std::string_view m_code;
  std::vector<Lookalike> m_lookalikes;
  /// The text before this is settled, or would be in quotes or a comment.
  std::size_t m_done = 0;
  std::vector<PastedSyntax> m_found;
};

}  // namespace

std::vector<PastedSyntax> find_pasted_syntax(const Script& script) {
  return script.wide_words.empty() ? std::vector<PastedSyntax>() : PastedSyntaxFinder(script).run();
}

Text retyped_code(const Script& script, const std::vector<PastedSyntax>& pasted) {
  Text code;
  std::size_t copied = 0;
  for (const auto& [lookalike, where, is_plainly_wrong] : pasted) {
    code.append(script.code, copied, lookalike.offset);
    code.append({&lookalike.meant, lookalike.meant != 0 ? 1U : 0U}, where);
    copied = lookalike.offset + lookalike.size;
  }
  code.append(script.code, copied, script.code.size());
  return code;
}

}  // namespace trainplan::shell
