#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/feature.hpp"
#include "flags/flag_set.hpp"

namespace trainplan {

/// A stack with what a fork adds to it: its flags, and its steps in the order in which they run.
class Setup {
public:
  struct PlacedStep {
    const Feature* feature = nullptr;
    const Step* step = nullptr;
    /// The release whose version of the feature is meant. It is another than the job's for a feature that a fork adds.
    const Stack* release = nullptr;
  };

  /// It points to the stack. Throws Error for an unknown feature.
  explicit Setup(const Stack& stack, const std::vector<std::string>& added_features = {}, const Fork& fork = {});

  const FlagSet& flags() const { return m_flags; }
  const std::vector<const Feature*>& features() const { return m_features; }
  const std::vector<PlacedStep>& steps() const { return m_steps; }
  bool has_feature(FeatureId id) const;

private:
  void add(FeatureId id, const Stack& release);

  FlagSet m_flags;
  std::vector<const Feature*> m_features;
  std::vector<PlacedStep> m_steps;
};

/// Keeps setups for further jobs. Threads may share it.
class SetupCache {
public:
  /// Throws Error for an unknown feature.
  std::shared_ptr<const Setup> get(const Stack& stack, const std::vector<std::string>& added_features = {},
                                   const Fork& fork = {});

private:
  std::mutex m_mutex;
  std::map<std::string, std::shared_ptr<const Setup>> m_setups;
};

/// The feature that `--with-feature` would need in order to add a flag.
std::optional<FeatureId> feature_owning(const FlagSpec& spec);

}  // namespace trainplan
