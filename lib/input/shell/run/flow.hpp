#pragma once

#include <functional>
#include <span>

#include "input/shell/run/shell.hpp"

namespace trainplan::shell {

void run_main(Shell& shell);
void run_command(Shell& shell, const Command& command);
/// Runs a file or a string in the current shell.
void run_script(Shell& shell, const Script& script);
/// The script lives as long as the trace.
const Script& parse_string(Shell& shell, Text code);
/// Parses the text and runs it in the current shell, as `eval` does.
void run_string(Shell& shell, Text code);
/// What `body` prints and its status are all that is left of it.
void run_in_subshell(Shell& shell, const std::function<void()>& body);
/// Runs `body` in a subshell and gives what it prints.
Text capture(Shell& shell, const std::function<void()>& body);
/// Runs `body`, and then goes on with it and with whatever has jumped to this landing.
void run_with_landing(Shell& shell, Landing::Kind kind, const std::function<void()>& body);
/// Runs each of the two from the current state, and merges the results.
void run_either(Shell& shell, const Doubt& doubt, const std::function<void()>& first,
                const std::function<void()>& second);
/// Leaves for the `levels`th landing of that kind, counted outwards. Does nothing if there is none.
void jump(Shell& shell, Landing::Kind kind, std::int64_t levels = 1);
/// Does what `exit` does.
void end_shell(Shell& shell, Location place);
/// The unknown test that decides whether the current command runs, if there is one.
Location open_condition(const Shell& shell);
/// The branches that lead to the current command. A loop, and a test that only ends the script or skips a round with
/// unknown values, are not among them: the command is what the script is for.
Way current_way(const Shell& shell);
/// Runs a command whose status is being tested.
void run_test_command(Shell& shell, const Command& command);

/// The ways on after a command. Both are live if its status is unknown.
struct Outcomes {
  State success;
  State failure;
  Doubt doubt;
};

/// Takes the current state apart by its status.
Outcomes split_by_status(Shell& shell, Location test);
void run_loop(Shell& shell, const Command& loop);

}  // namespace trainplan::shell
