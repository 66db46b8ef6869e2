#pragma once

#include <vector>

#include "check/code/code.hpp"
#include "check/options.hpp"
#include "flags/fork.hpp"

namespace trainplan {

/// How the launch's parser differs from the stack's, by the project file and the code in view. A flag counts as
/// removed only if `may_remove`, which is not so where the user has stated another release.
Fork fork_for(const Stack& stack, const Launch& launch, const Code& code, const CheckOptions& options, bool may_remove);

/// The flags in view that no release has. A config's keys need their kinds.
std::vector<ExtraFlag> new_flags_in(const Code& code);

}  // namespace trainplan
