#pragma once

#include "engine/job.hpp"

/// What a flag that the stack lacks may be: a slip, or a flag of another stack, another release or a fork.
namespace trainplan::unknown_flags {

/// Whether the finding's help can be trusted: it has a remedy other than a spelling, or the flag is within two
/// characters of the one that it suggests. A fork's own flags often come near a stock one, as --dataloader-save does,
/// but seldom that near.
bool has_likely_remedy(const Diagnostic& unknown_flag);

/// Rewords the parser's unknown-flag errors with what is known of the entry script and the other stacks.
void explain(Job& job, bool is_stack_stated);

}  // namespace trainplan::unknown_flags
