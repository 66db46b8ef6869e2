#include "check/fix_trial.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "check/launch_change.hpp"
#include "input/flag_file.hpp"
#include "input/shell/launch/rules.hpp"
#include "input/text_rules.hpp"

namespace trainplan {
namespace {

/// Checking one launch takes about as long as this much work on a script.
constexpr std::size_t k_check_work_bytes = std::size_t{256} << 10;

/// The command line's source has its words quoted, so it reads as a flag file does.
std::vector<std::string> words_in(std::string listing) {
  Sources sources;
  std::vector<std::string> words;
  for (Word& word : read_flag_file(sources.add("", std::move(listing)), {}).argv) {
    words.push_back(std::move(word.text));
  }
  return words;
}

/// Whether `after` has more findings of some rule, among those that the test picks.
template <typename Test>
bool has_new(const Checked& before, const Checked& after, Test is_picked) {
  return std::ranges::any_of(after.diagnostics, [&](const Diagnostic& finding) {
    const auto is_alike = [&](const Diagnostic& other) { return other.rule == finding.rule && is_picked(other); };
    return is_picked(finding) &&
           std::ranges::count_if(after.diagnostics, is_alike) > std::ranges::count_if(before.diagnostics, is_alike);
  });
}

bool is_about_text(const Diagnostic& finding) {
  return finding.rule->phase == Phase::input && finding.severity != Severity::note;
}

bool is_mended(const Checked& before, const Checked& after, const RuleInfo& rule) {
  const auto count_in = [&](const Checked& checked) {
    return std::ranges::count(checked.diagnostics, &rule, &Diagnostic::rule);
  };
  // A launch that may not run has warnings in place of errors.
  const auto is_error = [&](const Diagnostic& finding) {
    return (before.job->launch->condition ? finding.rule->severity : finding.severity) == Severity::error;
  };
  return count_in(after) < count_in(before) && !has_new(before, after, is_error);
}

}  // namespace

FixTrial::FixTrial(const Checked& checked, const CheckOptions& options)
    : m_checked(checked),
      m_options(options),
      m_origin(checked.origin),
      m_work_bytes_left(limits::k_fix_work_bytes / checked.origin.count) {}

FixTrial::Verdict FixTrial::run(std::span<const FixStep> steps, const RuleInfo* rule) {
  m_may_change_others = rule != nullptr;
  if (m_origin.request->overrides.launch && !take_in_other_launches()) {
    return {};
  }
  Draft done;
  for (const FixStep& step : steps) {
    Outcome outcome = Outcome::miswritten;
    for (const edit::Revision& revision : step.revisions) {
      Draft draft = done;
      draft.titles.push_back(revision.title);
      draft.edits.insert(draft.edits.end(), revision.edits.begin(), revision.edits.end());
      draft.variables.push_back(revision.variable);
      if (put_in_order(draft.edits)) {
        outcome = try_draft(draft, step.intended, &step == &steps.back() ? rule : nullptr);
      }
      if (outcome != Outcome::miswritten) {
        done = std::move(draft);
        break;
      }
    }
    if (outcome != Outcome::passed) {
      return {.is_refuted = outcome == Outcome::refuted};
    }
  }
  return {.fix = Fix{.title = join_prose(done.titles, "and"), .edits = std::move(done.edits)},
          .variables = std::move(done.variables)};
}

bool FixTrial::clears(std::span<const TextEdit> edits, const Diagnostic& slip) {
  std::optional<Input> edited = read_with(edits);
  if (!edited || !spend(k_check_work_bytes)) {
    return false;
  }
  const Checked after = check_launch(edited->launches[m_origin.index], m_options);
  const auto count_in = [&](const Checked& checked) {
    return std::ranges::count_if(checked.diagnostics, [&](const Diagnostic& finding) {
      const Location& where = finding.primary.where;
      return finding.rule == slip.rule && where && where.line_text() == slip.primary.where.line_text();
    });
  };
  return count_in(after) < count_in(m_checked) && !has_new(
                                                    m_checked, after,
                                                    [](const Diagnostic& finding) {
                                                      return finding.rule == &shell::k_shell_syntax ||
                                                             finding.rule == &text_rules::k_config_syntax;
                                                    });
}

bool FixTrial::take_in_other_launches() {
  if (!spend(m_origin.work_bytes)) {
    return false;
  }
  auto request = std::make_shared<ReadRequest>(*m_origin.request);
  const std::size_t number = std::exchange(request->overrides.launch, std::nullopt).value_or(1);
  try {
    m_unedited = read_request(*request);
  } catch (const Error&) {
    // The options that were given for the chosen launch do not suit another.
    return false;
  }
  m_origin = {std::move(request), number - 1, m_unedited->launches.size(), m_origin.work_bytes};
  return true;
}

FixTrial::Outcome FixTrial::try_draft(const Draft& draft, const Launch& intended, const RuleInfo* rule) {
  std::optional<Input> edited = read_with(draft.edits);
  if (!edited) {
    return Outcome::miswritten;
  }
  Launch& launch = edited->launches[m_origin.index];
  // The checked launch has lost its condition if every branch of the script fails.
  launch.condition = m_checked.job->launch->condition;
  if (!change_between(intended, launch, m_checked.job->setup->flags(), draft.variables).is_empty()) {
    return Outcome::miswritten;
  }
  // With no rule nothing is checked, but the reader may already object, as it does to a group that is left empty.
  if (!m_may_change_others && std::ranges::count_if(launch.diagnostics, is_about_text) >
                                std::ranges::count_if(intended.diagnostics, is_about_text)) {
    return Outcome::miswritten;
  }
  if (rule != nullptr) {
    if (!spend(k_check_work_bytes)) {
      return Outcome::miswritten;
    }
    const Checked after = check_launch(launch, m_options);
    if (has_new(m_checked, after, is_about_text)) {
      return Outcome::miswritten;
    }
    if (!is_mended(m_checked, after, *rule)) {
      return Outcome::refuted;
    }
  }
  return spares_other_launches(*edited, draft, rule) ? Outcome::passed : Outcome::miswritten;
}

bool FixTrial::spares_other_launches(const Input& edited, const Draft& draft, const RuleInfo* rule) {
  if (m_origin.count == 1) {
    return true;
  }
  if (!m_unedited) {
    m_unedited = read_with({});
  }
  if (!m_unedited) {
    return false;
  }
  const auto change_of = [&](std::size_t index) {
    return change_between(m_unedited->launches[index], edited.launches[index], m_checked.job->setup->flags(),
                          draft.variables);
  };
  const LaunchChange own_change = change_of(m_origin.index);
  for (std::size_t index = 0; index < m_origin.count; ++index) {
    const LaunchChange change = index == m_origin.index ? LaunchChange() : change_of(index);
    if (change.is_empty()) {
      continue;
    }
    if (!m_may_change_others || change != own_change) {
      return false;
    }
    if (rule != nullptr &&
        !(spend(2 * k_check_work_bytes) && is_mended(check_launch(m_unedited->launches[index], m_options),
                                                     check_launch(edited.launches[index], m_options), *rule))) {
      return false;
    }
  }
  return true;
}

std::optional<Input> FixTrial::read_with(std::span<const TextEdit> edits) {
  const auto is_barred = [&](const TextEdit& edit) {
    return m_options.may_edit && (edit.where.file->is_command_line || !m_options.may_edit(edit.where.file->path));
  };
  if (std::ranges::any_of(edits, is_barred) || !spend(m_origin.work_bytes)) {
    return std::nullopt;
  }
  FileTexts texts;
  Overrides overrides = m_origin.request->overrides;
  for (const TextEdit& edit : edits) {
    const SourceFile& file = *edit.where.file;
    if (file.is_command_line) {
      overrides.job_flags = words_in(edited_bytes(file, edits));
    } else if (!texts.contains(file.path)) {
      texts[file.path] = edited_bytes(file, edits);
    }
  }
  std::optional<Input> input = m_origin.read_again(texts, overrides);
  // An edit can make a script costlier, as far as its limit.
  const std::size_t spent = input ? input->work_bytes() : limits::k_fix_work_bytes / 8;
  spend(spent - std::min(spent, m_origin.work_bytes));
  return input;
}

bool FixTrial::spend(std::size_t work_bytes) {
  const bool is_affordable = work_bytes <= m_work_bytes_left;
  m_work_bytes_left -= std::min(work_bytes, m_work_bytes_left);
  return is_affordable;
}

}  // namespace trainplan
