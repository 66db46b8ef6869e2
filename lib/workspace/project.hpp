#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "flags/flag_set.hpp"
#include "input/launch.hpp"
#include "plan/device/choice.hpp"

namespace trainplan {

/// A team's settings, from `.trainplan.yaml`.
struct Project {
  struct PathIgnore {
    /// A glob, relative to the project file's folder.
    std::string pattern;
    std::vector<std::string> names;
  };

  struct PathModel {
    /// As above. Empty for every input.
    std::string pattern;
    /// From the root.
    std::string model_config;
  };

  std::string path;
  std::string stack;
  std::vector<std::string> added_features;
  std::vector<ExtraFlag> extra_flags;
  /// From the root.
  std::vector<std::string> sources;
  /// Rules and phases.
  std::vector<std::string> ignored;
  std::vector<PathIgnore> ignored_by_path;
  std::vector<PathModel> models;
  /// Patterns for `matches_any`, from the project file's folder.
  std::vector<std::string> excluded;
  std::optional<DeviceChoice> device;
  std::vector<Profile> profiles;
  /// For the launches that do not say how large they are.
  Cluster cluster;

  /// `ignored`, and what the patterns add for this input.
  std::vector<std::string> ignored_for(const std::string& input_path) const;
  /// That of the last pattern that covers the input.
  std::optional<std::string> model_config_for(const std::string& input_path) const;
};

/// Whether a glob covers the path or a folder on it. One with a slash before its end counts from the folder, and one
/// without matches a name at any depth.
bool matches_any(std::span<const std::string> patterns, const std::string& folder, const std::string& path);

/// The nearest `.trainplan.yaml` in the folder or above it.
std::optional<std::string> find_project_file(const Files& files, const std::string& folder);
/// Throws Error, with the file and line, for anything that it does not understand.
Project read_project(const Files& files, const std::string& path);

}  // namespace trainplan
