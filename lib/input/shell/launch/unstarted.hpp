#pragma once

#include <optional>
#include <span>

#include "input/shell/library.hpp"
#include "input/shell/trace.hpp"

/// Launches that bash never gets to, and those that trainplan cannot follow.
namespace trainplan::shell {

extern const RuleInfo k_script_stops_before_launch;
extern const RuleInfo k_launch_not_followed;

/// For a call that has a `stop`.
Diagnostic stop_before(const Call& call, Location launch);
/// Where the script seems to start training, although no launch was read there.
std::optional<Diagnostic> find_unfollowed_launch(const Library& library, const Trace& trace, bool has_launch);

}  // namespace trainplan::shell
