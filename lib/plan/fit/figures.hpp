#pragma once

#include "plan/memory/assessment.hpp"
#include "plan/memory/budget.hpp"
#include "plan/time/step.hpp"

namespace trainplan::fit {

/// A layout's sizes, and the estimates that decide whether it fits and how fast it is.
struct Figures {
  /// With `ep` and `etp` as the experts are really laid out.
  memory::Degrees split;
  std::int64_t stated_ep = 1;
  std::int64_t micro_batch = 1;
  Schedule schedule;
  std::size_t fullest_stage = 0;
  StageMemory memory;
  /// The most for any one device.
  std::int64_t pinned_host_bytes = 0;
  DeviceBudget budget;
  timing::Step step;

  /// By how much the peak with its margin is above the limit. It fits unless this is positive.
  std::int64_t excess_bytes() const { return budget.margin_bytes(memory) - budget.headroom_bytes(memory); }
};

/// The assessment must have an estimate. Throws Undecided if a value that it needs is unknown.
Figures figures_of(Reader& c, const memory::Assessment& assessment, const Device& device);

}  // namespace trainplan::fit
