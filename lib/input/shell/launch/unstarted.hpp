#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "input/shell/library.hpp"
#include "input/shell/trace.hpp"

/// Launches that bash never gets to, and those that trainplan cannot follow.
namespace trainplan::shell {

extern const RuleInfo k_script_stops_before_launch;
extern const RuleInfo k_launch_not_followed;

/// Whether the text names a program that runs Python, and shows signs of training.
bool holds_launch_command(std::string_view text);
/// The label's text is the reason.
Diagnostic launch_not_followed(const Label& place);
/// For a call that has a `stop`.
Diagnostic stop_before(const Call& call, const Trace& trace, Location launch);
/// Where the script seems to start training, although no launch was read there.
std::optional<Diagnostic> find_unfollowed_launch(const Library& library, const Trace& trace, bool has_launch);

}  // namespace trainplan::shell
