#pragma once

#include <functional>
#include <string_view>

#include "verify/input/plan.hpp"

namespace trainplan::verify {

void require_consistent_sizes(const Plan& plan);
void require_consistent_features(const Plan& plan);
void require_consistent_layers(const Plan& plan);
void require_consistent_memory(const Plan& plan);
void require_consistent_launch(const Plan& plan);
void require_consistent_groups(const Plan& plan, std::string_view text);

/// Makes a comparison, unless the plan does not know a value in it.
void where_known(const std::function<void()>& comparison);
/// `reason` follows the expected number in the message, as in "the sum of its breakdown".
void require_number(const PlanValue& value, double expected, std::string_view reason);

}  // namespace trainplan::verify
