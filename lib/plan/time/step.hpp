#pragma once

#include <optional>

#include "plan/device/device.hpp"
#include "plan/memory/estimate.hpp"
#include "plan/time/seconds.hpp"
#include "plan/timeline.hpp"

namespace trainplan::timing {

/// How long a job takes on a device, as users are told.
struct Step {
  enum class Basis : std::uint8_t {
    nominal,     ///< No run on such a chip, or with such numbers, was compared.
    calibrated,  ///< On published runs of the chip's family.
    anchored,    ///< To a run of this job.
  };

  Seconds seconds;
  /// Four measured steps in five lie between these.
  double low_seconds = 0;
  double high_seconds = 0;
  double tokens_per_second = 0;
  double mfu = 0;
  /// The training steps alone. Absent if the job does not say how long it is.
  std::optional<double> total_seconds;
  Basis basis = Basis::nominal;
  /// In seconds.
  ChunkTimes chunks;
};

std::string_view name_of(Step::Basis basis);

/// Throws Undecided if a value that it needs is unknown, or if the schedule cannot run.
Step step_of(Reader& c, const Device& device, const model::Model& model, const memory::Estimate& estimate);

}  // namespace trainplan::timing
