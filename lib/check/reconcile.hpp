#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/job.hpp"

namespace trainplan {

/// For flags that fit several stacks: only what is an error on all of them stays one, and every other stack's error
/// becomes a warning that names it. The chosen job's diagnostics are given; the others are worked out here.
std::vector<Diagnostic> reconcile(const Job& chosen, std::vector<Diagnostic> diagnostics,
                                  std::span<const std::unique_ptr<Job>> others);

}  // namespace trainplan
