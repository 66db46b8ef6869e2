#pragma once

#include <memory>
#include <mutex>

#include "check/check.hpp"
#include "input/project.hpp"
#include "input/read.hpp"
#include "job_options.hpp"

namespace trainplan::app {

/// The launches of one path, with the command line applied.
struct Loaded {
  Input input;
  CheckOptions options;
  std::shared_ptr<const ReadRequest> request;
};

/// Reads inputs as the job options say. It can be used from several threads.
class Loader {
public:
  /// Throws Error for a faulty option.
  explicit Loader(const CommandLine& line);

  /// An empty path stands for the bare flags after `--`. Throws Error if the path cannot be read.
  /// `bytes` are its content, where the caller has had to read that already.
  Loaded load(const std::string& path, std::optional<std::string> bytes = {}, bool is_meant_to_run = false) const;
  /// For commands that work on one launch: it is the only one left, chosen by `--launch` if the file has several.
  Loaded load_one(const std::string& path, std::optional<std::string> bytes = {}) const;
  /// Throws Error if an output would replace one of the files that a launch was read from.
  void protect(const Input& input) const;
  /// check_launch, and then the check of memory if a device was named.
  Checked check(const Loaded& loaded, std::size_t index) const;
  const std::optional<Device>& device() const { return m_device; }
  /// The one path among the operands, or an empty one for bare flags.
  std::string only_path() const;

  /// Null if there is none. Throws Error if it is faulty.
  const Project* project_for(const std::string& path) const;

private:
  const CommandLine& m_line;
  ReadOptions m_read_options;
  CheckOptions m_check_options;
  Overrides m_overrides;
  std::optional<Device> m_device;
  mutable std::mutex m_mutex;
  /// By folder, and by the project file's path.
  mutable std::map<std::string, std::optional<std::string>> m_project_paths;
  mutable std::map<std::string, Project> m_projects;
};

std::string no_launch_message(const Input& input);

}  // namespace trainplan::app
