#pragma once

#include "command_line.hpp"
#include "workspace/output_guard.hpp"
#include "workspace/workspace.hpp"

namespace trainplan::app {

/// The options that describe a job, which every command that reads one shares.
std::span<const Option> job_options();
/// Those that change the estimates, for the commands that show a step's time.
std::span<const Option> estimate_options();

/// Throws Error for a faulty option.
Settings settings_from(const CommandLine& line, const Workspace& workspace);
/// The one path among the operands, or an empty one for the words after `--`. Throws Error.
std::string only_path(const CommandLine& line);
/// For `--output`. `own_keys` are as in Output.
OutputGuard guard_output(const CommandLine& line, const Workspace& workspace, std::vector<std::string_view> own_keys);

/// Throws Error if the command line tries to change a job that has been planned already.
void refuse_job_options(const CommandLine& line, std::string_view plan_path);

}  // namespace trainplan::app
