#pragma once

#include "plan/fit/pipelines.hpp"
#include "plan/fit/side_effects.hpp"

namespace trainplan::fit {

/// One way to split a pipeline stage's work among its devices, with the size of a microbatch.
struct StageLayout {
  /// All but `pp` and `dp`.
  memory::Degrees split;
  std::int64_t micro_batch = 1;
  /// Its place among all stage layouts.
  std::size_t index = 0;
  Edits edits;
};

struct Layout {
  const Pipeline* pipeline;
  const StageLayout* stage_layout;
  std::int64_t replicas;
  std::int64_t microbatches;

  /// With groups of the default size, which have the fewest microbatches in flight.
  Schedule schedule() const;
  /// The workload with this layout's sizes.
  memory::Workload applied_to(memory::Workload work) const;
};

/// Every layout whose sizes divide the model, the batch and the cluster. Whether it is valid is the checker's to say.
class Layouts {
public:
  /// Throws Error if there are too many to rank.
  Layouts(const BaseJob& base, const JobFlags& job_flags, SideEffectFilter& filter);
  Layouts(const Layouts&) = delete;
  Layouts& operator=(const Layouts&) = delete;

  const std::vector<Layout>& all() const { return m_layouts; }
  std::size_t stage_layout_count() const { return m_stage_layouts.size(); }

private:
  std::vector<Pipeline> m_pipelines;
  std::vector<StageLayout> m_stage_layouts;
  std::vector<Layout> m_layouts;
};

}  // namespace trainplan::fit
