#include "input/shell/launch/early_end.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "input/shell/launch/rules.hpp"

namespace trainplan::shell {

void report_early_end(const Call& before, const Call& rest, Launch& launch) {
  const Script& script = *before.script;
  const std::size_t end = before.command->span.end;
  const Location last = script.place({end - 1, end});
  const Label lost{rest.script->place(rest.command->words.front().span), "bash takes this for a new command"};
  launch.has_lost_flags = true;
  for (Diagnostic& finding : launch.diagnostics) {
    if (finding.rule == &k_stray_backslash && finding.primary.where.file == last.file &&
        finding.primary.where.line() == last.line()) {
      finding.message += " and the command ends";
      finding.related.push_back(lost);
      return;
    }
  }
  const std::string_view gap = script.view({end, std::max(end, rest.command->span.begin)});
  const std::size_t next = std::min(gap.find_first_not_of(" \t"), gap.size());
  const std::size_t text = gap.find_first_not_of(" \t\\\n");
  const bool is_continued = gap.substr(next).starts_with("\\\n");
  Diagnostic finding(k_lost_backslash, last, "this line ends without a backslash, so the job starts without the rest");
  finding.help = "add ` \\` at the end of the line";
  if (text != std::string_view::npos && gap[text] == '#' && (is_continued || text == next)) {
    finding = {k_comment_ends_command, script.place({end + text, end + std::min(gap.find('\n', text), gap.size())}),
               "this comment ends the command, so the job starts without the rest"};
    finding.help = "move the comment above the command, or keep the flags in an array, where comments work";
  } else if (is_continued) {
    finding.primary.where = script.place({end + next, end + next + 1});
    finding.message = "an empty line follows this backslash and ends the command, so the job starts without the rest";
    finding.help = "remove the empty line";
  } else if (script.file == nullptr) {
    finding.notes.emplace_back("the string is run as a command, and a line break in it ends that command");
  }
  finding.related.push_back(lost);
  launch.diagnostics.push_back(std::move(finding));
}

void find_swallowed_flags(const Call& call, Launch& launch) {
  const Script& script = *call.script;
  const auto comment = std::ranges::lower_bound(script.comments, call.command->span.end, {}, &Span::begin);
  if (script.file != nullptr || comment == script.comments.end() ||
      !trim(script.view({call.command->span.end, comment->begin})).empty()) {
    return;
  }
  const Location start = script.code.slice(comment->begin, comment->begin + 1).source();
  const std::size_t flag = script.view(*comment).rfind(" --");
  if (!start || flag == std::string_view::npos) {
    return;
  }
  const Location last = script.place({comment->begin + flag + 1, comment->begin + flag + 3});
  if (last && (last.file != start.file || last.line() != start.line())) {
    Diagnostic finding(k_comment_ends_command, start,
                       "the lines are joined before they run, so this comment hides the rest");
    finding.related.push_back({last, "the job never gets this"});
    finding.help = "move the comment out of the string";
    launch.diagnostics.push_back(std::move(finding));
    launch.has_lost_flags = true;
  }
}

}  // namespace trainplan::shell
