#pragma once

#include "base/diagnostic.hpp"

/// Rules about the launch as a whole, which belong to no feature.
namespace trainplan::launch_rules {

extern const RuleInfo k_flags_fit_no_stack;
extern const RuleInfo k_flag_unknown_to_stock;
extern const RuleInfo k_fails_on_other_releases;
extern const RuleInfo k_unknown_suppression;
extern const RuleInfo k_unused_suppression;
extern const RuleInfo k_stage_may_not_fit;
extern const RuleInfo k_memory_not_estimated;

}  // namespace trainplan::launch_rules
