#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "check/rule_list.hpp"
#include "flags/table.hpp"

/// The wording that `explain`, the reference pages and the schema share.
namespace trainplan::facts {

/// "all stacks", or their names.
std::string stack_names(StackSet stacks);
/// "error in phase validate, on all stacks".
std::string standing_of(const ListedRule& rule);
/// Whether a recorded run of a real stack shows what the rule says. Otherwise it rests on reading.
bool is_reproduced(const RuleInfo& rule);
std::string_view evidence_for(const RuleInfo& rule);
/// "an integer; default 1".
std::string type_of(const FlagSpec& spec);
/// The table's rows by spelling, then by stack.
std::vector<const FlagSpec*> sorted_specs();
/// What a flag takes, and on which releases. Definitions that read alike are one.
std::vector<std::pair<std::string, StackSet>> types_of(std::span<const FlagSpec* const> specs);

}  // namespace trainplan::facts
