#pragma once

#include <string>

#include "plan/plan.hpp"
#include "report/findings/report.hpp"

namespace trainplan {

std::string plan_as_json(const Plan& plan, const ConfigReport& report);

/// For people, in 100 columns.
std::string plan_as_text(const Plan& plan, const ConfigReport& report, bool uses_colour);
/// One page for a browser, which loads nothing and runs nothing.
std::string plan_as_html(const Plan& plan, const ConfigReport& report);

/// A script that starts one node. Throws Error if the plan lacks something that the command needs.
std::string plan_as_shell(const Plan& plan);

}  // namespace trainplan
