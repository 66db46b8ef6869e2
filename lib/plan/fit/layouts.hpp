#pragma once

#include "plan/fit/pipelines.hpp"

namespace trainplan::fit {

/// One way to split the work of a layer, with the size of a microbatch.
struct Slicing {
  /// All but `pp` and `dp`.
  memory::Degrees split;
  std::int64_t micro_batch = 1;
  /// Its place among all slicings.
  std::size_t index = 0;
  Edits edits;
};

struct Layout {
  const Pipeline* pipeline;
  const Slicing* slicing;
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
  Layouts(const Subject& subject, const Editor& editor);
  Layouts(const Layouts&) = delete;
  Layouts& operator=(const Layouts&) = delete;

  const std::vector<Layout>& all() const { return m_layouts; }
  std::size_t slicing_count() const { return m_slicings.size(); }

private:
  std::vector<Pipeline> m_pipelines;
  std::vector<Slicing> m_slicings;
  std::vector<Layout> m_layouts;
};

}  // namespace trainplan::fit
