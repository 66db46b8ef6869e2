#pragma once

#include <string_view>
#include <vector>

#include "base/secrets.hpp"
#include "input/shell/budget.hpp"
#include "input/shell/trace.hpp"

// Follows secrets through a script, so that reports can hide them in just the words that they went into.

namespace trainplan::shell {

/// Marks a variable's value and lists it in the trace, if it is a secret. Call it when the variable is set, and again
/// when it is read, since it may be an array or have been exported in between.
void note_secret(std::string_view name, bool is_exported, Text& value, Trace& trace);

/// The trace's secrets, each with the call's words and variables that hold it. Those that have any come first.
std::vector<Secret> secrets_at(const Call& call, const Trace& trace, Budget& budget);

}  // namespace trainplan::shell
