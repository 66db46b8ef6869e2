#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "flags/stack.hpp"
#include "input/checkout/package.hpp"

namespace trainplan {

/// Where a checkout stands among the known releases of its project.
struct Lineage {
  enum class Kind : std::uint8_t { unknown, stock, fork, between, older, newer };

  Kind kind = Kind::unknown;
  /// The release whose flags are most like the checkout's.
  const Stack* nearest = nullptr;
  /// Those to check a job against: two for a fork between them, and all if nothing tells.
  StackSet releases = 0;
  /// "a fork of MindSpeed-LLM between 2.3.0 and 26.0.0".
  std::string description;
  /// The tree is whole enough that what it lacks is not in the job's code.
  bool is_whole = true;

  bool is_out_of_range() const { return kind == Kind::older || kind == Kind::newer; }
};

/// Compares the flags that the package declares with each release's. The version counts only where they cannot tell.
Lineage lineage_of(const checkout::Package& package, const python::DeclaredFlags& flags, std::optional<Version> stated);

/// Whether the release has the flag from its own project, and not from one under it.
bool is_own_flag(std::string_view spelling, const Stack& release);

}  // namespace trainplan
