#pragma once

#include <span>

#include "input/launch.hpp"
#include "input/log/run.hpp"

namespace trainplan::log {

/// Takes the lines of a block of arguments. Gives the launch the release whose parser has those attributes, its world
/// size, and a flag for each value that is not the default. The stack's own rewrites are still among those flags.
void read_arguments(std::span<const Location> lines, Launch& launch, Run& run);

}  // namespace trainplan::log
