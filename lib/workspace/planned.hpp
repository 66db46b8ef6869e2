#pragma once

#include <optional>
#include <string>

#include "plan/plan.hpp"
#include "report/findings/report.hpp"
#include "workspace/workspace.hpp"

namespace trainplan {

/// One launch, read and checked, with its plan if nothing stands in the way.
class Planned {
public:
  /// As Workspace::check_one. A launch that states no world size gets the smallest that fits.
  Planned(const Workspace& workspace, const std::string& path, Settings settings,
          std::optional<std::string> bytes = {});

  const Checked& checked() const { return m_result.launches.front(); }
  const Dependencies& dependencies() const { return m_result.dependencies; }
  const ConfigReport& report() const { return m_report; }
  std::optional<Anchor> anchor() const {
    return m_result.device ? std::optional(m_result.device->anchor) : std::nullopt;
  }
  /// Null if there are errors.
  const Plan* plan() const { return m_plan ? &*m_plan : nullptr; }

private:
  CheckedInput m_result;
  std::optional<Plan> m_plan;
  ConfigReport m_report;
};

}  // namespace trainplan
