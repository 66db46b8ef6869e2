#include "planned.hpp"

#include "report/findings/formats.hpp"
#include "terminal.hpp"

namespace trainplan::app {

Planned::Planned(const Loader& loader, const std::string& path, std::optional<std::string> bytes)
    : m_loaded(loader.load_one(path, std::move(bytes))), m_checked(loader.check(m_loaded, 0)) {
  if (!m_checked.has(Severity::error)) {
    m_plan = make_plan(m_checked, loader.device());
  }
  m_report = report_on(m_loaded.input.path, m_checked);
}

void Planned::tell_findings(const CommandLine& line) const {
  tell(findings_as_text({.configs = {m_report}}, wants_colour(line, Stream::error)));
}

}  // namespace trainplan::app
