#pragma once

#include <optional>

#include "base/diagnostic.hpp"

namespace trainplan::edit {

/// The edit that would mend a slip in the text itself: a lost or stray backslash, a comment in the wrong place, or a
/// pasted character. It has not been tried. Empty for any other finding.
std::optional<Fix> repair_of(const Diagnostic& finding, bool is_in_document);

/// Puts a line of its own above the shell command that has the place.
TextEdit line_above_command(Location place, std::string_view line);

}  // namespace trainplan::edit
