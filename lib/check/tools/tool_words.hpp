#pragma once

#include <cstddef>
#include <vector>

#include "check/tools/tool_rule.hpp"

namespace trainplan {

/// How many of a run's flags, values and plugins its release does not take, or needs and is not given.
std::size_t count_misfits(const CheckedTool& tool);

/// What is wrong with a run's words, as far as the code that could take them is known. Sets `has_unread_code`.
std::vector<ToolFinding> judge_words(CheckedTool& tool);

extern const RuleInfo k_tool_flag_ignored;
extern const RuleInfo k_tool_flag_missing;

}  // namespace trainplan
