#include "workspace/mender.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/output.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "check/code/code.hpp"
#include "report/common/redactor.hpp"
#include "workspace/handovers.hpp"
#include "workspace/parallel.hpp"

namespace trainplan {
namespace {

/// One name for a file, however it is reached.
std::string real_path(const std::string& path) {
  std::error_code fault;
  const std::string real = std::filesystem::weakly_canonical(absolute_path(path), fault);
  return path == "-" ? path : fault ? absolute_path(path) : real;
}

/// Those of its launches, converters and preprocessors.
std::vector<const Diagnostic*> findings_of(const CheckedInput& input) {
  std::vector<const Diagnostic*> findings;
  const auto add = [&](const auto& checked) {
    for (const Diagnostic& finding : checked.diagnostics) {
      findings.push_back(&finding);
    }
  };
  std::ranges::for_each(input.launches, add);
  std::ranges::for_each(input.tools, add);
  return findings;
}

template <typename Test>
std::ptrdiff_t count_findings(const CheckedInput& input, Test is_counted) {
  return std::ranges::count_if(findings_of(input), [&](const Diagnostic* finding) { return is_counted(*finding); });
}

/// Errors, warnings and notes. A launch that may not run has its errors as warnings, and they count as errors here.
std::array<std::ptrdiff_t, 3> tally_of(const CheckedInput& input) {
  std::array<std::ptrdiff_t, 3> tally{};
  for (std::size_t level = 0; level < tally.size(); ++level) {
    tally.at(level) = count_findings(input, [&](const Diagnostic& finding) {
      return static_cast<std::size_t>(std::min(finding.severity, finding.rule->severity)) == level;
    });
  }
  return tally;
}

/// Mending the text brings back flags whose faults could not be seen before.
bool uncovers_flags(const RuleInfo* rule) {
  return rule != nullptr && rule->phase <= Phase::parse;
}

/// What the edit has brought, such as a rule's finding, or nothing. A new warning is the price of a mended error.
std::string harm_done(const CheckedInput& before, const CheckedInput& after, const RuleInfo* mended) {
  if (!after.fault.empty() || after.launches.size() != before.launches.size()) {
    return "other launches";
  }
  // A new layout is meant for one job.
  for (std::size_t index = 0; mended == nullptr && index < before.launches.size(); ++index) {
    if (!starts_same_job(before.input.launches[index], after.input.launches[index])) {
      return "other flags";
    }
  }
  const auto count_in = [](const CheckedInput& input, const RuleInfo* rule) {
    return count_findings(input, [&](const Diagnostic& finding) { return finding.rule == rule; });
  };
  if (uncovers_flags(mended) && count_in(after, mended) < count_in(before, mended)) {
    return {};
  }
  const Severity mildest = tally_of(after)[0] < tally_of(before)[0] ? Severity::error : Severity::warning;
  for (const Diagnostic* finding : findings_of(after)) {
    if (finding->severity <= mildest && count_in(after, finding->rule) > count_in(before, finding->rule)) {
      return std::string(finding->rule->name);
    }
  }
  return {};
}

Workspace with_edits(Workspace workspace, std::span<const TextEdit> edits) {
  for (const TextEdit& edit : edits) {
    workspace.set_unsaved(real_path(edit.where.file->path), edited_bytes(*edit.where.file, edits));
  }
  return workspace;
}

void note_secret_lines(const CheckedInput& input, const SourceFile& file, FileChange& change) {
  for (const Checked& checked : input.launches) {
    const Redactor redactor(*checked.job->launch);
    for (const std::uint32_t start : file.line_starts) {
      const Location line = file.span(start, file.span(start, 0).line_text().size());
      if (redactor.source(line) != line.text()) {
        change.secret_lines.emplace(trim(line.text()));
      }
    }
  }
}

}  // namespace

Mender::Mender(const Workspace& workspace, Settings settings, MendOptions options)
    : m_workspace(workspace),
      m_settings(std::move(settings)),
      m_options(std::move(options)),
      m_sharers(workspace.files()) {
  m_settings.check.may_edit = [this](const std::string& path) { return may_edit(path); };
  if (m_settings.check.library == nullptr) {
    m_settings.check.library = std::make_shared<CodeLibrary>();
  }
}

bool Mender::may_edit(const std::string& path) const {
  return m_options.only_file.empty() ? m_workspace.files()->is_regular_file(path) && !m_barred.contains(real_path(path))
                                     : real_path(path) == real_path(m_options.only_file) && m_barred.empty();
}

Mender::Choice Mender::next_fix(const CheckedInput& input, const std::set<std::string>& declined) const {
  Report report;
  std::vector<std::pair<const Diagnostic*, ShownFinding>> findings;
  const auto add = [&](const auto& checked) {
    const ConfigReport& config = report.configs.emplace_back(report_on(input.input.path, checked));
    for (std::size_t index = 0; index < checked.diagnostics.size(); ++index) {
      findings.emplace_back(&checked.diagnostics[index], config.findings[index]);
    }
  };
  std::ranges::for_each(input.launches, add);
  std::ranges::for_each(input.tools, add);
  if (m_options.sift) {
    m_options.sift(report);
  }
  std::erase_if(findings, [&](const auto& entry) {
    const auto& [finding, shown] = entry;
    const auto has_it = [&fingerprint = shown.fingerprint](const ConfigReport& config) {
      return std::ranges::count(config.findings, fingerprint, &ShownFinding::fingerprint) > 0;
    };
    const auto is_allowed = [&](const TextEdit& edit) { return may_edit(edit.where.file->path); };
    return finding->fixes.empty() || !(finding->fixes.front().is_safe || m_options.takes_unsafe) ||
           !std::ranges::all_of(finding->fixes.front().edits, is_allowed) || declined.contains(shown.fingerprint) ||
           std::ranges::none_of(report.configs, has_it);
  });
  // The text is mended before the job is changed, since it may turn out to be another job.
  const auto first = std::ranges::min_element(findings, {}, [](const auto& entry) {
    const Diagnostic& finding = *entry.first;
    return std::tuple(!uncovers_flags(finding.rule), finding.severity, !finding.fixes.front().is_safe);
  });
  if (first == findings.end()) {
    return {};
  }
  const auto& [finding, shown] = *first;
  const Fix& fix = finding->fixes.front();
  return {finding,
          {input.input.path, shown, shown.fixes.empty() ? shown.help : shown.fixes.front().title, fix.is_safe}};
}

Settings Mender::settings_for_others() const {
  Settings settings = m_settings;
  settings.overrides.launch.reset();
  settings.writers.clear();
  settings.check.may_edit = [](const std::string&) { return false; };
  return settings;
}

bool Mender::find_readers(const CheckedInput& input, const std::string& file, std::vector<CheckedInput>& readers) {
  if (file == "-") {
    return true;
  }
  const std::string own = real_path(input.input.path);
  const Sharers::Found found = m_sharers.of(file, input.input.path);
  const Settings settings = settings_for_others();
  const auto is_the_file = [&](const std::string& path) { return real_path(path) == real_path(file); };
  for (const std::string& path : found.paths) {
    // The trial of a fix has covered the input's other launches.
    if (real_path(path) == own) {
      continue;
    }
    if (CheckedInput other = m_workspace.check(path, settings);
        other.fault.empty() && std::ranges::any_of(other.input.sources.paths(), is_the_file)) {
      readers.push_back(std::move(other));
    }
  }
  return found.is_complete || real_path(file) == own;
}

bool Mender::apply(const CheckedInput& input, std::span<const TextEdit> edits, const RuleInfo* mended) {
  std::map<std::string, const SourceFile*> files;
  for (const TextEdit& edit : edits) {
    files.emplace(real_path(edit.where.file->path), edit.where.file);
  }
  const Workspace edited = with_edits(m_workspace, edits);
  for (const auto& [path, file] : files) {
    std::vector<CheckedInput> readers;
    if (!find_readers(input, file->path, readers)) {
      m_barred[path] = fmt::format("{} is left as it is: there are too many files around it to tell which use it",
                                   file->path);
      return false;
    }
    for (const CheckedInput& before : readers) {
      if (const std::string harm = harm_done(before, edited.check(before.input.path, settings_for_others()), mended);
          !harm.empty()) {
        m_barred[path] = fmt::format("an edit of {} was not made, because {} would get {}", file->path,
                                     path_from_here(before.input.path), harm);
        return false;
      }
    }
  }
  for (const auto& [path, file] : files) {
    FileChange& change = m_changes.try_emplace(path, FileChange{path, file->bytes()}).first->second;
    change.after = edited_bytes(*file, edits);
    note_secret_lines(input, *file, change);
    m_workspace.set_unsaved(path, change.after);
  }
  return true;
}

bool Mender::leaves_less(const CheckedInput& input, std::span<const TextEdit> edits) const {
  const Workspace edited = with_edits(m_workspace, edits);
  const CheckedInput after = edited.check(input.input.path, m_settings);
  const auto before = tally_of(input);
  if (const auto left = tally_of(after); left != before) {
    return left < before;
  }
  // A rule may report one difference at a time.
  const Diagnostic* next = next_fix(after, {}).finding;
  return next != nullptr &&
         tally_of(with_edits(edited, next->fixes.front().edits).check(input.input.path, m_settings)) < before;
}

bool Mender::mend_once(const std::string& path, std::set<std::string>& declined) {
  const CheckedInput input = m_workspace.check(path, m_settings);
  const auto [finding, shown] = next_fix(input, declined);
  if (finding == nullptr) {
    return false;
  }
  const std::vector<TextEdit>& edits = finding->fixes.front().edits;
  // A converter's script was read when the pass began, and may have been edited since.
  const auto is_stale = [&](const TextEdit& edit) {
    const auto change = m_changes.find(real_path(edit.where.file->path));
    return change != m_changes.end() && change->second.after != edit.where.file->bytes();
  };
  if (std::ranges::any_of(edits, is_stale)) {
    return false;
  }
  if (!uncovers_flags(finding->rule) && !leaves_less(input, edits)) {
    declined.insert(shown.finding.fingerprint);
    return true;
  }
  if (apply(input, edits, finding->rule)) {
    m_fixed.push_back(shown);
  }
  return true;
}

void Mender::mend_each(std::span<const std::string> paths) {
  std::vector<char> is_due(paths.size());
  Handovers handovers(paths.size());
  const auto look = [&](std::size_t index) {
    CheckedInput input = m_workspace.check(paths[index], m_settings);
    is_due[index] = next_fix(input, {}).finding != nullptr ? 1 : 0;
    handovers.note(index, std::move(input), *m_workspace.files());
  };
  for_each_in_parallel(paths.size(), look, {});
  std::vector<std::vector<Writer>> writers(paths.size());
  for (Handovers::Reader& reader : handovers.readers(*m_workspace.files())) {
    writers[reader.index] = std::move(reader.writers);
  }
  for (std::size_t index = 0; index < paths.size(); ++index) {
    m_settings.writers = std::move(writers[index]);
    std::set<std::string> declined;
    int left = is_due[index] != 0 || !m_settings.writers.empty() ? limits::k_fixes_in_a_pass : 0;
    while (left > 0 && mend_once(paths[index], declined)) {
      --left;
    }
  }
  m_settings.writers.clear();
}

void Mender::mend(std::span<const std::string> paths) {
  // An edit of a shared file can give an earlier input something to mend.
  for (std::size_t pass = 0; pass < limits::k_mending_passes; ++pass) {
    const std::size_t done = m_fixed.size();
    mend_each(paths);
    if (m_fixed.size() == done) {
      return;
    }
  }
}

std::vector<FileChange> Mender::changes() const {
  std::vector<FileChange> changes;
  for (const auto& [path, change] : m_changes) {
    if (change.before != change.after) {
      changes.push_back(change);
    }
  }
  return changes;
}

std::vector<std::string> Mender::refusals() const {
  std::vector<std::string> sentences;
  sentences.reserve(m_barred.size());
  for (const auto& [path, sentence] : m_barred) {
    sentences.push_back(sentence);
  }
  return sentences;
}

void save(std::span<const FileChange> changes) {
  for (const FileChange& change : changes) {
    refuse_unwritable(change.path);
    if (read_file(change.path) != change.before) {
      throw Error(fmt::format("{} has changed since it was read, so nothing was written", path_from_here(change.path)));
    }
  }
  for (const FileChange& change : changes) {
    write_output(change.path, change.after);
  }
}

}  // namespace trainplan
