#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/fixes.hpp"
#include "report/fit/formats.hpp"

namespace trainplan {

/// An edit as the user sees it, with no secrets.
struct ShownChange {
  const FlagSpec* spec = nullptr;
  /// Absent where the flag is not given, and empty for a switch that is.
  std::optional<std::string> before;
  std::optional<std::string> after;
  /// The script's variable to assign, if the change can be made there.
  std::optional<std::string> variable;
};

/// All that it takes to go from the job to a proposal.
struct ShownChanges {
  std::vector<ShownChange> flags;
  /// What the proposal needs in its environment, and the job neither needs nor sets.
  std::vector<std::pair<std::string, std::string>> env;
  /// Warnings that the job does not have, which were allowed.
  std::vector<std::string> new_warnings;
};

/// The edits of the user's text that give the proposal. Empty if there are none.
std::optional<WrittenChange> written_form_of(const fit::Proposal& proposal, const FitReport& report);

ShownChanges changes_in(const fit::Proposal& proposal, const FitReport& report);

}  // namespace trainplan
