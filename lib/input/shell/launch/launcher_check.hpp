#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "input/shell/launch/launcher_options.hpp"
#include "input/shell/launch/words.hpp"
#include "input/shell/slurm.hpp"

namespace trainplan::shell {

/// The fewest and the most nodes that a launcher waits for.
struct NodeRange {
  std::int64_t least = 1;
  std::int64_t most = 1;
};

/// torchrun's `2` or `2:4`.
std::optional<NodeRange> parse_node_range(std::string_view text);

/// What the checks of one launch's launcher and scheduler share.
struct LauncherCheck {
  const Start& start;
  const Call& call;
  const Trace& trace;
  Draft& draft;
  /// Empty without a launcher.
  std::optional<LauncherOptions> options;
  /// What Slurm was asked for, and the part of it in which srun starts the launch.
  Allocation job;
  std::optional<Allocation> step;

  const OptionUse* find(OptionRole role) const { return options ? options->find(role) : nullptr; }
  /// Empty if there is no such use, or its value is unknown or has had another finding.
  std::optional<std::string_view> value_of(const OptionUse* use) const;
  std::optional<std::int64_t> integer_of(const OptionUse* use) const;
  std::optional<NodeRange> nodes() const;
  /// Whether the value stands in for an input that was not given.
  bool is_default(const OptionUse* use) const;
  /// Whether it stands in for a variable of Slurm's, which the real job will have.
  bool is_slurm_default(const OptionUse* use) const;
  /// Whether srun is a word of this very command, so that one shell works out the words for all of its tasks.
  bool is_expanded_once() const;
  /// Whether every task of the step is sure to work out the words that were read here.
  bool is_same_for_all_tasks() const;
  /// Whether the script chooses the devices that the job sees.
  bool chooses_devices() const;

  /// Where the value was written. For null, the launch.
  Location origin_of(const OptionUse* use) const;
  /// A finding about a value, which is only a warning if the value is a default.
  Diagnostic& report(const RuleInfo& rule, const OptionUse* use, std::string message) const;
  /// Makes an error a warning, and says why.
  static void soften(Diagnostic& finding, bool is_in_doubt, std::string_view reason);
};

}  // namespace trainplan::shell
