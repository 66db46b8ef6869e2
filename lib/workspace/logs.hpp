#pragma once

#include <string>

#include "workspace/workspace.hpp"

namespace trainplan {

/// The bytes of a path that the user has named, or the digest of a log, which is read as a stream. Throws Error.
std::string read_named(const Files& files, const std::string& path, std::size_t most_bytes);

/// As read_request, for a log. The options gain what the log says, and ignore the rules that its run refutes.
Input read_logged_job(const ReadRequest& request, CheckOptions& options);

/// What the settings' measurement makes of the estimates for the result's device. Throws Error for one that has been
/// asked for and cannot be used.
Anchor anchor_for(const Measurement& measurement, const CheckedInput& result);

}  // namespace trainplan
