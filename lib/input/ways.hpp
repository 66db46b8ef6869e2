#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/source.hpp"

namespace trainplan {

/// One side of a test whose outcome is unknown.
struct Branch {
  /// Counts such tests in the order in which the script meets them.
  std::size_t fork = 0;
  bool is_first = true;
  Location test;

  bool operator==(const Branch&) const = default;
};

/// The branches that lead to a command, outermost first.
using Way = std::vector<Branch>;

/// A way through a script, and whether the launch at its end has errors.
struct WayEnd {
  const Way* way = nullptr;
  bool fails = false;
};

/// Whether a launch fails on every side of the way's first test that has a launch at all.
bool fails_on_every_branch(const Way& way, std::span<const WayEnd> ends);

}  // namespace trainplan
