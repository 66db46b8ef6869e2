#include "workspace/output_guard.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/output.hpp"
#include "base/text.hpp"
#include "input/form.hpp"
#include "input/node_script.hpp"
#include "workspace/search.hpp"

namespace trainplan {
namespace {

bool is_json_name(std::string_view path) {
  return to_lower(path).ends_with(".json");
}

bool is_earlier_output(const Output& output, std::string_view start) {
  if (output.is_script) {
    return start.substr(start.find('\n') + 1).starts_with(k_planned_script_mark);
  }
  return (contains(start, R"("schema_version":)") || contains(start, "sarif-2.1.0")) &&
         std::ranges::any_of(output.own_keys,
                             [&](std::string_view key) { return contains(start, fmt::format("\"{}\":", key)); });
}

bool holds_launch(const Workspace& workspace, const std::string& path) {
  return !workspace.check(path, {.uses_project_file = false}).input.launches.empty();
}

/// For a file that a search would pass over. A pattern such as `*.pbs` gives it the ending of an input.
bool resembles_input(const Output& output, std::string_view start, const std::vector<std::string>& inputs) {
  const std::string_view ending = std::string_view(output.path).substr(output.path.rfind('.'));
  return has_shell_shebang(start) ||
         std::ranges::any_of(inputs, [&](const std::string& input) { return input.ends_with(ending); });
}

/// For a file that a search would take, and that is no earlier output.
bool is_likely_input(const Workspace& workspace, const Output& output, std::string_view start,
                     const std::vector<std::string>& inputs) {
  const bool is_json = is_json_name(output.path);
  const bool is_script = has_script_ending(output.path) || !has_ending(output.path);
  if (!is_json && !(is_script && output.is_script)) {
    return true;
  }
  // The name suits this output, so only the content can speak against it.
  if (is_json ? trim(start).starts_with('{') && std::ranges::any_of(inputs, is_json_name)
              : contains(trim(start), "\n") && std::ranges::any_of(inputs, has_script_ending)) {
    return true;
  }
  return holds_launch(workspace, output.path);
}

}  // namespace

OutputGuard::OutputGuard(const Workspace& workspace, Output output, const std::vector<std::string>& inputs)
    : m_output(std::move(output)) {
  const std::string& path = m_output.path;
  if (path.empty() || path == "-") {
    return;
  }
  const auto files = workspace.files();
  m_file = files->status(path);
  for (const std::string& input : inputs) {
    if (is_at(files->status(input == "-" ? "/dev/stdin" : input))) {
      refuse(input == "-" ? "standard input's file" : "the input " + input);
    }
  }
  refuse_unwritable(path);
  m_holds_earlier_output = is_stream(path) || m_file.size_bytes == 0;
  if (m_holds_earlier_output) {
    return;
  }
  const bool is_searched = is_searched_for(*files, path);
  if (!is_searched && !has_ending(path)) {
    return;
  }
  const std::string start = files->read_start(path, limits::k_config_bytes);
  m_holds_earlier_output = is_earlier_output(m_output, start);
  if (!m_holds_earlier_output &&
      (is_searched ? is_likely_input(workspace, m_output, start, inputs)
                   : resembles_input(m_output, start, inputs) && holds_launch(workspace, path))) {
    refuse(path + ", which looks like a script or config; remove it first if you mean that");
  }
}

void OutputGuard::protect(const Dependencies& dependencies) const {
  for (const auto& [path, file] : dependencies) {
    if (is_at(file)) {
      refuse("the input " + path);
    }
  }
}

void OutputGuard::protect(const CheckedInput& result) const {
  const auto own = result.dependencies.find(result.input.path);
  if (!m_holds_earlier_output || !result.launches.empty() || own == result.dependencies.end() || !is_at(own->second)) {
    protect(result.dependencies);
  }
}

void OutputGuard::refuse(std::string_view what) const {
  throw Error(fmt::format("{} would overwrite {}", m_output.option, what));
}

bool OutputGuard::is_at(const FileStatus& file) const {
  return m_file.kind == FileStatus::Kind::regular && file.identity == m_file.identity;
}

}  // namespace trainplan
