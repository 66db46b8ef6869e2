#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/overlay.hpp"
#include "commands.hpp"
#include "job_options.hpp"
#include "report/findings/baseline.hpp"
#include "report/findings/formats.hpp"
#include "terminal.hpp"
#include "workspace/check_all.hpp"

namespace trainplan::app {
namespace {

constexpr Option k_check_options[] = {
  {"format", "F", "the report's form", "text json sarif github junit line"},
  {"baseline", "FILE", "leave out the findings that this file has"},
  {"write-baseline", "FILE", "store every finding as a baseline, and pass"},
  {"skip-unrelated", "", "skip a named file that holds no launch, as a folder search does"},
};

/// Checks the paths, and makes sure that no output replaces a file that is read.
CheckedPaths check_named_paths(const CommandLine& line, const Workspace& workspace) {
  const std::string baseline = line.text("write-baseline");
  const OutputGuard output_guard = guard_output(line, workspace, {"configs", "runs"});
  if (line.has("write-baseline") && !is_stream(baseline)) {
    refuse_unless_baseline(*workspace.files(), baseline);
    if (line.has("output") && is_same_file(baseline, line.text("output"))) {
      throw Error("--output would overwrite the baseline that --write-baseline writes");
    }
  }
  const OutputGuard baseline_guard(workspace, {"--write-baseline", baseline, {"findings", "fingerprint"}},
                                   line.operands());
  Settings settings = settings_from(line, workspace);
  settings.check.may_hold_back = !line.has("baseline") && !line.has("write-baseline");
  bool has_shown_progress = false;
  const auto protect = [&](const CheckedInput& result) {
    output_guard.protect(result);
    baseline_guard.protect(result);
  };
  const auto show_progress = [&](std::size_t started, std::size_t count) {
    has_shown_progress = is_terminal(Stream::error);
    tell(has_shown_progress ? fmt::format("\rchecking {} of {} files", started, count) : "");
  };
  CheckedPaths found = check_all(workspace, line.operands().empty() ? Words{only_path(line)} : line.operands(),
                                 settings, {line.has("skip-unrelated"), protect, show_progress});
  tell(has_shown_progress ? "\r\x1b[K" : "");
  return found;
}

std::string render_report(Report report, const CommandLine& line) {
  const std::string format = line.text("format");
  // These two are read launch by launch, so each launch keeps all its findings.
  if (format != "json" && format != "junit") {
    set_repeats_aside(report);
  }
  if (format == "text") {
    return findings_as_text(report, wants_colour(line, Stream::out));
  }
  if (format == "junit") {
    return findings_as_junit(report, line.has("strict"));
  }
  return (format == "json"     ? findings_as_json
          : format == "sarif"  ? findings_as_sarif
          : format == "github" ? findings_as_github
                               : findings_as_lines)(report);
}

}  // namespace

Usage check_usage() {
  return {
    "check",
    "[OPTIONS] [PATH...] [-- FLAG...]",
    "Reports every problem in launch scripts, YAML or JSON configs, flag files, folders of them, standard input (-)\n"
    "or bare flags. Flags after `--` are the job's own, and override the file's. Checkpoint converters and data\n"
    "preprocessors are checked too, and compared with the jobs that read what they write.",
    {job_options(), k_strict_option, k_check_options, k_output_options},
    R"(  trainplan check examples/
  trainplan check --env TP=4 --arg 70B pretrain.sh
  trainplan check --format sarif -o trainplan.sarif --baseline baseline.json .
  trainplan check --stack mindspeed --partial -- --tp-2d --sequence-parallel
)"};
}

Exit run_check(const CommandLine& line) {
  const Workspace workspace;
  CheckedPaths checked = check_named_paths(line, workspace);
  Report& report = checked.report;
  std::ranges::for_each(checked.complaints, complain);
  const bool could_not_check = std::ranges::any_of(report.skipped, &SkippedFile::is_failure);
  if (could_not_check && report.configs.empty()) {
    return Exit::could_not_check;
  }
  if (line.has("write-baseline")) {
    const std::string path = line.text("write-baseline");
    const std::string baseline = baseline_of(report, path);
    write_output(path, baseline);
    // A stream cannot be read back.
    apply_baseline(report, Overlay(no_files(), {{path, baseline}}), path);
  } else if (line.has("baseline")) {
    apply_baseline(report, *workspace.files(), line.text("baseline"));
  }
  write_output(line.text("output"), render_report(report, line));
  const bool fails = report.count(Severity::error) > 0 || (line.has("strict") && report.count(Severity::warning) > 0);
  return could_not_check ? Exit::could_not_check : fails ? Exit::problems : Exit::clean;
}

}  // namespace trainplan::app
