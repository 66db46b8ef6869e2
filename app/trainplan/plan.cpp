#include <fmt/core.h>

#include "base/output.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "job_options.hpp"
#include "report/plan/formats.hpp"
#include "terminal.hpp"
#include "workspace/planned.hpp"

namespace trainplan::app {
namespace {

constexpr Option k_plan_options[] = {{"format", "F", "the plan's form", "json text html shell"}};

std::string render_plan(const Planned& planned, const CommandLine& line) {
  const std::string format = line.text("format");
  if (format == "shell") {
    return plan_as_shell(*planned.plan());
  }
  if (format == "text") {
    return plan_as_text(*planned.plan(), planned.report(), wants_colour(line, Stream::out));
  }
  if (format == "html") {
    return plan_as_html(*planned.plan(), planned.report());
  }
  return plan_as_json(*planned.plan(), planned.report());
}

}  // namespace

Usage plan_usage() {
  return {
    "plan",
    "[OPTIONS] [PATH] [-- FLAG...]",
    "Checks one launch and writes what each rank will hold and do. If there are errors it writes no plan, and shows\n"
    "them on standard error.",
    {job_options(), estimate_options(), k_strict_option, k_plan_options, k_output_options},
    R"(  trainplan plan -o plan.json pretrain.sh
  trainplan plan --format text --device-memory 64GiB config.yaml
  trainplan plan --format html --device Ascend910B3 -o plan.html config.yaml
  trainplan plan --format shell --node-rank 1 --master-addr node0 config.yaml
)"};
}

Exit run_plan(const CommandLine& line) {
  const Workspace workspace;
  const OutputGuard guard = guard_output(line, workspace, {"starts_on_stock"});
  const Planned planned(workspace, only_path(line), settings_from(line, workspace));
  guard.protect(planned.dependencies());
  const Checked& checked = planned.checked();
  // The text form says itself how the stack was chosen.
  if (!planned.report().findings.empty() || (!checked.stack_reason.empty() && line.text("format") != "text")) {
    tell_findings(line, planned.report());
  }
  if (planned.plan() == nullptr || (line.has("strict") && checked.has(Severity::warning))) {
    return Exit::problems;
  }
  if (line.text("format") == "shell" && !checked.open_stock_defects.empty()) {
    const Words defects(checked.open_stock_defects.begin(), checked.open_stock_defects.end());
    complain(fmt::format("this job does not start on the stock release; if your site has mended that, pass --ignore {}",
                         join(defects, ",")));
    return Exit::problems;
  }
  if (checked.is_world_size_guessed && checked.world_size() && line.text("format") == "json") {
    complain(planned.plan()->remarks.front());
  }
  write_output(line.text("output"), render_plan(planned, line));
  return Exit::clean;
}

}  // namespace trainplan::app
