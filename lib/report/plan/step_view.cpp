#include "report/plan/step_view.hpp"

#include <array>

#include "base/unicode.hpp"

namespace trainplan {
namespace {

/// In the order of Term.
constexpr std::array<std::string_view, timing::k_term_names.size()> k_term_kinds = {
  "work",     "again",    "waiting",  "waiting", "transfer", "transfer",
  "transfer", "transfer", "transfer", "memory",  "memory",   "memory"};
constexpr double k_least_shown_share = 0.001;

}  // namespace

std::vector<StepPart> parts_of(const timing::Step& step) {
  std::vector<StepPart> parts;
  for (std::size_t index = 0; index < k_term_kinds.size(); ++index) {
    const double seconds = step.seconds.terms.at(index);
    if (const double share = seconds / step.seconds.total(); share >= k_least_shown_share) {
      parts.push_back({timing::k_term_names.at(index), k_term_kinds.at(index), seconds, share});
    }
  }
  return parts;
}

std::string basis_of(const Plan& plan) {
  using enum timing::Step::Basis;
  const std::string name = printable(plan.budget->device.name_on(plan.checked->stack()));
  return plan.step->basis == anchored ? "Anchored to a measured run."
         : plan.step->basis == calibrated
           ? fmt::format("The {}'s rates are calibrated on published runs; --calibrate LOG anchors them to yours.",
                         name)
           : fmt::format("No run like this on the {} was measured; --calibrate LOG anchors it to yours.", name);
}

const ChunkTimes& chunk_times(const Plan& plan) {
  static const ChunkTimes k_none;
  return plan.step ? plan.step->chunks : k_none;
}

}  // namespace trainplan
