#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "job/placement.hpp"

namespace trainplan {

struct StageParameters {
  /// Held by one device of each pipeline stage. Empty if the model is not understood.
  std::vector<std::int64_t> counts;
  /// Why there are no counts, or what they assume.
  std::string remark;
};

/// Throws Undecided if a value that it needs is unknown.
StageParameters count_parameters(Reader& c, const Placement& placement);

}  // namespace trainplan
