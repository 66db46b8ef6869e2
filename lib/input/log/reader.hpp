#pragma once

#include <span>
#include <string_view>

#include "input/read.hpp"

namespace trainplan::log {

/// Gives the input one launch, with a `run`, or says why it has none. The bytes may be a digest's.
void read_log(std::string_view bytes, Input& input);

std::span<const RuleInfo* const> rules();

}  // namespace trainplan::log
