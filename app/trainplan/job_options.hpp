#pragma once

#include "command_line.hpp"
#include "input/launch.hpp"
#include "plan/memory/device.hpp"

namespace trainplan::app {

/// The options that describe a job, which every command that reads one shares.
std::span<const Option> job_options();

// These throw Error for a faulty option.
std::vector<std::pair<std::string, std::string>> env_from(const CommandLine& line);
Cluster cluster_from(const CommandLine& line);
std::optional<Device> device_from(const CommandLine& line);

/// Throws Error if the command line tries to change a job that has been planned already.
void refuse_job_options(const CommandLine& line, std::string_view plan_path);

}  // namespace trainplan::app
