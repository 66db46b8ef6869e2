#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "flags/release.hpp"

namespace trainplan {

/// One bit for each release of each stack.
using StackSet = std::uint32_t;

// k_megatron, k_mindspeed and k_llm hold every release of a stack. k_default_releases holds those that a bare name
// means.
#include "releases/stack_sets.inc"
inline constexpr StackSet k_ascend = k_mindspeed | k_llm;
inline constexpr StackSet k_all_stacks = k_megatron | k_ascend;

struct CheckedRule {
  std::string_view name;
  /// Of the code that the rule was checked against.
  std::uint64_t fingerprint;
};

/// A row of releases/releases.txt: a version of Megatron-LM, with those of the projects on top of it.
struct Stack {
  /// Of the topmost project.
  std::string_view name;
  std::string_view version;
  std::string_view title;
  StackSet bit;
  Versions versions;
  /// The rules that someone has checked against this release's code, sorted by name.
  std::span<const CheckedRule> checked_rules;

  constexpr bool is(StackSet stacks) const { return (bit & stacks) != 0; }
  UpstreamProject project() const {
    return is(k_megatron)    ? UpstreamProject::megatron
           : is(k_mindspeed) ? UpstreamProject::mindspeed
                             : UpstreamProject::llm;
  }
  std::optional<std::uint64_t> fingerprint_of(std::string_view rule) const;
  bool has_checked(std::string_view rule) const { return fingerprint_of(rule).has_value(); }
  /// `NAME@VERSION`.
  std::string label() const;
};

/// By project, and then from the oldest release to the newest.
std::span<const Stack> all_stacks();
/// The releases among `stacks` that are in the range.
StackSet stacks_in(const ReleaseRange& range, StackSet stacks);
/// The release of a project in the stack, as a stack by itself. The project must be among the stack's.
const Stack& layer_of(const Stack& stack, UpstreamProject project);
/// Its layers other than the top one.
StackSet stacks_under(const Stack& stack);
/// Every release of the same stack.
StackSet releases_of(const Stack& stack);
/// Each stack's name or title, with ranges of versions only where the set lacks some of its releases.
std::string names_of(StackSet stacks, std::string_view Stack::* label = &Stack::name);
std::vector<std::string> labels_of(StackSet stacks);
/// Takes `NAME` or `NAME@VERSION`, where the patch number does not count. Throws Error, with what exists.
const Stack& stack_named(std::string_view label);

}  // namespace trainplan
