#include "check/other_code.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "check/launch_rules.hpp"
#include "check/other_releases.hpp"
#include "check/unknown_flags.hpp"
#include "flags/parse_rules.hpp"

namespace trainplan::other_code {
namespace {

/// One or two unknown flags can be typing mistakes, or a small patch to the stock code.
constexpr std::size_t k_flags_that_show_other_code = 3;

/// An unknown flag that is no likely misspelling.
bool is_foreign_flag(const Diagnostic& finding) {
  return (finding.rule == &parse_rules::k_unknown_flag || finding.rule == &launch_rules::k_flags_fit_no_stack) &&
         !unknown_flags::has_likely_remedy(finding);
}

/// Mistakes in the text and the words are mistakes whatever code reads them.
bool holds_on_any_code(const Diagnostic& finding) {
  return finding.rule->phase == Phase::input || finding.rule == &parse_rules::k_unknown_flag ||
         finding.rule == &launch_rules::k_flags_fit_no_stack || finding.rule == &parse_rules::k_missing_value ||
         finding.rule == &parse_rules::k_flag_repeated;
}

void soften_errors(Checked& checked) {
  for (Diagnostic& finding : checked.diagnostics) {
    if (finding.severity == Severity::error && !holds_on_any_code(finding) &&
        finding.rule != &parse_rules::k_stray_word) {
      finding.severity = Severity::warning;
      finding.notes.push_back(
        fmt::format("{} has a parser of its own and may allow this; with --stack {} it is an error",
                    checked.job->entry.name, checked.stack().name));
    }
  }
}

/// One note for each release that has some of the flags, then one for the rest.
std::vector<std::string> notes_by_release(std::span<const std::string> spellings, const Stack& stack) {
  std::vector<std::pair<std::string, std::vector<std::string>>> groups;
  for (const std::string& spelling : spellings) {
    const OtherRelease* release = other_release_with(spelling, stack);
    const std::string title = release != nullptr ? release->title() : "";
    auto group = std::ranges::find_if(groups, [&](const auto& other) { return other.first == title; });
    if (group == groups.end()) {
      group = groups.insert(title.empty() ? groups.end() : groups.begin(), {title, {}});
    }
    group->second.push_back(abridged(spelling));
  }
  std::vector<std::string> notes;
  for (const auto& [title, members] : groups) {
    const std::string list = abridged(join_prose(members, "and"), 600);
    notes.push_back(!title.empty() ? fmt::format("{} has {}", title, list)
                                   : fmt::format("{} {}", groups.size() > 1 ? "it also lacks" : "it lacks", list));
  }
  return notes;
}

/// Leaves the first of the foreign flags' findings, speaking for them all.
void merge_foreign_flags(Checked& checked, std::vector<std::string> spellings) {
  std::vector<Diagnostic>& findings = checked.diagnostics;
  const auto first = std::ranges::find_if(findings, is_foreign_flag);
  findings.erase(std::remove_if(first + 1, findings.end(), is_foreign_flag), findings.end());
  const Stack& stack = checked.stack();
  first->rule = &parse_rules::k_unknown_flag;
  first->message = fmt::format("{} {} lacks {} of these flags: the launch is written for another release or a fork",
                               stack.title, stack.version, spellings.size());
  first->notes = notes_by_release(spellings, stack);
  first->help.clear();
  spellings.resize(std::min(spellings.size(), Diagnostic::k_most_flags));
  first->flags = std::move(spellings);
}

/// Returns how many findings it took away. Their rules are listed as unchecked.
std::size_t hold_back_findings(Checked& checked) {
  for (const Diagnostic& finding : checked.diagnostics) {
    if (!holds_on_any_code(finding) &&
        std::ranges::count(checked.unchecked, finding.rule->name, &Unchecked::name) == 0) {
      checked.unchecked.push_back(
        {finding.rule->name, fmt::format("--stack {}", checked.stack().name), finding.rule->phase});
    }
  }
  return std::erase_if(checked.diagnostics, [](const Diagnostic& finding) { return !holds_on_any_code(finding); });
}

}  // namespace

bool is_own_trainer(const Job& job) {
  return job.entry.may_add_flags &&
         (job.arguments.unknown_flags.size() >= k_flags_that_show_other_code || contains(job.entry.path, "flagscale/"));
}

void adjust_findings(Checked& checked, bool may_hold_back) {
  if (is_own_trainer(*checked.job) && !checked.is_stack_stated()) {
    soften_errors(checked);
  }
  std::vector<std::string> spellings;
  bool is_later = false;
  for (const Diagnostic& finding : checked.diagnostics) {
    if (is_foreign_flag(finding) && std::ranges::count(spellings, finding.flags.front()) == 0) {
      spellings.push_back(finding.flags.front());
      const OtherRelease* release = other_release_with(spellings.back(), checked.stack());
      is_later = is_later || (release != nullptr && release->age == OtherRelease::Age::later);
    }
  }
  if (!is_later && spellings.size() < k_flags_that_show_other_code) {
    return;
  }
  if (spellings.size() > 1) {
    merge_foreign_flags(checked, std::move(spellings));
  }
  const std::size_t held_back = may_hold_back && !checked.is_stack_stated() ? hold_back_findings(checked) : 0;
  Diagnostic& finding = *std::ranges::find_if(checked.diagnostics, is_foreign_flag);
  if (held_back > 0) {
    finding.notes.push_back(fmt::format("{} may not hold for that code, and --stack {} shows {}",
                                        counted(static_cast<long long>(held_back), "other finding"),
                                        checked.stack().name, held_back == 1 ? "it" : "them"));
  }
  finding.help = "declare your code's flags under extra_flags in .trainplan.yaml, or pass --ignore unknown-flag";
}

}  // namespace trainplan::other_code
