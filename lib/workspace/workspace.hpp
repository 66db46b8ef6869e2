#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/dependencies.hpp"
#include "base/overlay.hpp"
#include "workspace/settings.hpp"

namespace trainplan {

/// The verdict on one path. It can be moved, and it outlives any change to the workspace.
struct CheckedInput {
  Input input;
  /// With the bytes, which a pipe gives only once.
  std::shared_ptr<const ReadRequest> request;
  /// The client's, with the project's.
  CheckOptions options;
  std::optional<Device> device;
  /// One for each of the input's launches, unless there is a fault.
  std::vector<Checked> launches;
  /// Its converters and preprocessors. A client that works on one launch gets none.
  std::vector<CheckedTool> tools;
  /// Why the path could not be checked, or nothing.
  std::string fault;
  /// The fault lies in the project file, so other paths will have it too.
  bool is_project_faulty = false;
  /// The verdict holds, even a fault, until one of these changes.
  Dependencies dependencies;
};

/// The user's files as a client sees them, and all that is kept from one check to the next. Threads may share it.
class Workspace {
public:
  Workspace();
  /// It has the other's caches, and a copy of its unsaved text.
  Workspace(const Workspace& other);
  Workspace& operator=(const Workspace&) = delete;

  /// From now on the file, or "-", reads as these bytes, whatever the disk holds.
  void set_unsaved(const std::string& path, std::string bytes);
  void drop_unsaved(const std::string& path);
  /// The disk, under the text that is unsaved now.
  std::shared_ptr<const Files> files() const;

  /// Throws Error for a stack, feature, rule or project file that the settings name and that is wrong for any path.
  void validate(const Settings& settings) const;

  /// Whether the settings or the path's project exclude it. Throws Error for a faulty project file.
  bool excludes(const std::string& path, const Settings& settings) const;

  /// The content of a path that the user named, which may be a pipe, or "-" for standard input. Throws Error.
  std::string read(const std::string& path, std::size_t most_bytes) const;

  /// Checks every launch of the path. An empty path stands for the words after `--`. `bytes` are the path's content, if
  /// the client has had to read that already.
  CheckedInput check(const std::string& path, const Settings& settings, std::optional<std::string> bytes = {}) const;
  /// The same for a client that works on one launch. Throws Error for a fault, and unless there is exactly one.
  CheckedInput check_one(const std::string& path, Settings settings, std::optional<std::string> bytes = {}) const;

  /// Whether a check with the same settings would give the same verdict now.
  bool is_current(const CheckedInput& result) const;

private:
  std::shared_ptr<const Files> m_disk;
  std::shared_ptr<SetupCache> m_setups = std::make_shared<SetupCache>();
  mutable std::mutex m_mutex;
  FileTexts m_unsaved;
  std::optional<std::string> m_standard_input;
  /// Null if it has to be made again.
  mutable std::shared_ptr<const Files> m_overlay;
};

/// The path holds no launch, or only ones that cannot be followed. Empty if a launch was checked.
std::string why_no_launch_is_checked(const CheckedInput& result);

}  // namespace trainplan
