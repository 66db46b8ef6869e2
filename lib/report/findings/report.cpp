#include "report/findings/report.hpp"

#include <algorithm>
#include <bit>
#include <iterator>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "base/encoding.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"
#include "check/check.hpp"
#include "check/rule_list.hpp"
#include "check/tools/checked_tool.hpp"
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
  /// Only a launch that is written as keys needs its flags.
  Presenter(const Launch& launch, const FlagSet* flags, std::string_view source)
      : m_launch(launch), m_flags(flags), m_redactor(launch), m_is_source_relative(!source.starts_with('/')) {}

  /// A script may name another by a path from the root, which CI services cannot match with their checkout.
  std::string path(const std::string& path) const {
    const std::string here = m_is_source_relative && path.starts_with('/') ? absolute_path(".") + "/" : "";
    return path.substr(path.starts_with(here) ? here.size() : 0);
  }

  std::string text(std::string_view message) const { return m_redactor.message(message); }
  std::string word(const Word& word) const { return m_redactor.text(word.text); }

  /// All but the release and the cluster.
  ConfigReport config(const std::string& source, std::span<const CheckoutInUse> checkouts,
                      std::span<const Unchecked> unchecked, std::span<const Diagnostic> diagnostics) const {
    const Location& where = m_launch.where;
    const bool has_line = where && !where.file->is_command_line;
    ConfigReport report{source, has_line ? where.line() : 0};
    if (has_line && is_other_file(where.file->path, source)) {
      report.called_file = path(where.file->path);
    }
    for (const auto& [folder, release] : checkouts) {
      const std::string shown = path(folder + "/");
      report.checkouts.push_back({shown.empty() ? "." : text(shown.substr(0, shown.size() - 1)), release});
    }
    if (m_launch.entry) {
      report.entry = word(*m_launch.entry);
    }
    report.argv.reserve(m_launch.argv.size());
    for (const Word& each : m_launch.argv) {
      report.argv.push_back(each.is_known() ? std::optional(word(each)) : std::nullopt);
    }
    for (const Unchecked& rule : unchecked) {
      report.unchecked.push_back({rule.name, text(rule.needs)});
    }
    for (const Diagnostic& diagnostic : diagnostics) {
      report.findings.push_back(finding(diagnostic));
    }
    return report;
  }

  ShownFinding finding(const Diagnostic& diagnostic) const {
    // The readers and the parser speak of the text itself, which is already the user's.
    const bool is_respelt = m_launch.spelling == Launch::Spelling::keys && diagnostic.rule->phase != Phase::input &&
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
    const auto given = std::ranges::find(m_launch.argv, spelling, spelling_in);
    std::string key = key_for_spelling(spelling);
    if (given != m_launch.argv.end() && given->where) {
      if (given->where.file->is_command_line) {
        return std::string(spelling);
      }
      if (replace_all(to_lower(given->where.text()), "-", "_") == key) {
        return std::string(given->where.text());
      }
    } else if (given == m_launch.argv.end() && m_flags->find(spelling) == nullptr && specs_spelled(spelling).empty()) {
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

  const Launch& m_launch;
  const FlagSet* m_flags;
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
  const Presenter presenter(launch, &checked.job->setup->flags(), source);
  ConfigReport report = presenter.config(source, checked.checkouts, checked.unchecked, checked.diagnostics);
  report.stack = &checked.stack();
  report.stack_reason = checked.stack_reason;
  report.world_size = checked.world_size() ? checked.world_size() : launch.cluster.world_size;
  report.is_stack_stated = checked.is_stack_stated;
  report.releases = checked.releases;
  report.is_unreadable = launch.is_unreadable;
  return report;
}

ConfigReport report_on(const std::string& source, const CheckedTool& tool) {
  const ToolCode& code = tool.code;
  std::vector<CheckoutInUse> checkouts;
  const Checkout* own = code.checkouts->of(code.release->project());
  if (code.is_in_view && own != nullptr) {
    checkouts.push_back({own->package.root(), own->lineage.description});
  }
  ConfigReport report = Presenter(*tool.call, nullptr, source)
                          .config(source, checkouts, tool.unchecked, tool.diagnostics);
  report.stack = code.release;
  const bool is_as_stated = code.is_stated && std::has_single_bit(tool.releases);
  report.stack_reason = !checkouts.empty() ? "the checkout"
                        : code.is_in_view  ? "the script's source"
                        : is_as_stated     ? ""
                                           : "the flags";
  report.is_stack_stated = code.is_stated;
  report.releases = tool.releases;
  report.tool = tool.name();
  return report;
}

void select_findings(Report& report, std::span<const std::string> names) {
  const auto is_selected = [&](const RuleInfo* rule) {
    return rule != nullptr &&
           (std::ranges::count(names, rule->name) > 0 || std::ranges::count(names, name_of(rule->phase)) > 0);
  };
  for (ConfigReport& config : report.configs) {
    std::erase_if(config.findings, [&](const ShownFinding& finding) {
      const bool is_dropped = !config.is_unreadable && !is_selected(finding.rule);
      config.has_unselected_problems |= is_dropped && finding.severity != Severity::note;
      return is_dropped;
    });
    std::erase_if(config.unchecked, [&](const ShownUnchecked& unchecked) {
      const ListedRule* rule = find_rule(unchecked.rule);
      return !is_selected(rule == nullptr ? nullptr : rule->info);
    });
  }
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
