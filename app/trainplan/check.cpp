#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/output.hpp"
#include "base/overlay.hpp"
#include "base/text.hpp"
#include "check/rule_list.hpp"
#include "commands.hpp"
#include "job_options.hpp"
#include "mending.hpp"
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
  {"select", "A,B", "report and fix only these rules or phases"},
  {"exclude", "GLOB,...", "pass over these files and folders in a search"},
  {"stdin-filename", "PATH", "check standard input as if it were this file"},
  {"statistics", "", "count the findings of each rule instead of showing them"},
  {"quiet,q", "", "show the findings and nothing else"},
  {"fix", "", "mend the files with the safe fixes, and report what is left"},
  {"unsafe-fixes", "", "also take fixes that change the layout, the batch or the model"},
  {"diff", "", "print the fixes as a patch, and change no file"},
};

void refuse_conflicts(const CommandLine& line) {
  const bool mends = line.has("fix") || line.has("diff");
  const std::string format = line.text("format");
  if (line.has("unsafe-fixes") && !mends) {
    throw Error("--unsafe-fixes needs --fix or --diff");
  }
  if (mends && line.operands().empty() && !line.has("stdin-filename")) {
    throw Error("only a file can be mended; give its path, or `-` for standard input");
  }
  if (mends && line.operands().size() > 1 && std::ranges::count(line.operands(), "-") > 0) {
    throw Error("standard input cannot be mended together with other paths");
  }
  if (line.has("diff") && (line.has("format") || line.has("statistics") || line.has("write-baseline"))) {
    throw Error("--diff prints a patch, so it goes with none of --format, --statistics and --write-baseline");
  }
  if (line.has("statistics") && format != "text" && format != "json") {
    throw Error("--statistics has the formats text and json");
  }
  for (const std::string& name : line.names("select")) {
    if (const std::string fault = why_not_ignorable(name); !fault.empty()) {
      throw Error("--select: " + fault);
    }
  }
}

/// Checks the paths, and makes sure that no output replaces a file that is read.
CheckedPaths check_named_paths(const CommandLine& line, const Workspace& workspace, const Words& paths,
                               const Settings& settings) {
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
  bool has_shown_progress = false;
  const auto protect = [&](const CheckedInput& result) {
    output_guard.protect(result);
    baseline_guard.protect(result);
  };
  const auto show_progress = [&](std::size_t started, std::size_t count) {
    has_shown_progress = is_terminal(Stream::error) && !line.has("quiet");
    tell(has_shown_progress ? fmt::format("\rchecking {} of {} files", started, count) : "");
  };
  CheckedPaths found = check_all(workspace, paths, settings, {line.has("skip-unrelated"), protect, show_progress});
  tell(has_shown_progress ? "\r\x1b[K" : "");
  return found;
}

/// Drops what the user does not want to hear of.
void sift(Report& report, const CommandLine& line, const Workspace& workspace) {
  if (line.has("select")) {
    select_findings(report, line.names("select"));
  }
  if (line.has("baseline") && !line.has("write-baseline")) {
    apply_baseline(report, *workspace.files(), line.text("baseline"));
  }
}

void mend_paths(Mender& mender, const CommandLine& line, const Words& paths) {
  Words files;
  for (const Target& target : targets_of(mender.workspace(), paths, mender.settings(), line.has("skip-unrelated"))) {
    // A pipe can be read only once.
    if (target.path == "-" || mender.workspace().files()->is_regular_file(target.path)) {
      files.push_back(target.path);
    }
  }
  mender.mend(files);
}

std::string render_report(Report report, const CommandLine& line, Stream stream) {
  const std::string format = line.text("format");
  // These two are read launch by launch, so each launch keeps all its findings.
  if (format != "json" && format != "junit") {
    set_repeats_aside(report);
  }
  if (line.has("statistics")) {
    return (format == "json" ? statistics_as_json : statistics_as_text)(report);
  }
  // A log ends with its verdict.
  const bool offers_fixes = !line.has("unsafe-fixes") &&
                            (line.has("fix") || (is_terminal(stream) && !line.has("output")));
  if (const bool uses_colour = wants_colour(line, stream); format == "text") {
    return line.has("quiet") ? findings_alone_as_text(report, uses_colour)
                             : fixed_as_text(report.fixed, uses_colour) + findings_as_text(report, uses_colour) +
                                 (offers_fixes ? offer_to_fix(report) : "");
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
  return {"check",
          "[OPTIONS] [PATH...] [-- FLAG...]",
          "Reports every problem in launch scripts, YAML or JSON configs, flag files, folders of them, a job's log,\n"
          "standard input (-) or bare flags. Flags after `--` are the job's own, and override the file's. Checkpoint\n"
          "converters and data preprocessors are checked too, and compared with the jobs that read what they write.",
          {job_options(), k_strict_option, k_check_options, k_output_options},
          R"(  trainplan check examples/
  trainplan check --fix pretrain.sh
  trainplan check job.log
  trainplan check --env TP=4 --arg 70B pretrain.sh
  trainplan check --format sarif -o trainplan.sarif --baseline baseline.json .
  trainplan check --stack mindspeed --partial -- --tp-2d --sequence-parallel
)"};
}

Exit run_check(const CommandLine& line) {
  refuse_conflicts(line);
  Workspace workspace;
  const std::string piped = take_standard_input(line, workspace);
  const Words paths = line.has("stdin-filename") ? Words{piped}
                      : line.operands().empty()  ? Words{only_path(line)}
                                                 : line.operands();
  Settings settings = settings_from(line, workspace);
  settings.excluded = line.names("exclude");
  settings.check.may_hold_back = !line.has("baseline") && !line.has("write-baseline") && !line.has("select");

  const bool mends = line.has("fix") || line.has("diff");
  Mender mender(workspace, settings,
                {line.has("unsafe-fixes"), [&](Report& report) { sift(report, line, workspace); }, piped});
  if (mends) {
    mend_paths(mender, line, paths);
  }
  CheckedPaths checked = check_named_paths(line, mender.workspace(), paths, settings);
  Report& report = checked.report;
  report.fixed = mender.fixed();
  sift(report, line, workspace);
  std::ranges::for_each(checked.complaints, complain);
  const bool is_handed_over = !mends || hand_over(mender, line, piped);
  const bool could_not_check = !is_handed_over || std::ranges::any_of(report.skipped, &SkippedFile::is_failure);
  if (could_not_check && report.configs.empty()) {
    return Exit::could_not_check;
  }
  if (line.has("write-baseline")) {
    const std::string path = line.text("write-baseline");
    const std::string baseline = baseline_of(report, path);
    write_output(path, baseline);
    // A stream cannot be read back.
    apply_baseline(report, Overlay(no_files(), {{path, baseline}}), path);
  }
  if (line.has("diff")) {
    tell(line.has("quiet")
           ? ""
           : fmt::format("the patch mends {}, and leaves {} and {}\n", counted(std::ssize(report.fixed), "finding"),
                         counted(report.count(Severity::error), "error"),
                         counted(report.count(Severity::warning), "warning")));
  } else if (mends && !piped.empty() && !line.has("output")) {
    tell(render_report(report, line, Stream::error));
  } else {
    write_output(line.text("output"), render_report(report, line, Stream::out));
  }
  const bool fails = report.count(Severity::error) > 0 || (line.has("strict") && report.count(Severity::warning) > 0) ||
                     (line.has("diff") && !report.fixed.empty());
  return could_not_check ? Exit::could_not_check : fails ? Exit::problems : Exit::clean;
}

}  // namespace trainplan::app
