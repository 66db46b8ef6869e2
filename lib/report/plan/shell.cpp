#include "base/error.hpp"
#include "report/common/redactor.hpp"
#include "report/plan/formats.hpp"
#include "report/plan/node_script_text.hpp"

namespace trainplan {

std::string plan_as_shell(const Plan& plan) {
  if (!plan.launch) {
    throw Error(
      "the command cannot be written without a world size; give --world-size N, or --nodes and --devices-per-node");
  }
  NodeScriptText text = text_of(plan.launch->script, Redactor(*plan.checked->job->launch));
  if (!text.refusal.empty()) {
    throw Error("the command cannot be written: " + text.refusal);
  }
  return std::move(text.script);
}

}  // namespace trainplan
