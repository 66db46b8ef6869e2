#include "input/shell/launch/suppressions.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/syntax/walk.hpp"

namespace trainplan::shell {
namespace {

/// Each costs a walk through the script, and a copy in each launch.
constexpr std::size_t k_most_suppressions = 200;

/// The statement on the comment's line, or else the next. Inside an array, that is one line of the array.
Span statement_for(const Script& script, Span comment) {
  const std::string_view code = script.code.bytes();
  const std::size_t line_start = code.rfind('\n', comment.begin) + 1;
  const bool is_trailing = !trim(code.substr(line_start, comment.begin - line_start)).empty();
  Span statement;
  bool is_in_array = false;
  walk(script.commands, [&](const Command& command) {
    const bool is_simple = command.kind == Command::Kind::simple;
    const Span span = command.span;
    is_in_array |= is_simple && span.begin < comment.begin && comment.begin < span.end;
    const bool is_about = is_trailing ? is_simple && span.end >= line_start && span.end <= comment.begin
                                      : statement.end == 0 && span.begin > comment.begin;
    if (is_about) {
      statement = {statement.end == 0 ? span.begin : statement.begin, span.end};
    }
  });
  if (!is_in_array) {
    return statement;
  }
  if (is_trailing) {
    return {line_start, comment.begin};
  }
  const std::size_t next = std::min(code.find_first_not_of(" \t\n", comment.end), code.size());
  return {next, std::min(code.find('\n', next), code.size())};
}

Location place_in_file(const Script& script, Span span) {
  if (span.end <= span.begin) {
    return {};
  }
  const Location first = script.place({span.begin, span.begin + 1});
  return script.file->span(first.offset, script.place({span.end - 1, span.end}).offset + 1 - first.offset);
}

}  // namespace

void add_suppressions(const Trace& trace, std::vector<Launch>& launches) {
  std::vector<Suppression> suppressions;
  std::size_t searches = 0;
  for (const Script* script : trace.scripts) {
    for (const Span comment : script->comments) {
      if (script->file == nullptr || !contains(script->view(comment), "trainplan") ||
          ++searches > k_most_suppressions) {
        continue;
      }
      const Location statement = place_in_file(*script, statement_for(*script, comment));
      if (auto suppression = read_suppression(place_in_file(*script, comment), statement)) {
        suppressions.push_back(std::move(*suppression));
      }
    }
  }
  for (Launch& launch : launches) {
    launch.suppressions = suppressions;
  }
}

}  // namespace trainplan::shell
