#pragma once

#include <string>

#include "plan/fit/fit.hpp"

namespace trainplan {

/// A search with what it was asked.
struct FitReport {
  std::string source;
  const Checked& checked;
  const fit::Request& request;
  const fit::Result& result;
  /// Those that the job was checked with.
  const CheckOptions& options;
  /// Only if the fewest nodes were asked for. The search is then for the first of these.
  std::vector<fit::ClusterSize> sizes;
};

std::string fit_as_text(const FitReport& report, bool uses_colour);
/// One proposal, as fit_as_text shows it.
std::string proposal_as_text(const fit::Proposal& proposal, const FitReport& report, bool uses_colour);
std::string fit_as_json(const FitReport& report);

}  // namespace trainplan
