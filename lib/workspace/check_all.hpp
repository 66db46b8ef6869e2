#pragma once

#include <functional>
#include <string>
#include <vector>

#include "report/findings/report.hpp"
#include "workspace/parallel.hpp"
#include "workspace/search.hpp"
#include "workspace/workspace.hpp"

namespace trainplan {

struct CheckAllOptions {
  /// A named file that holds no launch is skipped, and finding none is no failure.
  bool skips_unrelated = false;
  /// Sees each path's verdict before that is dropped, on any thread. It may throw Error to stop the run. A path
  /// whose job reads what another file writes is seen a second time, and that verdict counts.
  std::function<void(const CheckedInput&)> on_result;
  Progress progress;
};

struct CheckedPaths {
  Report report;
  /// A message for each file or folder that could not be checked, whether or not that is a failure.
  std::vector<std::string> complaints;
  /// Or a run of a tool.
  bool has_checked_launch = false;
};

/// The files among the paths, and all that a search finds in the folders.
std::vector<Target> targets_of(const Workspace& workspace, const std::vector<std::string>& paths,
                               const Settings& settings, bool skips_unrelated);

/// Checks files, and all that a search finds in folders. Throws Error for a faulty project file.
CheckedPaths check_all(const Workspace& workspace, const std::vector<std::string>& paths, const Settings& settings,
                       const CheckAllOptions& options);

}  // namespace trainplan
