#pragma once

#include "command_line.hpp"

namespace trainplan::app {

struct Target {
  std::string path;
  /// The user named it, as against a search finding it.
  bool is_named = true;
  /// Why a folder could not be searched.
  std::string fault;
};

/// Replaces each folder with the scripts and configs below it, by name. Hidden folders and links to folders are left
/// out.
std::vector<Target> expand_folders(const Words& paths);

}  // namespace trainplan::app
