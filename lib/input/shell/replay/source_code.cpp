#include "input/shell/replay/source_code.hpp"

#include <algorithm>

#include "base/ascii.hpp"
#include "base/text.hpp"
#include "input/shell/syntax/walk.hpp"

namespace trainplan::shell {

std::string code_in(const Script& script, Span span) {
  std::string code;
  for (auto comment = std::ranges::lower_bound(script.comments, span.begin, {}, &Span::begin);
       comment != script.comments.end() && comment->end <= span.end; ++comment) {
    code += script.view({span.begin, std::max(span.begin, comment->begin)});
    span.begin = std::max(span.begin, comment->end);
  }
  return replace_all(code.append(script.view(span)), "BASH_SOURCE", k_script_path_variable);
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
  Sources sources;
  const SourceFile& file = sources.add("the planned script", std::string(code));
  Script script(Text::verbatim(file.span(0, code.size())));
  Budget budget(file);
  parse_script(script, budget);
  return static_cast<std::size_t>(
    std::ranges::count_if(script.expansions, [&](const auto& expansion) { return expansion->name == name; }));
}

}  // namespace trainplan::shell
