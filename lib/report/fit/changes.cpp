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

std::vector<Variable> new_variables(const fit::Proposal& proposal, const Checked& checked) {
  std::vector<Variable> variables = proposal.checked.missing_env();
  std::erase_if(variables, [&](const Variable& variable) {
    return std::ranges::count(checked.resolution.needed_env, std::pair(variable.name, variable.value.text)) > 0;
  });
  return variables;
}

}  // namespace

std::optional<WrittenChange> written_form_of(const fit::Proposal& proposal, const FitReport& report) {
  return report.checked.origin
           ? write_change(report.checked, report.options, proposal.edits, new_variables(proposal, report.checked))
           : std::nullopt;
}

ShownChanges changes_in(const fit::Proposal& proposal, const FitReport& report) {
  const Job& job = *report.checked.job;
  const Redactor redactor(*job.launch);
  ShownChanges changes;
  const std::optional<WrittenChange> written = written_form_of(proposal, report);
  for (const Edit& edit : proposal.edits) {
    ShownChange& change = changes.flags.emplace_back(shown_change(job, edit, redactor));
    for (const auto& [flag, name] :
         written ? std::span(written->variables) : std::span<const std::pair<Flag, std::string>>()) {
      change.variable = flag == edit.flag ? name : change.variable;
    }
  }
  for (const auto& [name, value] : new_variables(proposal, report.checked)) {
    changes.env.emplace_back(name, value.text);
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
