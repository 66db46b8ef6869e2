#pragma once

#include <vector>

#include "engine/feature_id.hpp"
#include "flags/stack.hpp"

namespace trainplan {

/// A stack's features, in the order in which they run.
std::vector<FeatureId> features_of(const Stack& stack);
/// The releases whose list has the feature.
StackSet stacks_with(FeatureId feature);

}  // namespace trainplan
