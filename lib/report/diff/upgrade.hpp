#pragma once

#include <vector>

#include "check/check.hpp"
#include "report/diff/comparison.hpp"

namespace trainplan::diff {

/// What one launch meets on another release: flags that are gone or renamed, defaults that change under it, and
/// findings that come or go. Of the changes between its two plans, those follow that say something more.
std::vector<Change> upgrade_changes(const Checked& from, const Checked& to, std::vector<Change> between_plans);

}  // namespace trainplan::diff
