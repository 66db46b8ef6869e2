#pragma once

#include <cstdint>
#include <optional>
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

/// The model as if one device held it, with tied weights once.
struct WholeParameters {
  std::int64_t total = 0;
  /// Those that one token meets: all but the experts that it is not sent to.
  std::int64_t active = 0;
};

/// Both throw Undecided if a value that they need is unknown.
StageParameters count_parameters(Reader& c, const Placement& placement);
/// Empty if the model is not understood.
std::optional<WholeParameters> count_whole_model(const Resolution& job, const Placement& placement);

}  // namespace trainplan
