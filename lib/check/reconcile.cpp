#include "check/reconcile.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "check/diagnose.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

struct StackVerdict {
  std::string name;
  std::vector<Diagnostic> diagnostics;
};

/// Stacks can refuse the same flags by different rules.
bool has_error_like(const std::vector<Diagnostic>& diagnostics, const Diagnostic& wanted) {
  return std::ranges::any_of(diagnostics, [&](const Diagnostic& found) {
    const bool has_same_place = found.primary.where == wanted.primary.where;
    const bool has_same_flags = !found.flags.empty() && std::ranges::is_permutation(found.flags, wanted.flags);
    return found.severity == Severity::error &&
           ((found.rule->name == wanted.rule->name && has_same_place) || has_same_flags);
  });
}

}  // namespace

std::vector<Diagnostic> reconcile(const Job& chosen, std::vector<Diagnostic> diagnostics,
                                  std::span<const std::unique_ptr<Job>> others) {
  std::vector<StackVerdict> verdicts{{std::string(chosen.setup->flags().stack().name), diagnostics}};
  const Edit world_size(flag::world_size, chosen.arguments.values[flag::world_size.index]);
  for (const auto& job : others) {
    verdicts.push_back({std::string(job->setup->flags().stack().name), diagnose_all(resolve(*job, {&world_size, 1}))});
    for (const Diagnostic& other : verdicts.back().diagnostics) {
      if (other.severity == Severity::error && !has_error_like(diagnostics, other)) {
        diagnostics.push_back(other);
      }
    }
  }
  for (Diagnostic& diagnostic : diagnostics) {
    std::vector<std::string> refusing;
    for (const StackVerdict& verdict : verdicts) {
      if (has_error_like(verdict.diagnostics, diagnostic)) {
        refusing.push_back(verdict.name);
      }
    }
    if (diagnostic.severity == Severity::error && refusing.size() < verdicts.size()) {
      diagnostic.severity = Severity::warning;
      diagnostic.message = fmt::format("on {}, {}", join_prose(refusing, "and"), diagnostic.message);
      diagnostic.notes.emplace_back(
        "it is an error there, but the flags fit another stack too; --stack says which is meant");
    }
  }
  return diagnostics;
}

}  // namespace trainplan
