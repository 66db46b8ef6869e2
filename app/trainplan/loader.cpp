#include "loader.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "check/rule_list.hpp"
#include "plan/memory/assessment.hpp"
#include "workspace/disk.hpp"

namespace trainplan::app {
namespace {

void refuse_unknown_rules(const Words& names, std::string_view place) {
  for (const std::string& name : names) {
    if (const std::string fault = why_not_ignorable(name); !fault.empty()) {
      throw Error(fmt::format("{}: {}", place, fault));
    }
  }
}

void append(Words& to, const Words& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

Loader::Loader(const CommandLine& line)
    : m_line(line),
      m_read_options{.positional = line.texts("arg")},
      m_check_options{.stack = line.text("stack"),
                      .added_features = line.names("with-feature"),
                      .ignored = line.names("ignore"),
                      .tokenizer_size = line.integer("tokenizer-size", 1, std::int64_t{1} << 31),
                      .is_partial = line.has("partial"),
                      .checks_paths = line.has("check-paths"),
                      .may_hold_back = !line.has("baseline") && !line.has("write-baseline")},
      m_overrides{.launch = line.integer("launch", 1, limits::k_list_items),
                  .job_flags = line.job_flags().value_or(Words()),
                  .entry = line.has("entry") ? std::optional(line.text("entry")) : std::nullopt,
                  .cluster = cluster_from(line)},
      m_device(device_from(line)) {
  m_check_options.files = m_read_options.files = std::make_shared<Disk>();
  m_read_options.env = env_from(line);
  m_check_options.runs_on_gpus = m_device && m_device->is_gpu();
  refuse_unknown_rules(m_check_options.ignored, "--ignore");
  // A fault in these is the user's, and must not be laid on each file in turn.
  if (line.has("stack") || line.has("with-feature")) {
    Setup::of(stack_named(line.has("stack") ? line.text("stack") : "mindspeed"), m_check_options.added_features);
  }
  if (line.has("config")) {
    project_for("");
  }
}

const Project* Loader::project_for(const std::string& path) const {
  if (m_line.has("no-config")) {
    return nullptr;
  }
  const std::lock_guard lock(m_mutex);
  std::optional<std::string> file = m_line.text("config");
  if (!m_line.has("config")) {
    const auto slash = path.rfind('/');
    const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
    const auto known = m_project_paths.find(folder);
    file = known != m_project_paths.end() ? known->second
                                          : m_project_paths[folder] = find_project_file(*m_read_options.files, folder);
  }
  if (file && !m_projects.contains(*file)) {
    Project project = read_project(*m_read_options.files, *file);
    refuse_unknown_rules(project.ignored, *file);
    for (const Project::PathIgnore& entry : project.ignored_by_path) {
      refuse_unknown_rules(entry.names, *file);
    }
    m_projects.emplace(*file, std::move(project));
  }
  return file ? &m_projects.at(*file) : nullptr;
}

Loaded Loader::load(const std::string& path, std::optional<std::string> bytes, bool is_meant_to_run) const {
  Loaded loaded{.options = m_check_options};
  ReadOptions read_options = m_read_options;
  if (const Project* project = project_for(path)) {
    read_options.extra_flags = loaded.options.extra_flags = project->extra_flags;
    loaded.options.default_stack = project->stack;
    append(loaded.options.added_features, project->added_features);
    append(loaded.options.ignored, path.empty() || path == "-" ? project->ignored : project->ignored_for(path));
  }
  if (!bytes && !path.empty()) {
    bytes = read_file(path, limits::k_file_bytes, Pipes::allowed);
  }
  Overrides overrides = m_overrides;
  overrides.is_meant_to_run = is_meant_to_run;
  loaded.request = std::make_shared<ReadRequest>(ReadRequest{path, bytes.value_or(""), read_options, overrides});
  loaded.input = read_request(*loaded.request);
  return loaded;
}

Loaded Loader::load_one(const std::string& path, std::optional<std::string> bytes) const {
  Loaded loaded = load(path, std::move(bytes), true);
  const Input& input = loaded.input;
  if (input.launches.empty()) {
    throw Error(no_launch_message(input));
  }
  if (input.launches.size() > 1) {
    throw Error(fmt::format("{} holds {} launches; choose one with --launch N", input.path, input.launches.size()));
  }
  protect(input);
  loaded.options.guesses_world_size = true;
  return loaded;
}

void Loader::protect(const Input& input) const {
  if (input.launches.empty() || !(m_line.has("output") || m_line.has("write-baseline"))) {
    return;
  }
  Words paths = input.sources.paths();
  if (const Project* project = project_for(input.path)) {
    paths.push_back(project->path);
  }
  refuse_overwriting(m_line, paths);
}

Checked Loader::check(const Loaded& loaded, std::size_t index) const {
  const std::vector<Launch>& launches = loaded.input.launches;
  Checked checked = check_launch(launches[index], loaded.options, {loaded.request, index, launches.size()});
  if (m_device) {
    memory::check_memory(checked, *m_device);
  }
  return checked;
}

std::string Loader::only_path() const {
  if (m_line.operands().size() > 1) {
    throw Error(fmt::format("this command takes one path, and {} are given", m_line.operands().size()));
  }
  if (m_line.operands().empty() && !m_line.job_flags()) {
    throw Error("give a path, `-` for standard input, or the job's flags after `--`");
  }
  return m_line.operands().empty() ? "" : m_line.operands().front();
}

std::string no_launch_message(const Input& input) {
  return fmt::format("{} holds no training launch{}{}", input.path, input.declined.empty() ? "" : ": ", input.declined);
}

}  // namespace trainplan::app
