#pragma once

#include <span>
#include <string>
#include <vector>

#include "flags/flag_set.hpp"
#include "input/launch.hpp"

namespace trainplan {

/// How one launch differs from another, whatever the order and the form in which their flags are written.
struct LaunchChange {
  /// The flags, other words, variables and facts of the cluster that only the first has, or only the second. Sorted.
  std::vector<std::string> lost;
  std::vector<std::string> gained;

  bool is_empty() const { return lost.empty() && gained.empty(); }
  bool operator==(const LaunchChange&) const = default;
};

/// Exported variables of these names are left out, and so are those that hold a block of flags for the job.
LaunchChange change_between(const Launch& before, const Launch& after, const FlagSet& flags,
                            std::span<const std::string> assigned_variables);

}  // namespace trainplan
