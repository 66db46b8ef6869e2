#pragma once

#include <vector>

#include "check/stack_choice.hpp"
#include "engine/job.hpp"

/// What a flag that the stack lacks may be: a slip, or a flag of another stack, another release or a fork.
namespace trainplan::unknown_flags {

/// Whether the flag looks like a slip: it holds a pasted character, or is within two characters of the one
/// that its finding suggests. A fork's own flags often come near a stock one, as --dataloader-save does, but seldom
/// that near.
bool is_near_miss(const Diagnostic& unknown_flag);

/// The parser calls every unknown flag and value an error. This leaves it so only where all the code that could take
/// it is known, and lists the job's foreign flags.
void judge(Job& job, const StackChoice& choice);

/// Makes one finding of the flags and values that belong to other code.
void merge(std::vector<Diagnostic>& findings, const Job& job);

}  // namespace trainplan::unknown_flags
