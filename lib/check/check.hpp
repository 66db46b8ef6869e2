#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/resolution.hpp"
#include "input/request.hpp"

namespace trainplan {

struct CheckOptions {
  /// Empty to take the input's, or else to infer one.
  std::string stack;
  /// The project's stack, which yields to the input's.
  std::string default_stack;
  std::vector<std::string> added_features;
  std::vector<ExtraFlag> extra_flags;
  /// Rules and phases.
  std::vector<std::string> ignored;
  std::optional<std::int64_t> tokenizer_size;
  /// The question is what the job would meet on `stack` in place of its checkout's release. Only what a fork adds
  /// is then taken from the checkout.
  bool is_for_other_release = false;
  bool is_partial = false;
  bool checks_paths = false;
  /// MindSpeed needs NPUs, so flags that Megatron-LM accepts are then taken for its own.
  bool runs_on_gpus = false;
  /// Take the smallest world size that fits if the launch states none.
  bool guesses_world_size = false;
  /// Whether one finding may stand for the rest in a fragment or a launch for other code. In a baseline it would hide
  /// new ones.
  bool may_hold_back = true;
  /// What rules see with `checks_paths`.
  std::shared_ptr<const Files> files = no_files();
  /// Copies of the options share it, and a workspace puts its own here.
  std::shared_ptr<SetupCache> setups = std::make_shared<SetupCache>();
};

/// A launch with its verdict. It points into the launch.
struct Checked {
  std::unique_ptr<Job> job;
  Resolution resolution;
  /// Why this stack was chosen. Empty if it was stated.
  std::string stack_reason;
  bool is_world_size_guessed = false;
  /// In the order of their places, without those that are ignored or suppressed.
  std::vector<Diagnostic> diagnostics;
  std::vector<Unchecked> unchecked;
  std::vector<std::string> ignored;
  /// False if a defect of the stock release stops the job, even one whose rule is ignored.
  bool starts_on_stock = true;
  /// The rules for such defects that are not ignored.
  std::vector<std::string_view> open_stock_defects;
  LaunchOrigin origin;

  const Stack& stack() const { return job->setup->flags().stack(); }
  bool is_stack_stated() const { return stack_reason.empty(); }
  std::optional<std::int64_t> world_size() const;
  bool has(Severity severity) const;
  bool ignores(const RuleInfo& rule) const;
  /// The findings of that severity in any resolution of this job, without those that are ignored.
  std::ptrdiff_t count_findings(const Resolution& state, Severity severity) const;
  /// The variables that the stack insists on and the launch does not set.
  std::vector<Variable> missing_env() const;
  /// Keeps the order, and drops the finding if it is ignored or suppressed.
  void add(Diagnostic diagnostic);
};

/// Throws Error for a stack or feature that does not exist.
Checked check_launch(const Launch& launch, const CheckOptions& options, const LaunchOrigin& origin = {});

}  // namespace trainplan
