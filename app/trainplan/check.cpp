#include <fmt/core.h>

#include <algorithm>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "folders.hpp"
#include "input/form.hpp"
#include "loader.hpp"
#include "parallel.hpp"
#include "report/findings/baseline.hpp"
#include "report/findings/formats.hpp"
#include "terminal.hpp"

namespace trainplan::app {
namespace {

constexpr Option k_check_options[] = {
  {"format", "F", "the report's form", "text json sarif github junit line"},
  {"baseline", "FILE", "leave out the findings that this file has"},
  {"write-baseline", "FILE", "store every finding as a baseline, and pass"},
  {"skip-unrelated", "", "skip a named file that holds no launch, as a folder search does"},
};

/// An installer that unpacks itself has a script's ending, and binary data after its first lines.
bool may_be_script(const std::string& path) {
  constexpr std::size_t k_telling_bytes = std::size_t{1} << 20;
  try {
    return has_script_ending(path) && decode_text(start_of_file(path, k_telling_bytes)).encoding != Encoding::binary;
  } catch (const Error&) {
    return true;
  }
}

Report check_target(const Target& target, const Loader& loader, const CommandLine& line) {
  Report report;
  const bool must_hold_launch = target.is_named && !line.has("skip-unrelated");
  if (!target.fault.empty()) {
    return {.skipped = {{target.path, target.fault, true}}};
  }
  // Unlike a file that cannot be read, a faulty project file stops the whole run.
  loader.project_for(target.path);
  Loaded loaded;
  try {
    loaded = loader.load(target.path);
    for (std::size_t index = 0; index < loaded.input.launches.size(); ++index) {
      report.configs.push_back(report_on(loaded.input.path, loader.check(loaded, index)));
    }
    if (report.configs.empty()) {
      report.skipped.push_back({loaded.input.path, no_launch_message(loaded.input), must_hold_launch});
    }
  } catch (const Error& error) {
    // A search meets data files that are too large or are no text, but a script that cannot be read may hide a launch.
    const bool is_failure = is_regular_file(target.path) ? may_be_script(target.path) : target.is_named;
    report.skipped.push_back({target.path, error.what(), must_hold_launch || is_failure});
  }
  loader.protect(loaded.input);
  return report;
}

Report check_all(const CommandLine& line) {
  const Loader loader(line);
  const std::vector<Target> targets = line.operands().empty() ? std::vector<Target>{{loader.only_path()}}
                                                              : expand_folders(line.operands());
  std::vector<Report> parts(targets.size());
  for_each_in_parallel(targets.size(),
                       [&](std::size_t index) { parts[index] = check_target(targets[index], loader, line); });
  Report report;
  for (Report& part : parts) {
    std::ranges::move(part.configs, std::back_inserter(report.configs));
    std::ranges::move(part.skipped, std::back_inserter(report.skipped));
  }
  if (report.configs.empty() && !line.has("skip-unrelated") &&
      std::ranges::none_of(report.skipped, &SkippedFile::is_failure)) {
    const std::string paths = join(line.operands(), ", ");
    report.skipped.push_back(
      {paths,
       fmt::format("found no training launch in {} ({} skipped)", paths, counted(std::ssize(report.skipped), "file")),
       true});
  }
  return report;
}

std::string render_report(const Report& report, const CommandLine& line) {
  const std::string format = line.text("format");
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
    "or bare flags. Flags after `--` are the job's own, and override the file's.",
    {job_options(), k_strict_option, k_check_options, k_output_options},
    R"(  trainplan check examples/
  trainplan check --env TP=4 --arg 70B pretrain.sh
  trainplan check --format sarif -o trainplan.sarif --baseline baseline.json .
  trainplan check --stack mindspeed --partial -- --tp-2d --sequence-parallel
)"};
}

Exit run_check(const CommandLine& line) {
  if (line.has("write-baseline")) {
    refuse_unless_baseline(line.text("write-baseline"));
  } else {
    refuse_overwriting(line, line.texts("baseline"));
  }
  Report report = check_all(line);
  bool could_not_check = false;
  for (const SkippedFile& file : report.skipped) {
    if (file.is_failure) {
      complain(file.reason);
      could_not_check = true;
    }
  }
  if (could_not_check && report.configs.empty()) {
    return Exit::could_not_check;
  }
  if (line.has("write-baseline")) {
    write_output(line.text("write-baseline"), baseline_of(report, line.text("write-baseline")));
  }
  if (line.has("write-baseline") || line.has("baseline")) {
    apply_baseline(report, line.text(line.has("write-baseline") ? "write-baseline" : "baseline"));
  }
  write_output(line.text("output"), render_report(report, line));
  const bool fails = report.count(Severity::error) > 0 || (line.has("strict") && report.count(Severity::warning) > 0);
  return could_not_check ? Exit::could_not_check : fails ? Exit::problems : Exit::clean;
}

}  // namespace trainplan::app
