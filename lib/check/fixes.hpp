#pragma once

#include "check/check.hpp"

namespace trainplan {

/// Gives each diagnostic the fix that mends it, if one passes its trial, and words the help from that. The launch must
/// have an origin, and have been checked with these options.
void offer_fixes(Checked& checked, const CheckOptions& options);

}  // namespace trainplan
