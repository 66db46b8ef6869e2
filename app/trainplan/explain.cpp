#include "base/error.hpp"
#include "base/output.hpp"
#include "commands.hpp"
#include "report/reference/explanation.hpp"

namespace trainplan::app {

Usage explain_usage() {
  return {
    "explain",
    "RULE | FLAG | FEATURE | rules | features",
    "Says why a rule exists, what a flag is and which rules read it, or what a feature holds. `rules` and `features`\n"
    "list them all.",
    {},
    R"(  trainplan explain tp-2d-with-sequence-parallel
  trainplan explain --num-query-groups
  trainplan explain swap-attention
)"};
}

Exit run_explain(const CommandLine& line) {
  const Words& names = line.operands().empty() && line.job_flags() ? *line.job_flags() : line.operands();
  if (names.size() != 1) {
    throw Error("explain takes one rule, flag or feature; `trainplan explain rules` lists the rules");
  }
  write_output("", explain(names.front()));
  return Exit::clean;
}

}  // namespace trainplan::app
