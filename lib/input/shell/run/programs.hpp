#pragma once

#include <span>

#include "input/shell/run/builtins.hpp"

namespace trainplan::shell {

/// Follows a command that is neither a function nor a builtin. One that may start a job is recorded in the trace.
Status run_program(Shell& shell, const Use& use, std::span<const Field> fields);
/// `cause` is the unknown input that made the output unknown, if one did.
void print_unknown_output(Shell& shell, const Use& use, const Unknown* cause);

}  // namespace trainplan::shell
