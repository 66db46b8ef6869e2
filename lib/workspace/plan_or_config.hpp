#pragma once

#include <optional>
#include <string>

#include "workspace/workspace.hpp"

namespace trainplan {

/// What a command that takes a plan or a config has been given.
struct PlanOrConfig {
  /// Absent for bare flags.
  std::optional<std::string> bytes;
  bool is_plan = false;
  bool is_log = false;
};

/// A damaged plan counts as a plan, so that its reader can say what is wrong. Throws Error.
PlanOrConfig read_plan_or_config(const Workspace& workspace, const std::string& path);

}  // namespace trainplan
