#pragma once

#include <vector>

#include "check/check.hpp"

namespace trainplan {

/// A change of a job's flags or world size, before it is written into any text.
struct FlagFix {
  /// Empty if no change was found.
  std::vector<Edit> edits;
  /// What it becomes with them.
  Value data_parallel_size;
};

/// Of the finding's candidates, the one that clears it, brings no new error and leaves the fewest. If the finding is an
/// error and each candidate brings another, the fix for that one is added. `trials_left` bounds the work over all of a
/// launch's findings.
FlagFix best_flag_fix(const Checked& checked, const Finding& finding, int& trials_left);

}  // namespace trainplan
