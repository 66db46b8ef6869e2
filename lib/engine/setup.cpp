#include "engine/setup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"
#include "engine/stacks.hpp"

namespace trainplan {
namespace {

/// Within the patch moment, the rules come last so that they see every patch.
int turn_of(const Setup::PlacedStep& placed) {
  const Step& step = *placed.step;
  const int within = step.type == Step::Type::early_patches ? 0 : step.type == Step::Type::patches ? 1 : 2;
  return 3 * static_cast<int>(step.moment) + within;
}

std::string_view flag_group_of(const Feature& feature) {
  return feature.flag_group.empty() ? feature.name() : feature.flag_group;
}

FeatureId existing_feature(std::string_view name) {
  if (const auto id = feature_named(name)) {
    return *id;
  }
  std::vector<std::string_view> known;
  for (const Feature& feature : all_features()) {
    known.push_back(feature.name());
  }
  const std::string_view meant = nearest(name, known);
  throw Error(
    fmt::format("there is no feature '{}'; {}", abridged(name),
                meant.empty() ? "`trainplan explain features` lists them" : fmt::format("did you mean {}?", meant)));
}

std::vector<std::string_view> groups_of(const std::vector<std::string>& features) {
  std::vector<std::string_view> groups;
  groups.reserve(features.size());
  for (const std::string& name : features) {
    groups.push_back(flag_group_of(feature_of(existing_feature(name))));
  }
  return groups;
}

/// A fork takes a feature as it is on the first release that has it, and a default release comes before the others.
const Stack& donor_of(FeatureId id) {
  const StackSet having = stacks_with(id);
  const StackSet donors = (having & k_default_releases) != 0 ? having & k_default_releases : having;
  return *std::ranges::find_if(all_stacks(), [&](const Stack& stack) { return stack.is(donors); });
}

}  // namespace

Setup::Setup(const Stack& stack, const std::vector<std::string>& added_features, const Fork& fork)
    : m_flags(stack, groups_of(added_features), fork) {
  for (const FeatureId id : features_of(stack)) {
    add(id, stack);
  }
  for (const std::string& name : added_features) {
    if (const FeatureId id = existing_feature(name); !has_feature(id)) {
      add(id, donor_of(id));
    }
  }
  // MindSpeed's layouts are a copy of a later Megatron-LM's, so most of their checks are under that topic.
  if (has_feature(feature::pipeline_model_parallel_layout) &&
      std::ranges::count(m_steps, &feature_of(feature::pipeline_layout), &PlacedStep::feature) == 0) {
    add(feature::pipeline_layout, donor_of(feature::pipeline_model_parallel_layout));
  }
  std::ranges::stable_sort(m_steps, {}, turn_of);
}

void Setup::add(FeatureId id, const Stack& release) {
  const Feature& feature = feature_of(id);
  if (!has_feature(id)) {
    m_features.push_back(&feature);
  }
  for (const std::span<const Step> steps : steps_by_file(feature)) {
    for (const Step& step : steps) {
      if (step.is_for(release)) {
        m_steps.push_back({&feature, &step, &release});
      }
    }
  }
}

bool Setup::has_feature(FeatureId id) const {
  return std::ranges::find(m_features, id, &Feature::id) != m_features.end();
}

std::shared_ptr<const Setup> SetupCache::get(const Stack& stack, const std::vector<std::string>& added_features,
                                             const Fork& fork) {
  // Each edit of a project file can ask for a new combination.
  constexpr std::size_t k_most_kept = 64;
  std::string key = fmt::format("{} {}", stack.bit, join(added_features, " "));
  key.append("\n").append(join(fork.removed, " "));
  for (const ExtraFlag& extra : fork.flags) {
    key += fmt::format("\n{} {} {} {} {}\t{}", extra.spelling, static_cast<int>(extra.kind), extra.may_repeat,
                       extra.attribute, extra.choices, extra.default_text.value_or("\n"));
  }
  const std::lock_guard lock(m_mutex);
  if (const auto kept = m_setups.find(key); kept != m_setups.end()) {
    return kept->second;
  }
  auto setup = std::make_shared<const Setup>(stack, added_features, fork);
  if (m_setups.size() == k_most_kept) {
    m_setups.clear();
  }
  m_setups.emplace(std::move(key), setup);
  return setup;
}

std::optional<FeatureId> feature_owning(const FlagSpec& spec) {
  for (const Feature& feature : all_features()) {
    if (flag_group_of(feature) == spec.group && (stacks_with(feature.id) & spec.stacks) != 0) {
      return feature.id;
    }
  }
  return std::nullopt;
}

}  // namespace trainplan
