#include "input/shell/launch/script_mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "input/shell/launch/rules.hpp"
#include "input/shell/launch/unstarted.hpp"
#include "input/shell/launch/variable_mistakes.hpp"
#include "input/text_rules.hpp"
#include "input/wide_text.hpp"

namespace trainplan::shell {
namespace {

constexpr std::size_t k_most_listed = 8;

/// zsh, csh and fish have syntax that bash lacks.
bool is_for_another_shell(const SourceFile& file) {
  const std::string_view first = std::string_view(file.text).substr(0, file.text.find('\n'));
  return first.starts_with("#!") && (contains(first, "zsh") || contains(first, "csh") || contains(first, "fish"));
}

bool ends_in_open_expansion(std::string_view code) {
  while (!code.empty() && is_name_character(code.back())) {
    code.remove_suffix(1);
  }
  return code.ends_with("${");
}

/// Names a look-alike that stands for a quote or a bracket: on the error's line, or closing what is left open.
void blame_pasted_delimiter(const Script& script, Diagnostic& finding) {
  const std::string_view code = script.code.bytes();
  const std::size_t error = std::min(script.error->span.begin, code.size());
  const std::size_t line = code.substr(0, error).rfind('\n') + 1;
  const std::size_t line_end = code.find('\n', error);
  for (const Lookalike& lookalike : find_lookalikes(code)) {
    const std::size_t at = lookalike.offset;
    const auto comment = std::ranges::upper_bound(script.comments, at, {}, &Span::end);
    const bool is_in_comment = comment != script.comments.end() && comment->begin < at;
    const bool is_on_line = at >= line && at < line_end && contains("\"'(){}[];", {&lookalike.meant, 1});
    const bool is_closer = lookalike.meant == '}'
                             ? ends_in_open_expansion(code.substr(0, at))
                             : lookalike.meant == '"' && at > error && script.view(script.error->span) == "\"";
    if (!is_in_comment && (is_on_line || is_closer)) {
      const Location where = script.place({at, at + lookalike.size});
      finding.message += fmt::format("; {} is a letter to bash", lookalike.description());
      finding.related.push_back({where, "retype this in ASCII"});
      return;
    }
  }
}

std::optional<Diagnostic> syntax_error(const Library& library, const Trace& trace, const Found& found) {
  for (const Script* script : trace.scripts) {
    const bool is_main = script == &library.main();
    if (!script->error || std::ranges::count(trace.unreached, script) > 0 ||
        (script->file == nullptr && !mentions_training(script->code.bytes()))) {
      continue;
    }
    Diagnostic finding(k_shell_syntax, script->place(script->error->span), script->error->message);
    const std::size_t parsed = script->commands.empty() ? 0 : script->commands.back().span.end;
    if (is_main && !found.launches.empty() && !mentions_training(script->code.bytes().substr(parsed))) {
      finding.severity = Severity::warning;
      finding.notes.emplace_back("bash stops here, after it has started the job");
    } else if (script->file == nullptr) {
      finding.notes.emplace_back("bash meets this when it runs the string as a command");
    }
    blame_pasted_delimiter(*script, finding);
    if (finding.primary.where.text() == "(") {
      finding.help = "if the parentheses are part of a value, put it in quotes";
    }
    return finding;
  }
  return std::nullopt;
}

std::optional<Diagnostic> unfilled_placeholders(const Trace& trace, std::vector<Label> places) {
  bool stops_bash = false;
  for (const Script* script : trace.scripts) {
    for (const Span span : script->placeholders) {
      places.push_back({script->place(span), {}});
      stops_bash |= script->file != nullptr;
    }
  }
  std::erase_if(places, [](const Label& label) { return !label.where; });
  if (places.empty()) {
    return std::nullopt;
  }
  Diagnostic finding(k_unfilled_placeholder, {}, {});
  for (const Label& label : places) {
    if (!label.text.empty() && finding.flags.size() < Diagnostic::k_most_flags &&
        std::ranges::count(finding.flags, label.text) == 0) {
      finding.flags.push_back(label.text);
    }
  }
  const auto position = [](const Label& label) {
    return std::pair(std::string_view(label.where.file->path), label.where.offset);
  };
  std::ranges::stable_sort(places, {}, position);
  places.erase(std::ranges::unique(places, {}, position).begin(), places.end());
  finding.message = places.size() == 1 ? "a placeholder is still to be filled in"
                                       : fmt::format("{} placeholders are still to be filled in", places.size());
  places.resize(std::min(places.size(), k_most_listed));
  for (Label& label : places) {
    label.text = label.text.empty() ? "" : "for " + label.text;
  }
  finding.primary = places.front();
  finding.related.assign(places.begin() + 1, places.end());
  finding.notes.emplace_back(stops_bash ? "bash takes < and > for redirections, so the script cannot run as it is"
                                        : "everything else was checked");
  return finding;
}

std::optional<Diagnostic> assumed_defaults(const Trace& trace) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const auto& [name, place] : trace.defaults) {
    if (seen.insert(name).second && names.size() < k_most_listed) {
      names.push_back("$" + name);
    }
  }
  if (names.empty()) {
    return std::nullopt;
  }
  if (seen.size() > names.size()) {
    names.push_back(fmt::format("{} more", seen.size() - names.size()));
  }
  Diagnostic finding(k_default_assumed, trace.defaults.front().second,
                     fmt::format("checked with the script's default for {}", join_prose(names, "and")));
  finding.help = "pass --env NAME=VALUE, or --arg VALUE for $1 and so on, to check another value";
  return finding;
}

std::optional<Diagnostic> unread_files(const Trace& trace) {
  if (trace.unread_files.empty()) {
    return std::nullopt;
  }
  const auto& [where, reason] = trace.unread_files.front();
  Diagnostic finding(k_sourced_file_unread, where,
                     fmt::format("this could not be read{}, so variables that the script does not set are unknown",
                                 reason.empty() ? "" : " (" + reason + ")"));
  finding.help = "pass --env NAME=VALUE for those that the launch needs";
  return finding;
}

/// A mistake that several launches share is reported with the first.
void drop_repeated_findings(std::vector<Launch>& launches) {
  std::set<std::tuple<const RuleInfo*, const SourceFile*, std::uint32_t>> seen;
  for (Launch& launch : launches) {
    std::erase_if(launch.diagnostics, [&](const Diagnostic& finding) {
      return !seen.emplace(finding.rule, finding.primary.where.file, finding.primary.where.offset).second;
    });
  }
}

}  // namespace

void add_script_mistakes(const Library& library, const Trace& trace, Found& found) {
  const SourceFile& file = *library.main().file;
  std::optional<Diagnostic> breakage = is_for_another_shell(file) ? std::nullopt : syntax_error(library, trace, found);
  if (!breakage && !library.encoding_faults().empty()) {
    breakage = library.encoding_faults().front();
  }
  if (found.launches.empty()) {
    const std::string_view code = library.main().code.bytes();
    const auto pasted = breakage ? find_pasted_character(code) : std::nullopt;
    if (breakage && mentions_training(pasted ? std::string_view(pasted->retyped) : code)) {
      found.launches.push_back({.where = breakage->primary.where, .is_unreadable = true, .diagnostics = {*breakage}});
      found.declined.clear();
    } else if (const auto unfollowed = find_unfollowed_launch(library, trace, false)) {
      found.launches.push_back(
        {.where = unfollowed->primary.where, .is_unreadable = true, .diagnostics = {*unfollowed}});
      found.declined.clear();
    } else if (const auto& error = library.main().error; error && library.main().place(error->span)) {
      found.tools.clear();
      found.declined = fmt::format("bash cannot parse line {}", library.main().place(error->span).line());
    }
    return;
  }
  if (breakage && breakage->severity == Severity::error) {
    // Whatever is unset or unused may be so for this one reason.
    for (Launch& launch : found.launches) {
      launch.has_lost_flags = true;
      launch.cluster.is_doubtful = true;
    }
  } else {
    add_variable_mistakes(library, trace, found);
  }
  for (const auto& finding : {breakage, unfilled_placeholders(trace, found.placeholders), assumed_defaults(trace),
                              unread_files(trace), find_unfollowed_launch(library, trace, true)}) {
    if (finding) {
      found.launches.front().diagnostics.push_back(*finding);
    }
  }
  for (Launch& launch : library.has_wide_text() ? found.launches : std::span<Launch>()) {
    note_wide_text(launch);
  }
  drop_repeated_findings(found.launches);
}

void blame_line_ends(Location line_end, bool is_mended, std::vector<Launch>& launches) {
  bool is_broken = is_mended;
  for (Launch& launch : launches) {
    for (Word& word : launch.argv) {
      if (contains(word.text, "\r")) {
        word.is_reported = is_broken = true;
      }
    }
    is_broken |= launch.entry && contains(launch.entry->text, "\r");
  }
  for (Launch& launch : is_broken && !is_mended ? launches : std::span<Launch>()) {
    std::erase_if(launch.diagnostics,
                  [](const Diagnostic& finding) { return finding.rule != &text_rules::k_script_encoding; });
    launch.has_lost_flags = true;
  }
  if (!launches.empty()) {
    Diagnostic finding(k_crlf_line_ends, line_end,
                       is_broken ? "the lines end in CRLF, and the carriage returns break the launch"
                                 : "this line ends in CRLF, and bash takes the carriage return for part of it");
    finding.severity = is_broken ? Severity::error : Severity::warning;
    finding.help = "save the file with LF line ends, for example with dos2unix";
    if (is_lone_line_end(line_end.file->text, line_end.offset)) {
      finding.message = "this line ends in a carriage return alone, so bash reads the next as a part of it";
      finding.help = "save the file with LF line ends, for example with mac2unix";
    }
    launches.front().diagnostics.push_back(std::move(finding));
  }
}

}  // namespace trainplan::shell
