#pragma once

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/finding.hpp"
#include "engine/job.hpp"

namespace trainplan {

/// A rule that an unknown value silenced, or that nobody has checked on the job's release.
struct Unchecked {
  std::string_view name;
  /// What would settle it. Empty if the cause is a fault that has been reported.
  std::string needs;
  Phase phase = Phase::patch;
  /// As in Undecided.
  bool is_from_bad_value = false;
};

struct Patch {
  FeatureId feature;
  std::string_view target;
  std::string_view replacement;
  bool is_forced;
  /// Indexes Resolution::patch_causes.
  std::size_t cause;

  bool is_wrapper() const { return replacement.ends_with("wrapper") || replacement.ends_with("decorator"); }
};

struct Rewritten {
  Flag flag;
  Value before;
  Value after;
  std::string_view feature;
  const Step* step;
  /// The values that it was worked out from.
  std::vector<Flag> sources;
};

/// What the stack makes of a job. It points into the job.
struct Resolution {
  const Job* job = nullptr;
  /// Changes to the job's command line that this resolution tries out.
  std::vector<Edit> edits;

  /// As they stand, and at the end as the running job has them. Indexed by Flag::index.
  std::vector<Value> values;
  /// As the stack prints them after validation. Not kept when edits are tried.
  std::vector<Value> validated;
  std::vector<Rewritten> rewrites;
  std::vector<Finding> findings;
  std::vector<Unchecked> unchecked;
  /// Unknown because the rewrite that sets them met a bad value.
  std::vector<Flag> spoilt_by_bad_value;

  std::vector<FeatureId> installed;
  /// The flags read to decide on each of `installed`.
  std::vector<std::vector<Flag>> install_causes;
  std::vector<std::pair<FeatureId, Undecided>> undecided_features;
  std::vector<Patch> patches;
  /// The flags that led to each batch of patches.
  std::vector<std::vector<Flag>> patch_causes;
  std::vector<std::pair<std::string, std::string>> needed_env;
  std::vector<std::string> requirements;

  const Value& parsed(Flag flag) const;
  bool is_given(Flag flag) const;
  const std::vector<Flag>& reads_that_installed(FeatureId feature) const;
};

/// Is told after each step which values it read.
using StepObserver = std::function<void(const Step&, std::span<const Flag>)>;

/// Runs every step of the job's stack.
Resolution resolve(const Job& job, std::span<const Edit> edits = {}, const StepObserver& observe = {});

}  // namespace trainplan
