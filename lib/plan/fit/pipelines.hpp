#pragma once

#include "job/schedule.hpp"
#include "plan/fit/base_job.hpp"

namespace trainplan::fit {

/// One way to deal the layers out to stages and chunks.
struct Pipeline {
  Schedule::Kind kind = Schedule::Kind::one_f_one_b;
  std::int64_t chunks = 1;
  /// The largest chunk's layers, with its noop layers.
  std::int64_t chunk_slots = 1;
  /// The real layers of each stage.
  std::vector<std::int64_t> layers;
  Edits edits;

  std::int64_t stages() const { return std::ssize(layers); }
};

/// The job's own, the even ones, and those that noop layers, shorter end stages, a layout or a hybrid pattern make
/// possible.
std::vector<Pipeline> pipelines_for(const BaseJob& base, const JobFlags& job_flags);

}  // namespace trainplan::fit
