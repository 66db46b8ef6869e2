#pragma once

#include <memory>
#include <string>
#include <vector>

#include "check/check.hpp"

namespace trainplan {

struct StackChoice {
  /// The launch as each stack that fits would read it. The first is the one chosen.
  std::vector<std::unique_ptr<Job>> jobs;
  /// Empty if the stack was stated.
  std::string reason;
};

/// Takes the stated stack, or infers one from the device, the repository, the entry script and the flags.
StackChoice choose_stack(const Launch& launch, const CheckOptions& options);

}  // namespace trainplan
