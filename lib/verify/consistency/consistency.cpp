#include "verify/consistency/consistency.hpp"

#include <fmt/core.h>

#include <cmath>

#include "verify/consistency/parts.hpp"

namespace trainplan::verify {

void where_known(const std::function<void()>& comparison) {
  try {
    comparison();
  } catch (const UnknownValue&) {  // NOLINT(bugprone-empty-catch): there is nothing to compare
  }
}

void require_number(const PlanValue& value, double expected, std::string_view reason) {
  // A double holds whole numbers exactly only up to 2^53.
  if (std::abs(value.number() - expected) > std::abs(expected) * 0x1p-48) {
    value.refuse(fmt::format("{}, {}", expected, reason));
  }
}

void require_consistent(const Plan& plan, std::string_view text) {
  require_consistent_sizes(plan);
  require_consistent_features(plan);
  require_consistent_layers(plan);
  require_consistent_memory(plan);
  require_consistent_launch(plan);
  require_consistent_groups(plan, text);
}

}  // namespace trainplan::verify
