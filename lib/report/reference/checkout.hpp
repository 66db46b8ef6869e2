#pragma once

#include <string>
#include <vector>

#include "base/files.hpp"

namespace trainplan {

/// What trainplan reads in these folders, as JSON: each project's release and flags, and the fingerprint of the code
/// that each rule cites. Throws Error if they hold no project.
std::string checkout_reference(const std::vector<std::string>& folders, const Files& files);

}  // namespace trainplan
