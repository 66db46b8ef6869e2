#include "commands.hpp"

namespace trainplan::app {

std::span<const Command> all_commands() {
  static constexpr Command k_commands[] = {
    {"check", "lint scripts, configs, folders or bare flags", check_usage, run_check},
    {"plan", "check, then write the launch plan", plan_usage, run_plan},
    {"verify", "run the kernels that a plan turns on", verify_usage, run_verify},
    {"diff", "compare two configs or plans after resolution", diff_usage, run_diff},
    {"fit", "search for layouts that are valid and fit in memory", fit_usage, run_fit},
    {"init", "write a launch from a Hugging Face config.json", init_usage, run_init},
    {"server", "serve an editor through the Language Server Protocol", server_usage, run_server},
    {"explain", "say why a rule exists, or what a flag is", explain_usage, run_explain},
    {"reference", "write the rule reference, a schema, the man page or completions", reference_usage, run_reference},
  };
  return k_commands;
}

}  // namespace trainplan::app
