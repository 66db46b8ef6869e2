#pragma once

#include "command_line.hpp"

namespace trainplan::app {

enum class Exit { clean = 0, problems = 1, could_not_check = 2, bug = 3 };

struct Command {
  std::string_view name;
  std::string_view summary;
  Usage (*usage)();
  Exit (*run)(const CommandLine&);
};

std::span<const Command> all_commands();

inline constexpr Option k_output_options[] = {
  {"output,o", "FILE", "write here, whole or not at all"},
  {"color", "WHEN", "when to use colour", "auto always never"},
};
inline constexpr Option k_strict_option[] = {{"strict", "", "warnings fail too"}};

Usage check_usage();
Exit run_check(const CommandLine& line);
Usage plan_usage();
Exit run_plan(const CommandLine& line);
Usage verify_usage();
Exit run_verify(const CommandLine& line);
Usage diff_usage();
Exit run_diff(const CommandLine& line);
Usage fit_usage();
Exit run_fit(const CommandLine& line);
Usage init_usage();
Exit run_init(const CommandLine& line);
Usage server_usage();
Exit run_server(const CommandLine& line);
Usage explain_usage();
Exit run_explain(const CommandLine& line);
Usage reference_usage();
Exit run_reference(const CommandLine& line);

}  // namespace trainplan::app
