#pragma once

#include "job/model/model.hpp"
#include "plan/device/chips.hpp"
#include "plan/memory/workload.hpp"

namespace trainplan::memory {

/// What stays on a device between steps beside the weights and the optimizer: masks, buffers and workspaces.
class LastingBuffers {
public:
  /// Throws Undecided if a value that it needs is unknown.
  LastingBuffers(Reader& c, const Workload& work, const Chip& chip);

  double bytes_in(const model::Stage& stage) const;

private:
  void read_masks(Reader& c);
  void read_workspaces(Reader& c, const Chip& chip);
  double placeholder_bytes(const model::Stage& stage) const;

  const Workload& m_work;
  /// On every stage, for each layer with attention, and on a stage with experts.
  double m_shared = 0;
  double m_per_layer = 0;
  double m_for_experts = 0;
  bool m_keeps_layer_placeholders = false;
};

}  // namespace trainplan::memory
