#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "check/options.hpp"
#include "engine/resolution.hpp"
#include "input/request.hpp"

namespace trainplan {

/// A checkout that the job runs.
struct CheckoutInUse {
  std::string folder;
  /// "a fork of Megatron-LM 0.15.3".
  std::string release;
};

/// A launch with its verdict. It points into the launch.
struct Checked {
  std::unique_ptr<Job> job;
  Resolution resolution;
  /// Why this release was chosen. Empty if what the user stated says it all.
  std::string stack_reason;
  bool is_stack_stated = false;
  /// All that were held possible.
  StackSet releases = 0;
  /// From the top project down.
  std::vector<CheckoutInUse> checkouts;
  bool is_world_size_guessed = false;
  /// In the order of their places, without those that are ignored or suppressed.
  std::vector<Diagnostic> diagnostics;
  /// Those that are, on any possible release.
  std::vector<Diagnostic> hidden;
  std::vector<Unchecked> unchecked;
  std::vector<std::string> ignored;
  /// The rules whose findings on the planned release do not stand as they are, because the job may run other code.
  std::vector<std::string_view> doubted;
  /// False if a defect of the stock release stops the job, even one whose rule is ignored.
  bool starts_on_stock = true;
  /// The rules for such defects that are not ignored.
  std::vector<std::string_view> open_stock_defects;
  LaunchOrigin origin;

  const Stack& stack() const { return job->setup->flags().stack(); }
  std::optional<std::int64_t> world_size() const;
  bool has(Severity severity) const;
  bool ignores(const RuleInfo& rule) const;
  /// Whether it is ignored or suppressed.
  bool hides(const Diagnostic& diagnostic) const;
  /// The findings of that severity in any resolution of this job, without those that are ignored or in doubt.
  std::ptrdiff_t count_findings(const Resolution& state, Severity severity) const;
  /// The variables that the stack insists on and the launch does not set.
  std::vector<Variable> missing_env() const;
  /// Keeps the order, and drops the finding if it is ignored or suppressed.
  void add(Diagnostic diagnostic);
};

/// Throws Error for a stack or feature that does not exist.
Checked check_launch(const Launch& launch, const CheckOptions& options, const LaunchOrigin& origin = {});

}  // namespace trainplan
