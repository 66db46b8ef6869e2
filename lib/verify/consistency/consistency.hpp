#pragma once

#include <string_view>

#include "verify/input/plan.hpp"

namespace trainplan::verify {

/// Throws Error if two parts of a plan disagree, as after an edit by hand or a bad merge. A pass would then speak for a
/// job that does not exist. Whether the job is sound is for `trainplan check` to say, and a null agrees with anything.
/// `text` is what the plan was read from.
void require_consistent(const Plan& plan, std::string_view text);

}  // namespace trainplan::verify
