#pragma once

#include <string>

#include "check/check.hpp"

namespace trainplan {

struct VerifiedEdits {
  std::vector<Edit> edits;
  /// What it becomes with them.
  Value data_parallel_size;
};

/// Tries the finding's candidate fixes on the whole config, and words the one that leaves the fewest errors. Empty if
/// none clears the finding. `trials_left` bounds the work over all of a config's findings.
std::string verified_fix(const Checked& checked, const Finding& finding, int& trials_left);

/// The edits of that fix.
VerifiedEdits verified_edits(const Checked& checked, const Finding& finding, int& trials_left);

/// The job's launch with the edits written into its words, as a user would make them.
Launch edited_launch(const Job& job, std::span<const Edit> edits);

}  // namespace trainplan
