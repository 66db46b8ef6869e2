#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/fit/formats.hpp"

namespace trainplan {

/// An edit as the user sees it, with no secrets.
struct ShownChange {
  const FlagSpec* spec = nullptr;
  /// Absent where the flag is not given, and empty for a switch that is.
  std::optional<std::string> before;
  std::optional<std::string> after;
};

/// All that it takes to go from the job to a proposal.
struct ShownChanges {
  std::vector<ShownChange> flags;
  /// What the proposal needs in its environment, and the job neither needs nor sets.
  std::vector<std::pair<std::string, std::string>> env;
  /// Warnings that the job does not have, which were allowed.
  std::vector<std::string> new_warnings;
};

ShownChanges changes_in(const fit::Proposal& proposal, const FitReport& report);

}  // namespace trainplan
