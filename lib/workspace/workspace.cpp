#include "workspace/workspace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "check/branches.hpp"
#include "check/code/fork_flags.hpp"
#include "check/logged_job.hpp"
#include "check/rule_list.hpp"
#include "input/log/digest.hpp"
#include "input/request.hpp"
#include "job/shape/model_config.hpp"
#include "plan/anchor.hpp"
#include "plan/memory/assessment.hpp"
#include "workspace/disk.hpp"
#include "workspace/logs.hpp"
#include "workspace/project.hpp"

namespace trainplan {
namespace {

void refuse_unknown_rules(const std::vector<std::string>& names, std::string_view place) {
  for (const std::string& name : names) {
    if (const std::string fault = why_not_ignorable(name); !fault.empty()) {
      throw Error(fmt::format("{}: {}", place, fault));
    }
  }
}

/// A checkout that is missing must not pass for one that has been read.
void refuse_empty_sources(const Files& files, const std::vector<std::string>& folders, std::string_view place) {
  for (const std::string& folder : folders) {
    if (!files.is_folder(folder)) {
      throw Error(fmt::format("{}: {} is not a folder", place, folder));
    }
    if (files.list(folder).empty()) {
      throw Error(fmt::format("{}: {} is empty; if it is a submodule, check it out", place, folder));
    }
  }
}

Project read_sound_project(const Files& files, const std::string& path) {
  Project project = read_project(files, path);
  refuse_unknown_rules(project.ignored, path);
  refuse_empty_sources(files, project.sources, path);
  for (const Project::PathIgnore& entry : project.ignored_by_path) {
    refuse_unknown_rules(entry.names, path);
  }
  return project;
}

/// Null if there is none. Throws Error if it is faulty.
std::shared_ptr<const Project> project_for(const Files& files, const std::string& path, const Settings& settings) {
  if (!settings.uses_project_file) {
    return nullptr;
  }
  const auto file = settings.project_file ? settings.project_file : find_project_file(files, folder_of(path));
  return file ? remembered(read_sound_project, files, *file) : nullptr;
}

void add_project(const Project& project, ReadRequest& request, CheckOptions& options) {
  const auto append = [](std::vector<std::string>& to, const std::vector<std::string>& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  request.options.extra_flags = options.extra_flags = project.extra_flags;
  options.default_stack = project.stack;
  request.overrides.default_cluster = project.cluster;
  append(options.sources, project.sources);
  append(options.added_features, project.added_features);
  const bool has_no_place = request.path.empty() || request.path == "-";
  append(options.ignored, has_no_place ? project.ignored : project.ignored_for(request.path));
}

void settle_device(const Settings& settings, const Project* project, CheckedInput& result) {
  const std::optional<DeviceChoice>& choice = settings.device || project == nullptr ? settings.device : project->device;
  if (!choice) {
    return;
  }
  try {
    result.device = chosen_device(*choice, project != nullptr ? project->profiles : std::span<const Profile>());
  } catch (const Error& error) {
    throw Error(fmt::format("--device: {}", error.what()));
  }
  result.options.device_stacks = result.device->stacks();
}

/// A log can name the device's memory, so this waits for the input.
void adjust_device(const Settings& settings, CheckedInput& result) {
  if (result.device) {
    result.device->margin = settings.memory_margin;
    result.device->assumed.insert(result.device->assumed.end(), settings.assumed.begin(), settings.assumed.end());
    result.device->anchor = anchor_for(settings.measurement, result);
    return;
  }
  const std::pair<std::string_view, bool> options[] = {
    {"memory-margin", settings.memory_margin.has_value()},
    {"assume", !settings.assumed.empty()},
    {"calibrate", settings.measurement.log.has_value()},
    {"measured-step", settings.measurement.step_seconds.has_value()}};
  for (const auto& [name, is_given] : options) {
    if (is_given) {
      // Every other path would lack it too.
      result.is_project_faulty = true;
      throw Error(fmt::format("--{} needs --device or --device-memory", name));
    }
  }
}

/// What words a key makes depends on the kind of its flag, and only the config tells which code declares that.
bool add_flags_for_keys(const Input& input, const CheckOptions& options, ReadRequest& request) {
  if (input.launches.empty() || input.launches.front().spelling != Launch::Spelling::keys) {
    return false;
  }
  const std::vector<ExtraFlag> flags = new_flags_in(
    options.library->code_for(clues_in(input.launches.front(), options.sources), *options.files));
  request.options.extra_flags.insert(request.options.extra_flags.end(), flags.begin(), flags.end());
  return !flags.empty();
}

void check_written(const Settings& settings, const std::shared_ptr<ReadRequest>& request, CheckedInput& result) {
  result.input = read_request(*request);
  if (add_flags_for_keys(result.input, result.options, *request)) {
    result.input = read_request(*request);
  }
  const std::size_t count = result.input.launches.size();
  if (count > 1 && settings.overrides.is_meant_to_run) {
    throw Error(fmt::format("{} holds {} launches; choose one with --launch N", result.input.path, count));
  }
  if (!settings.overrides.is_meant_to_run) {
    result.tools = check_tools(result.input, result.options, request);
  }
  std::vector<Writer> writers = own_writers(result.tools, count);
  writers.insert(writers.end(), settings.writers.begin(), settings.writers.end());
  result.launches = check_launches(result.input, result.options, request);
  for (Checked& checked : result.launches) {
    compare_with_writers(checked, writers, result.options);
  }
}

/// Its launch has no origin, so no fix is offered.
void check_logged(const Settings& settings, CheckedInput& result) {
  result.input = read_logged_job(*result.request, result.options);
  for (const Launch& launch : result.input.launches) {
    Checked& checked = result.launches.emplace_back(check_launch(launch, result.options));
    logged_job::add_outcome(checked, settings.overrides.is_meant_to_run);
    result.device = result.device ? result.device : device_in(*launch.run);
  }
}

}  // namespace

Workspace::Workspace() : m_disk(std::make_shared<Disk>()) {}

Workspace::Workspace(const Workspace& other) : m_disk(other.m_disk), m_setups(other.m_setups) {
  const std::scoped_lock lock(other.m_mutex);
  m_unsaved = other.m_unsaved;
  m_standard_input = other.m_standard_input;
}

void Workspace::set_unsaved(const std::string& path, std::string bytes) {
  const std::scoped_lock lock(m_mutex);
  if (path == "-") {
    m_standard_input = std::move(bytes);
    return;
  }
  // The file may have text already under another of its names.
  if (const FileStatus file = m_disk->status(path); file.exists()) {
    std::erase_if(m_unsaved, [&](const auto& entry) { return m_disk->status(entry.first).identity == file.identity; });
  }
  m_unsaved[absolute_path(path)] = std::move(bytes);
  m_overlay = nullptr;
}

void Workspace::drop_unsaved(const std::string& path) {
  const std::scoped_lock lock(m_mutex);
  m_unsaved.erase(absolute_path(path));
  m_overlay = nullptr;
}

std::shared_ptr<const Files> Workspace::files() const {
  const std::scoped_lock lock(m_mutex);
  if (m_overlay == nullptr) {
    m_overlay = m_unsaved.empty() ? m_disk : std::make_shared<Overlay>(m_disk, m_unsaved);
  }
  return m_overlay;
}

bool Workspace::excludes(const std::string& path, const Settings& settings) const {
  if (path.empty() || path == "-") {
    return false;
  }
  const auto project = project_for(*files(), path, settings);
  return matches_any(settings.excluded, ".", path) ||
         (project && matches_any(project->excluded, folder_of(project->path), path));
}

void Workspace::validate(const Settings& settings) const {
  const CheckOptions& options = settings.check;
  refuse_unknown_rules(options.ignored, "--ignore");
  refuse_empty_sources(*files(), options.sources, "--source");
  if (!options.stack.empty() || !options.added_features.empty()) {
    m_setups->get(stack_named(options.stack.empty() ? "mindspeed" : options.stack), options.added_features);
  }
  if (settings.model_config) {
    shape::read_model_config(*files(), *settings.model_config);
  }
  if (settings.project_file) {
    project_for(*files(), "", settings);
  }
}

std::string Workspace::read(const std::string& path, std::size_t most_bytes) const {
  return path == "-" && m_standard_input ? *m_standard_input : read_named(*files(), path, most_bytes);
}

CheckedInput Workspace::check(const std::string& path, const Settings& settings,
                              std::optional<std::string> bytes) const {
  const auto recording = std::make_shared<RecordingFiles>(files());
  const auto request = std::make_shared<ReadRequest>(ReadRequest{path, {}, settings.read, settings.overrides});
  CheckedInput result{
    .input = {.path = path}, .request = request, .options = settings.check, .is_project_faulty = true};
  result.options.setups = m_setups;
  if (result.options.library == nullptr) {
    result.options.library = std::make_shared<CodeLibrary>();
  }
  result.options.files = request->options.files = recording;
  try {
    std::optional<std::string> model = settings.model_config;
    const auto project = project_for(*recording, path, settings);
    if (project) {
      add_project(*project, *request, result.options);
      model = model ? model : project->model_config_for(path);
    }
    settle_device(settings, project.get(), result);
    if (model) {
      result.options.model = shape::read_model_config(*recording, *model);
    }
    result.is_project_faulty = false;
    request->options.stack = result.options.stack.empty() ? result.options.default_stack : result.options.stack;
    if (!path.empty()) {
      recording->status(path);
      request->bytes = bytes ? std::move(*bytes) : read(path, limits::k_file_bytes);
    }
    if (log::is_log(path, request->bytes)) {
      check_logged(settings, result);
    } else {
      check_written(settings, request, result);
    }
    adjust_device(settings, result);
    for (Checked& checked : result.device&& settings.checks_memory ? result.launches : std::span<Checked>()) {
      memory::check_memory(checked, *result.device);
    }
  } catch (const Error& error) {
    result.fault = error.what();
  }
  result.dependencies = recording->dependencies();
  return result;
}

CheckedInput Workspace::check_one(const std::string& path, Settings settings, std::optional<std::string> bytes) const {
  settings.overrides.is_meant_to_run = true;
  CheckedInput result = check(path, settings, std::move(bytes));
  if (!result.launches.empty() && result.input.launches.front().run && result.input.launches.front().is_unreadable) {
    throw Error(
      fmt::format("{} has no whole block of arguments, which rank 0 prints once they are valid; `trainplan check` says "
                  "how the run ended",
                  path));
  }
  if (const std::string reason = result.fault.empty() ? why_no_launch_is_checked(result) : result.fault;
      !reason.empty()) {
    throw Error(reason);
  }
  return result;
}

bool Workspace::is_current(const CheckedInput& result) const {
  return trainplan::is_current(result.dependencies, *files());
}

std::string why_no_launch_is_checked(const CheckedInput& result) {
  const Input& input = result.input;
  if (result.launches.empty()) {
    return fmt::format("{} holds no training launch{}{}", input.path, input.declined.empty() ? "" : ": ",
                       input.declined);
  }
  const auto is_not_followed = [](const Checked& checked) {
    const Launch& launch = *checked.job->launch;
    return launch.is_unreadable && !launch.run &&
           std::ranges::count(launch.diagnostics, Severity::error, &Diagnostic::severity) == 0;
  };
  if (!std::ranges::all_of(result.launches, is_not_followed)) {
    return {};
  }
  const Launch& launch = input.launches.front();
  return fmt::format("{}, line {}: {}", launch.where.file->path, launch.where.line(),
                     launch.diagnostics.front().message);
}

}  // namespace trainplan
