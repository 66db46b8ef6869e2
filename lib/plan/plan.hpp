#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/check.hpp"
#include "job/rank_groups.hpp"
#include "job/training_data.hpp"
#include "plan/launch_command.hpp"
#include "plan/memory/budget.hpp"
#include "plan/model/parameters.hpp"
#include "plan/stages.hpp"
#include "plan/time/step.hpp"
#include "plan/timeline.hpp"

namespace trainplan {

/// Anything that could not be worked out is empty.
struct ParallelSizes {
  std::optional<std::int64_t> tp, cp, pp, vpp, dp, ep, etp, tp_x, tp_y, num_microbatches;
};

/// What each rank of a checked launch will hold and do. It points into the Checked.
struct Plan {
  const Checked* checked = nullptr;
  ParallelSizes parallel;
  std::optional<std::vector<RankGroups>> groups;
  std::optional<std::vector<Stage>> stages;
  std::optional<WholeParameters> parameters;
  std::optional<Schedule> schedule;
  /// Only if a device was named.
  std::optional<DeviceBudget> budget;
  std::optional<timing::Step> step;
  /// Flags that are in force and change the memory in a way that the estimate leaves out.
  std::vector<std::string> not_modelled;
  /// By pipeline rank. The solver does not look at the placement, so these stand in where there are no stages.
  std::vector<SwapPolicy> bare_swap_policies;
  std::optional<LaunchCommand> launch;
  /// Only with --check-paths.
  std::optional<training_data::Epochs> epochs;
  /// What was assumed, and why something is missing.
  std::vector<std::string> remarks;
};

Plan make_plan(const Checked& checked, const std::optional<Device>& device = {});

}  // namespace trainplan
