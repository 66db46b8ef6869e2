#pragma once

#include <vector>

#include "input/shell/launch/launches.hpp"

namespace trainplan::shell {

/// Adds what is wrong with the script as a whole to its first launch. If a mistake has kept every launch from being
/// found, it adds one that holds only that finding.
void add_script_mistakes(const Library& library, const Trace& trace, Found& found);

/// Puts one finding about carriage returns in place of all that they have caused. `is_mended` says that the launches
/// are those of the script without them.
void blame_line_ends(Location line_end, bool is_mended, std::vector<Launch>& launches);

}  // namespace trainplan::shell
