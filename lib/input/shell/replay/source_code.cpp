#include "input/shell/replay/source_code.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "input/shell/syntax/walk.hpp"

namespace trainplan::shell {

namespace {

/// Whether the $BASH_SOURCE at that offset is this script's own, and not text for a script that it writes.
bool is_own_source(const Script& script, std::size_t offset) {
  std::string_view before = script.view({0, offset});
  before.remove_suffix(before.ends_with("{#") ? 2 : before.ends_with('{') ? 1 : 0);
  return before.ends_with('$') && !before.ends_with("\\$") &&
         std::ranges::none_of(script.documents, [&](const auto& document) {
           return document->is_quoted && document->body.begin <= offset && offset < document->body.end;
         });
}

void append_code(std::string& code, const Script& script, Span span) {
  constexpr std::string_view k_source = "BASH_SOURCE";
  const std::string_view text = script.view({0, span.end});
  for (auto at = text.find(k_source, span.begin); at != std::string_view::npos; at = text.find(k_source, span.begin)) {
    code.append(script.view({span.begin, at})).append(is_own_source(script, at) ? k_script_path_variable : k_source);
    span.begin = at + k_source.size();
  }
  code.append(script.view(span));
}

/// Looks at the tree of a planned script's code.
template <typename Look>
auto with_parsed(std::string_view code, const Look& look) {
  Sources sources;
  const SourceFile& file = sources.add("the planned script", std::string(code));
  Script script(Text::verbatim(file.span(0, code.size())));
  Budget budget(file);
  parse_script(script, budget);
  return look(script);
}

}  // namespace

std::string code_in(const Script& script, Span span) {
  std::string code;
  for (auto comment = std::ranges::lower_bound(script.comments, span.begin, {}, &Span::begin);
       comment != script.comments.end() && comment->end <= span.end; ++comment) {
    append_code(code, script, {span.begin, std::max(span.begin, comment->begin)});
    span.begin = std::max(span.begin, comment->end);
  }
  append_code(code, script, span);
  return code;
}

std::string code_of(const Script& script, const Command& command, std::string_view suffix) {
  std::string code = (command.is_negated ? "! " : "") + code_in(script, command.span);
  code.append(command.is_background ? " &" : suffix);
  walk({&command, 1}, [&](const Command& inner) {
    for (const Redirection& redirection : inner.redirections) {
      if (const HereDocument* document = redirection.document;
          document != nullptr && document->body.begin >= command.span.end) {
        code.append("\n").append(code_in(script, document->body)).append(document->delimiter);
      }
    }
  });
  return code;
}

void add_names_in(std::string_view code, Names& names) {
  for (auto begin = code.begin(); begin != code.end();) {
    const auto end = std::find_if_not(begin, code.end(), is_name_character);
    if (is_variable_name({begin, end})) {
      names.emplace(begin, end);
    }
    begin = std::find_if(end, code.end(), is_name_character);
  }
}

std::size_t count_expansions(std::string_view code, std::string_view name) {
  return with_parsed(code, [&](const Script& script) {
    return static_cast<std::size_t>(
      std::ranges::count_if(script.expansions, [&](const auto& expansion) { return expansion->name == name; }));
  });
}

std::string first_placeholder(std::string_view code) {
  return with_parsed(code, [](const Script& script) {
    return std::string(script.placeholders.empty() ? "" : script.view(script.placeholders.front()));
  });
}

std::string interpreter_options(const Script& script) {
  const std::string_view code = script.code.bytes();
  std::string letters;
  for (const std::string_view word : split_words(code.starts_with("#!") ? code.substr(0, code.find('\n')) : "")) {
    letters += word == "--login" ? "l" : word.starts_with('-') && !word.starts_with("--") ? word : "";
  }
  std::erase_if(letters, [](char letter) { return !contains("elu", {&letter, 1}); });
  return letters;
}

}  // namespace trainplan::shell
