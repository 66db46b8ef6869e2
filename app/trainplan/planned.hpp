#pragma once

#include "loader.hpp"
#include "plan/plan.hpp"
#include "report/findings/report.hpp"

namespace trainplan::app {

/// One launch, read and checked, with its plan if nothing stands in the way.
class Planned {
public:
  Planned(const Loader& loader, const std::string& path, std::optional<std::string> bytes = {});
  Planned(const Planned&) = delete;
  Planned& operator=(const Planned&) = delete;

  const Checked& checked() const { return m_checked; }
  const ConfigReport& report() const { return m_report; }
  /// Null if there are errors.
  const Plan* plan() const { return m_plan ? &*m_plan : nullptr; }
  /// Shows the findings on standard error, with the verdict.
  void tell_findings(const CommandLine& line) const;

private:
  Loaded m_loaded;
  Checked m_checked;
  std::optional<Plan> m_plan;
  ConfigReport m_report;
};

}  // namespace trainplan::app
