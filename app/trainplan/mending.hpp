#pragma once

#include "command_line.hpp"
#include "workspace/mender.hpp"

namespace trainplan::app {

/// Gives the mender's changes to the user: as a patch under `--diff`, as the whole text if that came from standard
/// input, and else by writing the files. `piped` is the path that standard input stands for, if it was read. Returns
/// false if the patch had to leave a file out. Throws Error.
bool hand_over(const Mender& mender, const CommandLine& line, const std::string& piped);

/// Keeps standard input as unsaved text, if it has a name or is to be mended. Gives that name, or "-", or nothing.
std::string take_standard_input(const CommandLine& line, Workspace& workspace);

}  // namespace trainplan::app
