#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace trainplan {

struct Target {
  std::string path;
  /// The user named it, as against a search finding it.
  bool is_named = true;
  /// Why a folder could not be searched.
  std::string fault;
};

/// Whether a search takes the file: by its ending, or, if it has none, by a shell's `#!` line. It also takes one whose
/// first line cannot be read.
bool is_searched_for(const Files& files, const std::string& path);

/// Hidden files and folders, and those of other tools.
bool is_left_out_of_search(std::string_view name);

/// Says of a path that a search has found whether to pass it over.
using Exclusion = std::function<bool(const std::string&)>;

/// Replaces each folder with the scripts and configs below it, by name. Hidden folders and links to folders are left
/// out.
std::vector<Target> expand_folders(const Files& files, const std::vector<std::string>& paths,
                                   const Exclusion& is_excluded);

}  // namespace trainplan
