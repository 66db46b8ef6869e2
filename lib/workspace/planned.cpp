#include "workspace/planned.hpp"

#include <utility>

namespace trainplan {

Planned::Planned(const Workspace& workspace, const std::string& path, Settings settings,
                 std::optional<std::string> bytes) {
  settings.check.guesses_world_size = true;
  m_result = workspace.check_one(path, settings, std::move(bytes));
  if (!checked().has(Severity::error)) {
    m_plan = make_plan(checked(), m_result.device);
  }
  m_report = report_on(m_result.input.path, checked());
}

}  // namespace trainplan
