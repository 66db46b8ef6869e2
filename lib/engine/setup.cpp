#include "engine/setup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <unordered_map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "engine/stacks.hpp"

namespace trainplan {
namespace {

using Parts = std::span<const Feature* const>;

Parts parts_of(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, std::vector<const Feature*>> features;
    for (const Registration* link = Registration::first(); link != nullptr; link = link->next()) {
      std::vector<const Feature*>& parts = features[link->feature().name];
      parts.insert(std::ranges::upper_bound(parts, link->feature().part, {}, &Feature::part), &link->feature());
    }
    return features;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? Parts() : found->second;
}

/// A feature, and the stack whose version of it is meant.
struct Member {
  Parts parts;
  StackSet as_on;
};

void for_each_step(std::span<const Member> members, const auto& visit) {
  for (const auto& [parts, as_on] : members) {
    for (const Feature* part : parts) {
      for (const Step& step : part->steps) {
        if ((step.stacks & as_on) != 0) {
          visit(*parts.front(), step);
        }
      }
    }
  }
}

/// Within the patch moment, the rules come last so that they see every patch.
constexpr std::size_t turn_of(Moment moment, Step::Type type) {
  const int within = type == Step::Type::early_patches ? 0 : type == Step::Type::patches ? 1 : 2;
  return 3 * static_cast<std::size_t>(moment) + within;
}

/// A counting sort, because every start-up pays for it.
std::vector<Setup::PlacedStep> in_running_order(std::span<const Member> members) {
  std::array<std::size_t, turn_of(Moment::train, Step::Type::rule) + 2> starts{};
  for_each_step(members, [&](const Feature&, const Step& step) { ++starts[turn_of(step.moment, step.type) + 1]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Setup::PlacedStep> steps(starts.back());
  for_each_step(members, [&](const Feature& feature, const Step& step) {
    Setup::PlacedStep& placed = steps[starts[turn_of(step.moment, step.type)]++];
    placed.feature = &feature;
    placed.step = &step;
    placed.moment = step.moment;
  });
  return steps;
}

std::string_view flag_group_of(const Feature& feature) {
  return feature.flag_group.empty() ? feature.name : feature.flag_group;
}

std::vector<std::string_view> groups_of(const std::vector<std::string>& features) {
  std::vector<std::string_view> groups;
  for (const std::string& name : features) {
    if (parts_of(name).empty()) {
      std::vector<std::string_view> known;
      for (const Feature* feature : all_features()) {
        known.push_back(feature->name);
      }
      const std::string_view meant = nearest(name, known);
      throw Error(fmt::format(
        "there is no feature '{}'; {}", abridged(name),
        meant.empty() ? "`trainplan explain features` lists them" : fmt::format("did you mean {}?", meant)));
    }
    groups.push_back(flag_group_of(*parts_of(name).front()));
  }
  return groups;
}

}  // namespace

const std::vector<const Feature*>& all_features() {
  static const std::vector<const Feature*> features = [] {
    std::vector<const Feature*> found;
    for (const Registration* link = Registration::first(); link != nullptr; link = link->next()) {
      found.push_back(&link->feature());
    }
    std::sort(found.begin(), found.end(), [](const Feature* a, const Feature* b) {
      return a->name != b->name ? a->name < b->name : a->part < b->part;
    });
    return found;
  }();
  return features;
}

StackSet stacks_with(std::string_view feature) {
  StackSet stacks = 0;
  for (const Stack& stack : all_stacks()) {
    stacks |= std::ranges::count(features_of(stack), feature) > 0 ? stack.bit : 0;
  }
  return stacks;
}

std::string_view feature_owning(const FlagSpec& spec) {
  for (const Feature* feature : all_features()) {
    if (feature->part == 0 && flag_group_of(*feature) == spec.group &&
        (stacks_with(feature->name) & spec.stacks) != 0) {
      return feature->name;
    }
  }
  return {};
}

const Setup& Setup::of(const Stack& stack, const std::vector<std::string>& added_features,
                       const std::vector<ExtraFlag>& extra_flags) {
  static std::mutex mutex;
  static std::map<std::string, Setup> made;
  std::string key = fmt::format("{} {}", stack.bit, join(added_features, " "));
  for (const ExtraFlag& extra : extra_flags) {
    key += fmt::format("\n{} {}", extra.spelling, static_cast<int>(extra.kind));
  }
  const std::lock_guard lock(mutex);
  return made.try_emplace(key, stack, added_features, extra_flags).first->second;
}

Setup::Setup(const Stack& stack, const std::vector<std::string>& added_features,
             const std::vector<ExtraFlag>& extra_flags)
    : m_flags(stack, groups_of(added_features), extra_flags) {
  std::vector<Member> members;
  const auto add = [&](std::string_view name, StackSet as_on) {
    if (const Parts parts = parts_of(name); !parts.empty()) {
      members.push_back({parts, as_on});
      m_features.push_back(parts.front());
    }
  };
  for (const std::string_view name : features_of(stack)) {
    add(name, stack.bit);
  }
  for (const std::string& name : added_features) {
    // A fork takes the feature as it is on the first stack that has it.
    const StackSet donors = stacks_with(name);
    if (!has_feature(name)) {
      add(name, donors & (~donors + 1));
    }
  }
  m_steps = in_running_order(members);
}

bool Setup::has_feature(std::string_view name) const {
  return std::ranges::count(m_features, name, &Feature::name) > 0;
}

}  // namespace trainplan
