#pragma once

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

void run_simple_command(Shell& shell, const Command& command);

}  // namespace trainplan::shell
