#include "input/shell/launch/word_mistakes.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/number.hpp"
#include "base/pasted_text.hpp"
#include "base/text.hpp"
#include "flags/argparse.hpp"
#include "flags/hidden_flag.hpp"
#include "input/shell/launch/launcher_options.hpp"
#include "input/shell/launch/placeholders.hpp"
#include "input/shell/launch/rules.hpp"

namespace trainplan::shell {
namespace {

constexpr std::size_t k_longest_line = 1000;
constexpr std::size_t k_most_word_findings = 100;

/// From there to the end of the line.
std::string_view rest_of_line(const SourceFile& file, std::size_t offset) {
  const std::string_view rest = std::string_view(file.text).substr(std::min(offset, file.text.size()), k_longest_line);
  return rest.substr(0, rest.find('\n'));
}

void mark_rest_of_line(Location start, Draft& draft, std::size_t first) {
  const std::size_t end = start.offset + rest_of_line(*start.file, start.offset).size();
  for (std::size_t i = first; i < draft.launch.argv.size(); ++i) {
    Word& word = draft.launch.argv[i];
    if (i > first && (word.where.file != start.file || word.where.offset < start.offset || word.where.offset > end)) {
      break;
    }
    word.is_reported = true;
  }
}

/// A backslash that was meant to join lines, and has got into the word or escaped a character of it.
std::optional<Diagnostic> stray_backslash_in(const Field& field) {
  std::size_t begin = 0;
  for (const Text::Run& run : field.text.runs()) {
    const std::string_view bytes = field.text.bytes().substr(begin, run.end - begin);
    begin = run.end;
    if (!run.is_verbatim || run.source.offset == 0) {
      continue;
    }
    const SourceFile& file = *run.source.file;
    const bool is_kept = bytes.ends_with('\\');
    const std::size_t slash = is_kept ? run.source.offset + bytes.size() - 1 : run.source.offset - 1;
    if (file.text[slash] != '\\') {
      continue;
    }
    const std::string_view after = rest_of_line(file, slash + 1);
    const auto pasted = find_pasted_character(after);
    const std::string retyped = pasted ? pasted->retyped : std::string(after);
    const bool has_comment = trim(retyped).starts_with('#') && (is_blank(retyped.front()) || field.text.size() == 1);
    if ((!trim(retyped).empty() && !has_comment) || after == "\r" || (after.empty() && !is_kept)) {
      continue;
    }
    const std::string what = has_comment ? "a comment" : pasted ? pasted->description : "a blank";
    Diagnostic finding(k_stray_backslash, file.span(slash, 1 + after.size()),
                       after.empty() ? "this backslash joins no lines, and the job gets it as an argument"
                                     : fmt::format("{} follows the backslash, so it joins no lines", what));
    if (!after.empty()) {
      finding.notes.push_back(
        fmt::format("the job gets {} as an argument", is_kept ? "the backslash" : "what follows it"));
    }
    finding.help = after.empty() ? "remove it; a block of flags needs no backslashes"
                                 : "end the line with the backslash";
    return finding;
  }
  return std::nullopt;
}

std::optional<Diagnostic> quoted_comment_in(const Field& field) {
  const Text::Run& run = field.text.runs().front();
  if (!field.text.bytes().starts_with('#') || !run.is_verbatim || run.source.offset == 0 ||
      !is_blank(run.source.file->text[run.source.offset - 1])) {
    return std::nullopt;
  }
  const std::string_view comment = rest_of_line(*run.source.file, run.source.offset);
  Diagnostic finding(k_comment_in_quotes, run.source.file->span(run.source.offset, trim(comment).size()),
                     "# starts no comment inside quotes, so the job gets these words as arguments");
  finding.help = "move the comment out of the quotes, or keep the flags in an array, where comments work";
  return finding;
}

std::optional<Diagnostic> failed_arithmetic_in(const Field& field) {
  const Unknown* unknown = field.text.unknown();
  if (unknown == nullptr || unknown->fault.empty()) {
    return std::nullopt;
  }
  Diagnostic finding(k_bad_arithmetic, unknown->fault_place, "bash cannot work this out: " + unknown->fault);
  finding.related.push_back({field.place(), "the result is needed here"});
  return finding;
}

std::optional<Diagnostic> pasted_flag_in(const Field& field) {
  const auto hidden = find_hidden_flag(field.text.bytes());
  if (!hidden) {
    return std::nullopt;
  }
  Diagnostic finding(k_pasted_shell_syntax, field.place(),
                     fmt::format("{} keeps {} from reaching the job as a flag", hidden->cause, hidden->spelling));
  finding.flags = {hidden->spelling};
  finding.help = "retype it in ASCII";
  return finding;
}

/// A look-alike in a launcher's option or in the entry script. It is an error if it hides a word or spoils a count.
/// `before` is the option whose value the field may be.
std::optional<Diagnostic> pasted_launcher_word_in(const Field& field, std::string_view before) {
  const std::string_view word = trim(field.text.bytes());
  const auto pasted = find_mistyped_character(word);
  const std::size_t value = looks_like_flag(word) ? word.find('=') + 1 : 0;
  // Python reads full-width digits, and a number between any kind of blanks.
  if (!pasted || std::ranges::all_of(split(word.substr(value), ':'), is_python_int)) {
    return std::nullopt;
  }
  const std::string retyped = replace_all(replace_all(pasted->retyped, "\"", ""), "'", "");
  const auto pieces = split_words(retyped);
  const auto is_lost = [&](std::string_view piece) {
    return (piece.starts_with('-') && !(value > 0 && word.starts_with(spelling_in(piece)))) ||
           (pieces.size() > 1 && piece.ends_with(".py"));
  };
  const std::string option = replace_all(looks_like_flag(word) ? spelling_in(word) : before, "_", "-");
  const bool is_count = is_size_option(option) || is_one_of(option, "--node-rank --master-port");
  Diagnostic finding(k_pasted_shell_syntax, field.place(),
                     "this word of the launch command holds " + pasted->description);
  finding.severity = is_count || std::ranges::any_of(pieces, is_lost) ? Severity::error : Severity::warning;
  finding.help = "retype it in ASCII";
  return finding;
}

void find_launcher_word_mistakes(const Start& start, Launch& launch) {
  std::string_view before;
  for (const Field& field : start.launcher_options) {
    auto finding = failed_arithmetic_in(field);
    finding = finding ? finding : stray_backslash_in(field);
    finding = finding || field.text.empty() ? finding : quoted_comment_in(field);
    finding = finding ? finding : pasted_launcher_word_in(field, before);
    before = contains(field.text.bytes(), "=") ? "" : field.text.bytes();
    if (finding) {
      launch.diagnostics.push_back(std::move(*finding));
      if (launch.diagnostics.back().severity == Severity::error || launch.diagnostics.size() == k_most_word_findings) {
        launch.cluster.is_doubtful = true;
        return;
      }
    }
  }
  if (auto finding = pasted_launcher_word_in(*start.entry, "")) {
    launch.has_lost_flags |= finding->severity == Severity::error;
    launch.diagnostics.push_back(std::move(*finding));
  }
}

/// Options that stand after the entry script go to the job.
void find_misplaced_options(const Start& start, Launch& launch) {
  const auto is_misplaced = [](const Word& word) { return word.text.starts_with("--n") && is_size_option(word.text); };
  const auto first = std::ranges::find_if(launch.argv, is_misplaced);
  const auto is_sized = [](const Field& field) { return is_size_option(field.text.bytes()); };
  if (start.launcher == nullptr || first == launch.argv.end() ||
      std::ranges::any_of(start.launcher_options, is_sized)) {
    return;
  }
  Diagnostic finding(k_launcher_options_lost, first->where,
                     "the launcher's options stand after the entry script, so they go to the job");
  finding.severity = Severity::error;
  finding.help = "move them in front of the entry script";
  launch.diagnostics.push_back(std::move(finding));
  launch.cluster.is_doubtful = true;
  for (Word& word : launch.argv) {
    const std::string name = replace_all(spelling_in(word), "_", "-");
    word.is_reported |= is_size_option(name) || name.starts_with("--rdzv-") ||
                        is_one_of(name, "--node-rank --master-addr --master-port --standalone");
  }
}

}  // namespace

void find_word_mistakes(const Start& start, Draft& draft) {
  Launch& launch = draft.launch;
  find_launcher_word_mistakes(start, launch);
  for (std::size_t i = 0; i < launch.argv.size() && launch.diagnostics.size() < k_most_word_findings; ++i) {
    const Field& field = *draft.fields[i];
    if (launch.argv[i].is_reported || field.text.empty()) {
      continue;
    }
    if (auto fault = failed_arithmetic_in(field)) {
      launch.argv[i].is_reported = true;
      launch.diagnostics.push_back(std::move(*fault));
      continue;
    }
    auto finding = stray_backslash_in(field);
    if (finding = finding ? finding : quoted_comment_in(field); finding) {
      mark_rest_of_line(finding->primary.where, draft, i);
      // A block in single quotes has the same fault on every line.
      const auto earlier = std::ranges::find(launch.diagnostics, finding->message, &Diagnostic::message);
      if (earlier == launch.diagnostics.end() || finding->primary.where.text() != "\\") {
        launch.diagnostics.push_back(std::move(*finding));
      }
    } else if (auto pasted = pasted_flag_in(field)) {
      launch.diagnostics.push_back(std::move(*pasted));
      launch.has_lost_flags = launch.argv[i].is_reported = true;
      for (std::size_t value = i + 1; value < launch.argv.size() && !looks_like_flag(launch.argv[value].text);
           ++value) {
        launch.argv[value].is_reported = true;
      }
    }
  }
  find_placeholders(start, draft);
  find_misplaced_options(start, launch);
}

}  // namespace trainplan::shell
