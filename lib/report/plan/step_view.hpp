#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plan/plan.hpp"

namespace trainplan {

/// One term of a step, as the text and the HTML forms draw it.
struct StepPart {
  std::string_view name;
  /// What it is a kind of, which gives its colour: work, again, waiting, transfer or memory.
  std::string_view kind;
  double seconds = 0;
  double share = 0;
};

/// The terms that are large enough to see, in their order.
std::vector<StepPart> parts_of(const timing::Step& step);
/// A sentence on how far the estimate can be trusted. The plan must have a step.
std::string basis_of(const Plan& plan);
/// The chunks' own times, or none if there is no estimate.
const ChunkTimes& chunk_times(const Plan& plan);

}  // namespace trainplan
