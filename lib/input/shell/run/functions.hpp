#pragma once

#include <span>

#include "input/shell/run/builtins.hpp"

namespace trainplan::shell {

/// Where a name has several possible definitions, each is run and the results are merged.
void call_function(Shell& shell, std::span<const Function> candidates, const Use& use);

}  // namespace trainplan::shell
