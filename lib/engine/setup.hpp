#pragma once

#include <string>
#include <vector>

#include "engine/feature.hpp"
#include "engine/idle_guard.hpp"
#include "flags/flag_set.hpp"

namespace trainplan {

/// A stack with what a fork adds to it: its flags, and its steps in the order in which they run.
class Setup {
public:
  struct PlacedStep {
    const Feature* feature = nullptr;
    const Step* step = nullptr;
    /// Copied from the step, so that one which is skipped is never touched.
    Moment moment = Moment::parse;
    mutable IdleGuard guard;
  };

  /// Made once for each combination, and safe to share between threads. Throws Error for an unknown feature.
  static const Setup& of(const Stack& stack, const std::vector<std::string>& added_features = {},
                         const std::vector<ExtraFlag>& extra_flags = {});

  Setup(const Stack& stack, const std::vector<std::string>& added_features, const std::vector<ExtraFlag>& extra_flags);

  const FlagSet& flags() const { return m_flags; }
  /// Part 0 of each.
  const std::vector<const Feature*>& features() const { return m_features; }
  const std::vector<PlacedStep>& steps() const { return m_steps; }
  bool has_feature(std::string_view name) const;

private:
  FlagSet m_flags;
  std::vector<const Feature*> m_features;
  std::vector<PlacedStep> m_steps;
};

/// Every part of every feature, by name and then part.
const std::vector<const Feature*>& all_features();
/// The stacks whose list has the feature.
StackSet stacks_with(std::string_view feature);
/// The feature that `--with-feature` would need in order to add a flag. Empty if there is none.
std::string_view feature_owning(const FlagSpec& spec);

}  // namespace trainplan
