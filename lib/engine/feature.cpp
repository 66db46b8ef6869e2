#include "engine/feature.hpp"

#include <algorithm>

namespace trainplan {
namespace {

constexpr std::string_view k_feature_names[] = {
#define FEATURE(handle, name) name,
#define PART(feature, handle)
#include "engine/features.inc"
#undef FEATURE
#undef PART
};

constexpr FeatureId k_part_owners[] = {
#define FEATURE(handle, name)
#define PART(feature, handle) FeatureId::feature,
#include "engine/features.inc"
#undef FEATURE
#undef PART
};

// Registrations fill these before main() starts.
constinit std::array<Feature, std::size(k_feature_names)> g_features{};
constinit std::array<std::span<const Step>, std::size(k_part_owners)> g_parts{};

}  // namespace

std::string_view name_of(FeatureId feature) {
  return k_feature_names[static_cast<std::size_t>(feature)];
}

std::optional<FeatureId> feature_named(std::string_view name) {
  const auto* found = std::ranges::find(k_feature_names, name);
  return found == std::end(k_feature_names) ? std::nullopt
                                            : std::optional(static_cast<FeatureId>(found - k_feature_names));
}

Registration::Registration(const Feature& feature) noexcept {
  g_features[static_cast<std::size_t>(feature.id)] = feature;
}

Registration::Registration(PartId part, std::span<const Step> steps) noexcept {
  g_parts[static_cast<std::size_t>(part)] = steps;
}

std::span<const Feature> all_features() {
  return g_features;
}

const Feature& feature_of(FeatureId id) {
  return g_features[static_cast<std::size_t>(id)];
}

std::vector<std::span<const Step>> steps_by_file(const Feature& feature) {
  std::vector<std::span<const Step>> files{feature.steps};
  for (std::size_t index = 0; index < g_parts.size(); ++index) {
    if (k_part_owners[index] == feature.id) {
      files.push_back(g_parts[index]);
    }
  }
  return files;
}

}  // namespace trainplan
