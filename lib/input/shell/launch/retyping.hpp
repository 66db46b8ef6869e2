#pragma once

#include <span>
#include <string>
#include <vector>

#include "input/launch.hpp"
#include "input/shell/pasted_syntax.hpp"

namespace trainplan::shell {

/// What the job is sure to lose by pasted characters, as the end of a sentence, or an empty string. `retyped` holds the
/// launches of the same script with them put right. A value that differs only by the look-alikes themselves is no loss.
std::string loss_by_pasting(std::span<const Launch> written, std::span<const Launch> retyped);
/// Adds one finding for them all: an error if there is a loss, and else a warning for those that are plainly wrong.
void blame_pasted_syntax(std::vector<PastedSyntax> pasted, const std::string& loss, Launch& launch);

}  // namespace trainplan::shell
