#pragma once

#include <nlohmann/json.hpp>
#include <string>

/// Runs the real executables, as a user would.
namespace trainplan::verify::testing {

using Json = nlohmann::json;

/// A path in the build folder.
std::string built(const std::string& path);
/// A folder that is removed when the tests end.
const std::string& scratch_folder();
/// Writes a file there, and returns its path quoted for the shell.
std::string scratch_file(const std::string& name, std::string_view content);

struct Run {
  int status = -1;
  std::string out;
  std::string err;
  double cpu_seconds = 0;
  /// The most that any program run so far has held.
  double peak_bytes = 0;

  /// Requires that the output is valid by schemas/verify-report.schema.json.
  Json report() const;
};

Run run_shell(const std::string& command);

/// `trainplan verify` itself, which plans a config and then starts trainplan-verify.
std::string front_end();
/// The start of a command line, up to and including --backend. `launcher` stands before the program.
std::string on_cpu(const std::string& launcher = "");
std::string on_double(const std::string& environment = "", const std::string& launcher = "",
                      const std::string& layout = "split");
/// With `--format json`.
Run run_plan(const std::string& command, const Json& plan);

/// What trainplan plans for a job's flags, on a small model and with every finding ignored.
Json planned(const std::string& flags, const std::string& options = "--stack mindspeed --world-size 8");
/// The least that makes a whole plan of a small model on a grid, with no feature on but those in `args`, which is JSON
/// without its braces.
Json plan_with(const std::string& args, int tp_x = 2, int tp_y = 2);
Json plan_with_everything();

/// Requires that there is one.
Json check_named(const Json& report, const std::string& name);
/// Requires exit status 0, nothing on standard error, and that something passed and nothing failed.
Json require_verified(const Run& run);
void require_refusal(const Run& run, const std::string& reason);

}  // namespace trainplan::verify::testing
