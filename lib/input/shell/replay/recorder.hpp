#pragma once

#include <vector>

#include "input/read_options.hpp"
#include "input/shell/library.hpp"
#include "input/shell/replay/command_path.hpp"
#include "input/shell/replay/launch_words.hpp"
#include "input/shell/replay/steps.hpp"

namespace trainplan::shell {

/// Where a launch lies in its script.
struct Route {
  CommandPath path;
  /// Those of the script's other launches, which must not be started.
  std::vector<CommandPath> others;
};

/// What happens up to a launch, on any node. The words point into the trace.
struct Recording {
  std::vector<Step> steps;
  /// The command that starts the launch. It is the launch itself, unless that lies in a shell of its own or in a text
  /// that differs from node to node.
  LaunchWords words;
  /// How many commands of the route's path lead to it.
  std::size_t depth = 0;
  /// What that command needs, and what the job would need if all its words were fixed.
  Step launch;
  Step environment;
};

/// Follows a script with every input unknown, up to the launch. Throws Entangled and LimitPassed.
Recording record_route(const Route& route, Library& library, const ReadOptions& options, Budget& budget, Trace& trace);

}  // namespace trainplan::shell
