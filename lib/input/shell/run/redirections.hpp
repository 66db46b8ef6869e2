#pragma once

#include <functional>

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

/// Runs `body` with the command's standard input and output.
void run_redirected(Shell& shell, const Command& command, const std::function<void()>& body);

}  // namespace trainplan::shell
