#pragma once

#include <string_view>
#include <vector>

#include "flags/stack.hpp"

namespace trainplan {

/// The names of a stack's features, in the order in which they run.
const std::vector<std::string_view>& features_of(const Stack& stack);

}  // namespace trainplan
