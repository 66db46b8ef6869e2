#include "report/findings/report.hpp"

#include <algorithm>
#include <iterator>
#include <set>
#include <tuple>
#include <utility>

#include "base/encoding.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "check/check.hpp"
#include "flags/keys.hpp"
#include "report/common/redactor.hpp"

namespace trainplan {
namespace {

constexpr std::size_t k_excerpt_side_bytes = 90;

std::size_t character_start(std::string_view text, std::size_t offset) {
  while (offset > 0 && offset < text.size() && (static_cast<unsigned char>(text[offset]) & 0xC0U) == 0x80) {
    --offset;
  }
  return offset;
}

std::string excerpt_piece(std::string_view text) {
  return printable(replace_all(text, "\t", "    "));
}

std::string excerpt_head(std::string_view text) {
  const std::size_t end = character_start(text, std::min(text.size(), k_excerpt_side_bytes));
  return excerpt_piece(text.substr(0, end)) + (end < text.size() ? "..." : "");
}

std::string excerpt_tail(std::string_view text) {
  const std::size_t start = character_start(text, text.size() - std::min(text.size(), k_excerpt_side_bytes));
  return (start > 0 ? "..." : "") + excerpt_piece(text.substr(start));
}

/// FNV-1a, which baselines on disk depend on.
std::string fingerprint_of(const ShownFinding& finding, const ShownLabel& label) {
  const std::string subject = finding.flags.empty() ? "" : finding.flags.front();
  std::uint64_t hash = 14695981039346656037ULL;
  for (const char c :
       fmt::format("{} {} {}", finding.rule->name, subject, trim(label.before + label.marked + label.after))) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 1099511628211ULL;
  }
  return fmt::format("{:016x}", hash);
}

bool is_other_file(const std::string& path, const std::string& source) {
  return !path.empty() && path != source && absolute_path(path) != absolute_path(source);
}

class Presenter {
public:
  Presenter(const Job& job, std::string_view source)
      : m_job(job), m_redactor(*job.launch), m_is_source_relative(!source.starts_with('/')) {}

  /// A script may name another by a path from the root, which CI services cannot match with their checkout.
  std::string path(const std::string& path) const {
    const std::string here = m_is_source_relative && path.starts_with('/') ? absolute_path(".") + "/" : "";
    return path.substr(path.starts_with(here) ? here.size() : 0);
  }

  std::string text(std::string_view message) const { return m_redactor.message(message); }
  std::string word(const Word& word) const { return m_redactor.text(word.text); }

  ShownFinding finding(const Diagnostic& diagnostic) const {
    // The readers and the parser speak of the text itself, which is already the user's.
    const bool is_respelt = m_job.launch->spelling == Launch::Spelling::keys &&
                            diagnostic.rule->phase != Phase::input &&
                            !(diagnostic.primary.where && diagnostic.primary.where.file->is_command_line);
    const auto reword = [&](std::string_view message) { return is_respelt ? as_keys(text(message)) : text(message); };
    ShownFinding shown{diagnostic.rule, diagnostic.severity, reword(diagnostic.message), label(diagnostic.primary)};
    for (const Label& related : diagnostic.related) {
      if (related.where) {
        shown.related.push_back(label(related));
      }
    }
    for (const std::string& note : diagnostic.notes) {
      shown.notes.push_back(reword(note));
    }
    // A fix is worded from its edit, in the user's spelling already.
    const bool is_from_fix = !diagnostic.fixes.empty() && diagnostic.help.starts_with(diagnostic.fixes.front().title);
    shown.help = is_from_fix ? text(diagnostic.help) : reword(diagnostic.help);
    for (const Fix& fix : diagnostic.fixes) {
      if (std::ranges::all_of(fix.edits, [&](const TextEdit& edit) { return can_show(edit); })) {
        shown.fixes.push_back({text(fix.title), fix.is_safe});
        std::ranges::transform(fix.edits, std::back_inserter(shown.fixes.back().edits), in_saved_file);
      }
    }
    for (const std::string& flag : diagnostic.flags) {
      shown.flags.push_back(text(flag));
    }
    shown.fingerprint = fingerprint_of(shown, shown.primary);
    shown.other_fingerprints.push_back(fingerprint_of(shown, label(diagnostic.primary, /*is_masked=*/false)));
    for (const ShownLabel& related : shown.related) {
      shown.other_fingerprints.push_back(fingerprint_of(shown, related));
    }
    return shown;
  }

private:
  /// Whoever applies an edit needs a file, and its text exactly: a masked one would write another job.
  bool can_show(const TextEdit& edit) const {
    return !edit.where.file->is_command_line && is_valid_utf8(edit.text) && text(edit.text) == edit.text;
  }

  ShownLabel label(const Label& label, bool is_masked = true) const {
    const Location& where = label.where;
    if (!where) {
      return {};
    }
    const std::size_t line_end = where.line_offset() + where.line_text().size();
    const std::size_t start = std::min<std::size_t>(where.offset, line_end);
    const std::size_t end = std::min(start + where.length, line_end);
    // One byte more than is shown tells that a piece is cut.
    const auto piece = [&](std::size_t from, std::size_t to) {
      const Location span = where.file->span(from, std::min(to - from, k_excerpt_side_bytes + 1));
      return is_masked ? m_redactor.source(span) : std::string(span.text());
    };
    const int column = where.column();
    return {path(where.file->path),
            where.file->is_command_line,
            where.line(),
            column,
            column + static_cast<int>(count_characters(where.text().substr(0, end - start))),
            excerpt_tail(piece(start - std::min(start - where.line_offset(), k_excerpt_side_bytes + 1), start)),
            excerpt_head(piece(start, end)),
            excerpt_head(piece(end, line_end)),
            text(label.text)};
  }

  /// The key as the user wrote it, or else with underscores.
  std::string key_for(std::string_view spelling) const {
    const auto given = std::ranges::find(m_job.launch->argv, spelling, spelling_in);
    std::string key = key_for_spelling(spelling);
    if (given != m_job.launch->argv.end() && given->where) {
      if (given->where.file->is_command_line) {
        return std::string(spelling);
      }
      if (replace_all(to_lower(given->where.text()), "-", "_") == key) {
        return std::string(given->where.text());
      }
    } else if (given == m_job.launch->argv.end() && m_job.setup->flags().find(spelling) == nullptr &&
               specs_spelled(spelling).empty()) {
      return std::string(spelling);
    }
    return key;
  }

  std::string as_keys(std::string_view message) const {
    std::string out;
    for (auto start = message.find("--"); start != std::string_view::npos; start = message.find("--")) {
      const auto end = std::min(message.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-", start),
                                message.size());
      out.append(message.substr(0, start)).append(key_for(message.substr(start, end - start)));
      message.remove_prefix(end);
    }
    return out.append(message);
  }

  const Job& m_job;
  Redactor m_redactor;
  bool m_is_source_relative;
};

}  // namespace

int Report::count(Severity severity) const {
  std::ptrdiff_t total = 0;
  for (const ConfigReport& config : configs) {
    total += std::ranges::count(config.findings, severity, &ShownFinding::severity);
  }
  return static_cast<int>(total);
}

std::string ConfigReport::reason_for_release() const {
  return stack_reason == "the checkout" && !checkouts.empty() ? "the checkout, " + checkouts.front().release
                                                              : stack_reason;
}

ConfigReport report_on(const std::string& source, const Checked& checked) {
  const Launch& launch = *checked.job->launch;
  const Presenter presenter(*checked.job, source);
  const bool has_line = launch.where && !launch.where.file->is_command_line;
  ConfigReport report{source, has_line ? launch.where.line() : 0, &checked.stack(), checked.stack_reason,
                      checked.world_size() ? checked.world_size() : launch.cluster.world_size};
  if (has_line && is_other_file(launch.where.file->path, source)) {
    report.called_file = presenter.path(launch.where.file->path);
  }
  report.is_stack_stated = checked.is_stack_stated;
  report.releases = checked.releases;
  for (const auto& [folder, release] : checked.checkouts) {
    const std::string path = presenter.path(folder + "/");
    report.checkouts.push_back({path.empty() ? "." : presenter.text(path.substr(0, path.size() - 1)), release});
  }
  if (launch.entry) {
    report.entry = presenter.word(*launch.entry);
  }
  report.argv.reserve(launch.argv.size());
  for (const Word& word : launch.argv) {
    report.argv.push_back(word.is_known() ? std::optional(presenter.word(word)) : std::nullopt);
  }
  for (const Unchecked& rule : checked.unchecked) {
    report.unchecked.push_back({rule.name, presenter.text(rule.needs)});
  }
  for (const Diagnostic& diagnostic : checked.diagnostics) {
    report.findings.push_back(presenter.finding(diagnostic));
  }
  return report;
}

void set_repeats_aside(Report& report) {
  const auto key_of = [](const ShownFinding& finding) {
    const ShownLabel& place = finding.primary;
    return std::tuple(absolute_path(place.file), place.line, place.column, finding.severity, finding.message);
  };
  const auto is_borrowed = [](const ShownFinding& finding, const ConfigReport& config) {
    return !finding.primary.is_command_line && is_other_file(finding.primary.file, config.source);
  };
  std::set<decltype(key_of(ShownFinding()))> shown;
  for (const ConfigReport& config : report.configs) {
    for (const ShownFinding& finding : config.findings) {
      if (!is_borrowed(finding, config)) {
        shown.insert(key_of(finding));
      }
    }
  }
  for (ConfigReport& config : report.configs) {
    for (ShownFinding& finding : std::exchange(config.findings, {})) {
      const bool is_repeat = is_borrowed(finding, config) && !shown.insert(key_of(finding)).second;
      (is_repeat ? config.repeated : config.findings).push_back(std::move(finding));
    }
  }
}

std::string consequence_of(const RuleInfo& rule, Severity severity) {
  if (rule.when.starts_with("the job ")) {
    return std::string(rule.when);
  }
  if (!rule.when.empty()) {
    return fmt::format("{} {}", severity == Severity::error ? "the job fails" : "this shows", rule.when);
  }
  constexpr std::string_view k_by_phase[] = {
    "",
    "the job stops while it reads its command line",
    "the job stops while it installs its patches",
    "the job stops while it validates its arguments",
    "the job stops while it builds the model",
    "the job passes validation and fails later",
  };
  return std::string(severity == Severity::error ? k_by_phase[static_cast<std::size_t>(rule.phase)] : "");
}

}  // namespace trainplan
