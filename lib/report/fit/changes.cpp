#include "report/fit/changes.hpp"

#include <algorithm>

#include "report/common/redactor.hpp"

namespace trainplan {
namespace {

ShownChange shown_change(const Job& job, const Edit& edit, const Redactor& redactor) {
  ShownChange change{job.setup->flags().spec_of(edit.flag)};
  const auto text_of = [&](const Value& value) {
    return change.spec->is_switch() ? "" : value.is_unknown() ? "?" : redactor.text(value.to_string());
  };
  if (job.arguments.find(edit.flag) != nullptr) {
    change.before = text_of(job.arguments.values[edit.flag.index]);
  }
  if (!edit.value.is_none()) {
    change.after = text_of(edit.value);
  }
  return change;
}

}  // namespace

ShownChanges changes_in(const fit::Proposal& proposal, const FitReport& report) {
  const Job& job = *report.checked.job;
  const Redactor redactor(*job.launch);
  ShownChanges changes;
  for (const Edit& edit : proposal.edits) {
    changes.flags.push_back(shown_change(job, edit, redactor));
  }
  for (const auto& variable : proposal.checked.resolution.needed_env) {
    if (std::ranges::count(job.launch->env, variable.first, &Variable::name) == 0 &&
        std::ranges::count(report.checked.resolution.needed_env, variable) == 0 &&
        std::ranges::count(changes.env, variable) == 0) {
      changes.env.push_back(variable);
    }
  }
  for (const Diagnostic& finding : proposal.checked.diagnostics) {
    if (finding.severity == Severity::warning &&
        std::ranges::count(report.checked.diagnostics, finding.rule, &Diagnostic::rule) == 0 &&
        std::ranges::count(changes.new_warnings, finding.rule->name) == 0) {
      changes.new_warnings.emplace_back(finding.rule->name);
    }
  }
  return changes;
}

}  // namespace trainplan
