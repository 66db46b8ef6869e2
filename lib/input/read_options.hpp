#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/files.hpp"
#include "flags/flag_set.hpp"

namespace trainplan {

/// What the user supplies besides the file. trainplan's own environment is never read.
struct ReadOptions {
  /// From `--env NAME=VALUE`: the environment that the script or document starts in.
  std::vector<std::pair<std::string, std::string>> env;
  /// A script's variables that keep these values whatever it assigns, because an option such as `--node-rank` says so.
  std::vector<std::pair<std::string, std::string>> fixed;
  /// From `--arg`: a script's $1, $2 and so on.
  std::vector<std::string> positional;
  std::vector<ExtraFlag> extra_flags;
  /// The release that the options or the project state, if they do. A few keys make other words on some releases.
  std::string stack;
  /// Where the files are that the input names.
  std::shared_ptr<const Files> files = no_files();
  /// A config's defaults for a scheduler's variables, as in `${NODE_RANK:-0}`, are not taken.
  bool leaves_node_variables = false;
};

}  // namespace trainplan
