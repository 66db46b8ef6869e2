#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "base/unicode.hpp"
#include "report/findings/formats.hpp"

namespace trainplan {
namespace {

/// GitHub shows this many errors, warnings and notices for a step. The rest reach only its log.
constexpr std::size_t k_most_annotations = 10;

std::string command_data(std::string_view text) {
  return replace_all(replace_all(text, "%", "%25"), "\n", "%0A");
}

std::string command_property(std::string_view text) {
  return replace_all(replace_all(command_data(printable(text)), ":", "%3A"), ",", "%2C");
}

std::string annotation_of(const ShownFinding& finding, bool is_only_in_log) {
  const ShownLabel& label = finding.primary;
  const std::string_view file = std::string_view(label.file).substr(label.file.starts_with("./") ? 2 : 0);
  std::string place;
  std::string message = full_message(finding);
  if (is_file_name(label.file)) {
    place = fmt::format("file={},line={},col={},endColumn={},", command_property(file), label.line, label.column,
                        label.end_column);
    // The log has the message alone.
    message.insert(0, is_only_in_log ? fmt::format("{}:{}:{}: ", printable(file), label.line, label.column) : "");
  }
  return fmt::format("::{} {}title={}::{}\n", finding.severity == Severity::note ? "notice" : name_of(finding.severity),
                     place, finding.rule->name, command_data(message));
}

void add_annotations(const Report& report, Severity severity, std::vector<std::string>& lines) {
  for (const ConfigReport& config : report.configs) {
    for (const ShownFinding& finding : config.findings) {
      if (finding.severity == severity) {
        lines.push_back(annotation_of(finding, lines.size() >= k_most_annotations));
      }
    }
  }
}

}  // namespace

std::string findings_as_github(const Report& report) {
  std::vector<std::string> errors;
  for (const SkippedFile& file : report.skipped) {
    if (file.is_failure) {
      errors.push_back(fmt::format("::error title=not checked::{}\n", command_data(printable(file.reason))));
    }
  }
  add_annotations(report, Severity::error, errors);
  std::vector<std::string> warnings;
  add_annotations(report, Severity::warning, warnings);

  std::vector<std::string> notices;
  const int notes = report.count(Severity::note);
  if (std::max({errors.size(), warnings.size(), static_cast<std::size_t>(notes)}) > k_most_annotations) {
    notices.push_back(fmt::format(
      "::notice title=not all findings are shown::GitHub shows only the first {} annotations of each kind. The log of "
      "this step has all {}, {} and {}.\n",
      k_most_annotations, counted(std::ssize(errors), "error"), counted(std::ssize(warnings), "warning"),
      counted(notes, "note")));
  }
  add_annotations(report, Severity::note, notices);
  return join(errors, "") + join(warnings, "") + join(notices, "");
}

}  // namespace trainplan
