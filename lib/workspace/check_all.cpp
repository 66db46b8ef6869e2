#include "workspace/check_all.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/secret_scan.hpp"
#include "base/text.hpp"
#include "check/code/code.hpp"
#include "input/form.hpp"
#include "workspace/handovers.hpp"
#include "workspace/search.hpp"

namespace trainplan {
namespace {

/// For a file that could not be checked. A search also meets pipes, dead links, large data files and installers that
/// unpack themselves, which hold no launch.
bool may_hide_launch(const Files& files, const std::string& path) {
  constexpr std::size_t k_telling_bytes = std::size_t{1} << 20;
  const FileStatus file = files.status(path);
  if (file.kind != FileStatus::Kind::regular) {
    // A search has just listed one that seems to be missing, so its folder cannot be entered.
    return file.kind == FileStatus::Kind::missing;
  }
  try {
    const std::string start = files.read_start(path, k_telling_bytes);
    if (file.size_bytes <= limits::k_file_bytes) {
      return true;
    }
    const DecodedText decoded = decode_text(start, path);
    return decoded.encoding != Encoding::binary &&
           (form_of(path, decoded.text) == Form::script || !read_input_bytes(path, start, {}).launches.empty());
  } catch (const Error&) {
    return has_ending(path);
  }
}

CheckedPaths report_target(const Workspace& workspace, const Target& target, const CheckedInput& result,
                           const CheckAllOptions& options) {
  if (result.is_project_faulty) {
    throw Error(result.fault);
  }
  if (options.on_result) {
    options.on_result(result);
  }
  CheckedPaths part;
  for (const Checked& checked : result.launches) {
    part.report.configs.push_back(report_on(result.input.path, checked));
  }
  part.report.tool_runs = static_cast<int>(result.tools.size());
  for (const CheckedTool& tool : result.tools) {
    if (result.launches.empty() || !tool.diagnostics.empty()) {
      part.report.configs.push_back(report_on(result.input.path, tool));
    }
  }
  const bool must_hold_launch = target.is_named && !options.skips_unrelated;
  if (!result.fault.empty()) {
    const auto files = workspace.files();
    const bool is_failure = must_hold_launch || (target.is_named && !files->is_regular_file(target.path)) ||
                            may_hide_launch(*files, target.path);
    part.report.skipped.push_back({target.path, result.fault, is_failure});
    part.complaints.push_back(is_failure ? result.fault : result.fault + "; it is skipped");
  } else if (const std::string reason = why_no_launch_is_checked(result);
             reason.empty() || (result.launches.empty() && !result.tools.empty())) {
    part.has_checked_launch = true;
  } else if (must_hold_launch) {
    part.report.skipped.push_back({result.input.path, reason, true});
    part.complaints.push_back(reason);
  } else if (result.launches.empty()) {
    part.report.skipped.push_back({result.input.path, reason});
  }
  return part;
}

}  // namespace

std::vector<Target> targets_of(const Workspace& workspace, const std::vector<std::string>& paths,
                               const Settings& settings, bool skips_unrelated) {
  const auto is_excluded = [&](const std::string& path) { return workspace.excludes(path, settings); };
  std::vector<Target> targets = expand_folders(*workspace.files(), paths, is_excluded);
  // A hook names every file that has changed.
  std::erase_if(targets,
                [&](const Target& target) { return skips_unrelated && target.is_named && is_excluded(target.path); });
  return targets;
}

CheckedPaths check_all(const Workspace& workspace, const std::vector<std::string>& paths, const Settings& settings,
                       const CheckAllOptions& options) {
  const std::vector<Target> targets = targets_of(workspace, paths, settings, options.skips_unrelated);
  Settings shared = settings;
  shared.check.library = std::make_shared<CodeLibrary>();
  std::vector<CheckedPaths> parts(targets.size());
  Handovers handovers(targets.size());
  const auto check_first = [&](std::size_t index) {
    const Target& target = targets[index];
    if (!target.fault.empty()) {
      parts[index] = {{.skipped = {{target.path, target.fault, true}}}, {target.fault}};
      return;
    }
    CheckedInput result = workspace.check(target.path, shared);
    parts[index] = report_target(workspace, target, result, options);
    handovers.note(index, std::move(result), *workspace.files());
  };
  for_each_in_parallel(targets.size(), check_first, options.progress);
  // Few files read what another writes, so checking those again costs less than keeping every verdict.
  const std::vector<Handovers::Reader> readers = handovers.readers(*workspace.files());
  const auto check_again = [&](std::size_t place) {
    const auto& [index, bytes, writers] = readers[place];
    Settings paired = shared;
    paired.writers = writers;
    parts[index] = report_target(workspace, targets[index], workspace.check(targets[index].path, paired, bytes),
                                 options);
  };
  for_each_in_parallel(readers.size(), check_again, options.progress);
  CheckedPaths whole;
  Report& report = whole.report;
  for (CheckedPaths& part : parts) {
    whole.has_checked_launch |= part.has_checked_launch;
    report.tool_runs += part.report.tool_runs;
    std::ranges::move(part.report.configs, std::back_inserter(report.configs));
    std::ranges::move(part.report.skipped, std::back_inserter(report.skipped));
    std::ranges::move(part.complaints, std::back_inserter(whole.complaints));
  }
  if (!whole.has_checked_launch && !options.skips_unrelated &&
      std::ranges::none_of(report.skipped, &SkippedFile::is_failure)) {
    const std::string names = join(paths, ", ");
    whole.complaints.push_back(
      fmt::format("found no training launch in {} ({} skipped)", names, counted(std::ssize(report.skipped), "file")));
    report.skipped.push_back({names, whole.complaints.back(), true});
  }
  // A reason may quote the file, and a path that is no file may be a URL or a stray assignment.
  for (SkippedFile& file : report.skipped) {
    file.source = without_secrets(file.source);
    file.reason = without_secrets(file.reason);
  }
  return whole;
}

}  // namespace trainplan
