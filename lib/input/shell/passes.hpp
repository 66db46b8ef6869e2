#pragma once

#include <memory>

#include "input/read_options.hpp"
#include "input/shell/launch/launches.hpp"
#include "input/shell/run/watcher.hpp"

namespace trainplan::shell {

/// One pass through a script, and the launches in it.
struct Pass {
  std::unique_ptr<Trace> trace;
  Found found;
};

/// A first pass reads unset inputs as empty, as bash does. If the script then stops at a guard, or leaves flags
/// without values, it was written to be given them: they become unknown, and the script is followed again. Gives the
/// last pass.
Pass follow_with_inputs(Library& library, const ReadOptions& options, Budget& budget, Watcher* watcher = nullptr);

}  // namespace trainplan::shell
