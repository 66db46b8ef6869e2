#pragma once

#include "input/shell/launch/launcher_check.hpp"

namespace trainplan::shell {

extern const RuleInfo k_launcher_option_invalid;
extern const RuleInfo k_launcher_adds_unknown_flag;

/// Reports the words at which the launcher's parser stops. True if it takes them all, and all could be read.
bool parses_options(const LauncherCheck& check);
/// Reports the values that the launcher parses and cannot use, and what it adds that the job does not take.
void find_option_mistakes(const LauncherCheck& check);

}  // namespace trainplan::shell
