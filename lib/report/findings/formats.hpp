#pragma once

#include <string>
#include <string_view>

#include "base/json_writer.hpp"
#include "input/command_words.hpp"
#include "report/findings/report.hpp"

namespace trainplan {

/// Excerpts with carets, then a summary.
std::string findings_as_text(const Report& report, bool uses_colour);
/// The same with nothing but the findings.
std::string findings_alone_as_text(const Report& report, bool uses_colour);
/// A line for each finding that was mended.
std::string fixed_as_text(std::span<const FixedFinding> fixed, bool uses_colour);
/// How often each rule was raised, the most frequent first.
std::string statistics_as_text(const Report& report);
std::string statistics_as_json(const Report& report);
/// How many findings `--fix` would mend. Empty if none.
std::string offer_to_fix(const Report& report);
/// One finding, as findings_as_text shows it.
std::string finding_as_text(const ShownFinding& finding, bool uses_colour);
/// `file:line:column: severity: message [rule]`, for editors and grep.
std::string findings_as_lines(const Report& report);
std::string findings_as_json(const Report& report);
std::string findings_as_sarif(const Report& report);
/// Workflow commands that GitHub Actions turns into annotations, with the errors first.
std::string findings_as_github(const Report& report);
/// One test case for each launch. With `is_strict`, a warning fails its case too.
std::string findings_as_junit(const Report& report, bool is_strict);

/// False for the names that stand for the command line and for standard input.
inline bool is_file_name(std::string_view source) {
  return !source.empty() && source != "-" && source != k_command_line_name;
}

/// The `diagnostics` array, which the plan has too.
void write_findings(JsonWriter& json, const std::vector<ShownFinding>& findings);
/// The members `releases` and `checkout`, which a plan has too.
void write_code_in_use(JsonWriter& json, const ConfigReport& config);
/// The message with its notes and help, on lines of their own.
std::string full_message(const ShownFinding& finding);

}  // namespace trainplan
