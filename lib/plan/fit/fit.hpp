#pragma once

#include <memory>

#include "check/check.hpp"
#include "plan/fit/figures.hpp"
#include "plan/fit/side_effects.hpp"

/// The search for layouts that are valid, fit in memory and are estimated to be fast.
namespace trainplan::fit {

struct Request {
  Device device;
  /// Flags that must stay as they are, given or absent.
  std::vector<Flag> kept;
  /// Warnings and serious side effects that a proposal may bring.
  std::vector<std::string> allowed;
  std::size_t count = 5;
  /// Without it every candidate is checked in full, which shows what pruning loses.
  bool prunes = true;
};

struct Proposal {
  std::vector<Edit> edits;
  /// The job with the edits written into its words, and what `check` says of that.
  std::unique_ptr<Launch> launch;
  Checked checked;
  Figures figures;
  bool moves_weights = false;
  std::vector<SideEffect> side_effects;
};

/// A rule that turned candidates down.
struct Obstacle {
  const RuleInfo* rule = nullptr;
  std::int64_t candidates = 0;
  /// Some of those had no error, so allowing their warnings would admit them.
  bool can_be_allowed = false;
};

struct Result {
  /// The device's figures, as the estimates of time take them.
  Machine machine;
  /// The job as it is. Absent if it has errors.
  std::optional<Figures> current;
  /// Fastest first, and no two with the same TP, PP and EP.
  std::vector<Proposal> proposals;
  /// If there are none: the valid layout that is nearest to fitting.
  std::optional<Proposal> closest;
  /// Most frequent first.
  std::vector<Obstacle> obstacles;
  /// The serious side effects for which candidates were left out. If nothing fits without them, they are admitted.
  std::vector<SideEffect> avoided_effects;
  /// The job has an error that no layout mends, so nothing was searched.
  bool has_lasting_error = false;
  std::optional<std::int64_t> global_batch;
  /// The layouts that were ranked, and the candidates that went through every rule.
  std::int64_t layouts_tried = 0;
  std::int64_t candidates_checked = 0;
  /// The search gave up before it had ruled out every candidate that might be faster.
  bool is_cut_short = false;
};

/// The fastest layout on a cluster of another size.
struct ClusterSize {
  std::int64_t nodes = 0;
  std::int64_t devices_per_node = 0;
  std::int64_t global_batch = 0;
  Figures figures;
};

/// `checked` must come from check_launch with these options, and have a world size. Throws Error if the job's memory
/// cannot be estimated under any layout, or if it has millions of layouts.
Result search(const Checked& checked, const CheckOptions& options, const Request& request);

}  // namespace trainplan::fit
