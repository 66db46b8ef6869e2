#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "check/tools/shared_paths.hpp"
#include "check/tools/tool_rule.hpp"
#include "engine/reader.hpp"

namespace trainplan {

/// One way in which a job and the tool that wrote its input disagree.
struct Mismatch {
  const Step* rule;
  Severity severity;
  /// The flag to edit on each side.
  Flag flag;
  std::string_view tool_flag;
  std::string message;
  std::string note;
  /// Shown if no fix works.
  std::string advice;
  /// Each of the two mends it by itself, and is tried before it is offered.
  std::optional<Edit> edit;
  std::optional<ToolChange> change;
};

/// A job and a tool that share a path.
struct Pair {
  Reader job;
  ToolReader tool;
  const PathUse& use;
  /// Those that the job may run on.
  StackSet releases;
  const Step* rule = nullptr;
  std::vector<Mismatch> found;

  Mismatch& report(Flag flag, std::string_view tool_flag, std::string message) {
    return found.emplace_back(Mismatch{rule, rule->info.severity, flag, tool_flag, std::move(message)});
  }
};

using Comparison = void (*)(Pair&);

/// Its releases are the job's. An unknown value silences only the comparison that reads it.
struct PairRule {
  Step step;
  std::span<const Comparison> comparisons;
};

/// The rules after the first run only if that finds nothing.
std::span<const PairRule> weight_rules();
std::span<const PairRule> data_rules();

}  // namespace trainplan
