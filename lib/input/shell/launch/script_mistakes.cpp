#include "input/shell/launch/script_mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "input/shell/launch/rules.hpp"
#include "input/shell/launch/variable_mistakes.hpp"
#include "input/shell/syntax/walk.hpp"
#include "input/text_rules.hpp"

namespace trainplan::shell {
namespace {

constexpr std::size_t k_most_listed = 8;

/// zsh, csh and fish have syntax that bash lacks.
bool is_for_another_shell(const SourceFile& file) {
  const std::string_view first = std::string_view(file.text).substr(0, file.text.find('\n'));
  return first.starts_with("#!") && (contains(first, "zsh") || contains(first, "csh") || contains(first, "fish"));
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
    if (const std::size_t quote = script->code.bytes().find("\u201D", script->error->span.begin);
        finding.primary.where.text() == "\"" && quote != std::string_view::npos) {
      finding.related.push_back({script->place({quote, quote + 3}), "a typographic quote (U+201D) closes nothing"});
    }
    if (finding.primary.where.text() == "(") {
      finding.help = "if the parentheses are part of a value, put it in quotes";
    }
    return finding;
  }
  return std::nullopt;
}

bool has_non_ascii(std::string_view text) {
  return std::ranges::any_of(text, [](char c) { return static_cast<unsigned char>(c) > 0x7F; });
}

/// A look-alike character where bash needs the real one: in an assignment, or in the name of the launcher.
std::optional<Diagnostic> pasted_syntax_in(const Script& script, const Command& command) {
  if (command.kind != Command::Kind::simple || !has_non_ascii(script.view(command.span))) {
    return std::nullopt;
  }
  const auto report = [&](Span span, const PastedCharacter& pasted, std::string_view effect) {
    Diagnostic finding(k_pasted_shell_syntax, script.place(span), fmt::format("{} {}", pasted.description, effect));
    finding.help = "retype it in ASCII";
    return finding;
  };
  for (const auto* assignments : {&command.assignments, &command.declarations}) {
    for (const Assignment& assignment : *assignments) {
      const std::string_view value = script.view(assignment.value.span);
      const auto pasted = has_non_ascii(value.substr(0, 1)) ? find_pasted_character(value) : std::nullopt;
      if (pasted && pasted->retyped.find_first_of("\"'") == 0 &&
          (pasted->retyped.size() == 1 || pasted->retyped[1] == '-' || !command.words.empty())) {
        return report(assignment.value.span, *pasted, "quotes nothing, so the variable does not get its value");
      }
    }
  }
  const auto pasted = command.words.empty() ? std::nullopt : find_pasted_character(script.view(command.words[0].span));
  if (pasted && !trim(pasted->retyped).empty()) {
    const std::string_view first = split_words(pasted->retyped).front();
    if (contains(first, "=") && is_variable_name(first.substr(0, first.find('=')))) {
      return report(command.words[0].span, *pasted, "makes bash take this assignment for a command");
    }
    if (is_runner(first) || first == "export") {
      return report(command.words[0].span, *pasted, "is part of this command's name, so bash does not find it");
    }
  }
  return std::nullopt;
}

std::optional<Diagnostic> pasted_syntax(const Trace& trace) {
  std::optional<Diagnostic> first;
  for (const Script* script : trace.scripts) {
    if (has_non_ascii(script->code.bytes())) {
      walk(script->commands, [&](const Command& command) {
        if (!first) {
          first = pasted_syntax_in(*script, command);
        }
      });
    }
  }
  return first;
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
  Diagnostic finding(k_sourced_file_unread, trace.unread_files.front(),
                     "this could not be read, so variables that the script does not set are unknown");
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
  std::optional<Diagnostic> breakage = pasted_syntax(trace);
  if (!breakage && !is_for_another_shell(file)) {
    breakage = syntax_error(library, trace, found);
  }
  if (!breakage && !library.encoding_faults().empty()) {
    breakage = library.encoding_faults().front();
  }
  if (found.launches.empty()) {
    const auto pasted = breakage ? find_pasted_character(file.text) : std::nullopt;
    if (breakage && mentions_training(pasted ? pasted->retyped : file.text)) {
      found.launches.push_back({.where = breakage->primary.where, .is_unreadable = true, .diagnostics = {*breakage}});
      found.declined.clear();
    } else if (const auto& error = library.main().error; error && library.main().place(error->span)) {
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
  for (const auto& finding :
       {breakage, unfilled_placeholders(trace, found.placeholders), assumed_defaults(trace), unread_files(trace)}) {
    if (finding) {
      found.launches.front().diagnostics.push_back(*finding);
    }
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
    launches.front().diagnostics.push_back(std::move(finding));
  }
}

}  // namespace trainplan::shell
