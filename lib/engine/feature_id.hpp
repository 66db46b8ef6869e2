#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace trainplan {

enum class FeatureId : std::uint8_t {
#define FEATURE(handle, name) handle,
#define PART(feature, handle)
#include "engine/features.inc"
#undef FEATURE
#undef PART
};

enum class PartId : std::uint8_t {
#define FEATURE(handle, name)
#define PART(feature, handle) handle,
#include "engine/features.inc"
#undef FEATURE
#undef PART
};

/// Typed handles, such as `feature::tp_2d` and `part::tp_2d_model`, so that a misspelt one fails to compile.
namespace feature {
using enum FeatureId;
}
namespace part {
using enum PartId;
}

/// As users write it: `tp-2d`.
std::string_view name_of(FeatureId feature);
std::optional<FeatureId> feature_named(std::string_view name);

}  // namespace trainplan
