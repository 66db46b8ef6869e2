#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>

#include "report/common/markup.hpp"
#include "report/findings/formats.hpp"

namespace trainplan {
namespace {

/// GitLab keeps one case of each name, so a launch that passes could hide one on the same line that fails.
class CaseNames {
public:
  std::string take(std::string name) {
    for (int count = ++m_uses[name]; count > 1; count = ++m_uses[name]) {
      name += fmt::format(" ({})", count);
    }
    return name;
  }

private:
  std::map<std::string, int> m_uses;
};

}  // namespace

std::string findings_as_junit(const Report& report, bool is_strict) {
  const auto fails = [&](const ShownFinding& finding) {
    return finding.severity == Severity::error || (is_strict && finding.severity == Severity::warning);
  };
  CaseNames names;
  std::string cases;
  int failures = 0;
  int errors = 0;
  for (const ConfigReport& config : report.configs) {
    const std::string file = escape_markup(config.source);
    cases += fmt::format("    <testcase classname=\"trainplan\" name=\"{}\" file=\"{}\">\n",
                         names.take(config.line > 0 ? fmt::format("{}:{}", file, config.line) : file), file);
    std::string text;
    for (const ShownFinding& finding : config.findings) {
      text += escape_markup(finding_as_text(finding, false));
    }
    if (const auto first = std::ranges::find_if(config.findings, fails); first != config.findings.end()) {
      ++failures;
      cases += fmt::format("      <failure type=\"{}\" message=\"{}\">{}</failure>\n", first->rule->name,
                           escape_markup(first->message), text);
    } else if (!text.empty()) {
      cases += fmt::format("      <system-out>{}</system-out>\n", text);
    }
    cases += "    </testcase>\n";
  }
  for (const SkippedFile& file : report.skipped) {
    if (file.is_failure) {
      ++errors;
      cases += fmt::format(
        "    <testcase classname=\"trainplan\" name=\"{}\">\n      <error message=\"{}\"/>\n    </testcase>\n",
        names.take(escape_markup(file.source)), escape_markup(file.reason));
    }
  }
  const std::string counts = fmt::format(R"(tests="{}" failures="{}" errors="{}")", std::ssize(report.configs) + errors,
                                         failures, errors);
  return fmt::format(
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {0}>\n  <testsuite name=\"trainplan\" {0}>\n{1}  "
    "</testsuite>\n</testsuites>\n",
    counts, cases);
}

}  // namespace trainplan
