#pragma once

#include "check/check.hpp"

/// Launches that are written for other code than the stack's: a fork, another release, or a trainer built on it.
namespace trainplan::other_code {

/// Whether the entry script is a trainer with a parser of its own, which may set or allow what the stack does not.
bool is_own_trainer(const Job& job);

/// Makes one finding of the flags that the stack lacks. Unless the user has stated the stack, it also holds back or
/// softens the findings that need not be true of the other code.
void adjust_findings(Checked& checked, bool may_hold_back);

}  // namespace trainplan::other_code
