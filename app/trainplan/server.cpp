#include "server/server.hpp"

#include <algorithm>
#include <iterator>

#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "job_options.hpp"

namespace trainplan::app {
namespace {

/// Those that can hold for every file in an editor.
std::span<const Option> server_options() {
  static const std::vector<Option> options = [] {
    std::vector<Option> chosen;
    std::ranges::copy_if(job_options(), std::back_inserter(chosen), [](const Option& option) {
      return is_one_of(option.name,
                       "stack source with-feature env device device-memory check-paths ignore config no-config");
    });
    chosen.push_back({"stdio", "", "has no effect; some editors pass it"});
    return chosen;
  }();
  return options;
}

}  // namespace

Usage server_usage() {
  return {
    "server",
    "[OPTIONS]",
    "Speaks the Language Server Protocol on standard input and output, for shell scripts and YAML configs. An editor\n"
    "starts it, and gets findings, fixes, help on flags and a summary of each launch.",
    {server_options()},
    "  trainplan server\n"};
}

Exit run_server(const CommandLine& line) {
  if (!line.operands().empty() || line.job_flags()) {
    throw Error("server takes no path and no flags: the editor sends the files");
  }
  return server::serve(settings_from(line, Workspace())) ? Exit::clean : Exit::problems;
}

}  // namespace trainplan::app
