#pragma once

#include "engine/resolution.hpp"

namespace trainplan {

/// The parser's diagnostics, then one for each finding, with the flags behind it and their places in the user's text.
/// The help is the rule's advice, not a fix.
std::vector<Diagnostic> diagnose_all(const Resolution& state);

}  // namespace trainplan
