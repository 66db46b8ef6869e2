#pragma once

#include <optional>
#include <vector>

#include "job/model/model.hpp"
#include "plan/memory/workload.hpp"

namespace trainplan::memory {

/// The weights, gradients and optimizer state of one device, in bytes.
struct TrainingState {
  double weights = 0;
  double gradients = 0;
  /// The fp32 copies of 16-bit gradients, which exist from the optimizer's step to the start of the next step.
  double widened_gradients = 0;
  double master_weights = 0;
  /// Those on the device. The optimizer makes them in its first step.
  double moments = 0;
  double on_host = 0;
  double step_scratch = 0;
  /// Sharded weights and their gradients, made whole for the layers at work.
  double gathered = 0;
  /// The parameters that this device updates, and the bytes that their update moves to the host and back or unpacks.
  double updated_parameters = 0;
  double swapped = 0;
  double compressed = 0;
};

/// Reads the optimizer's options once, and applies them to each stage's parameters.
class StateSizes {
public:
  /// Throws Undecided if a value that it needs is unknown.
  StateSizes(Reader& c, const Workload& work);

  TrainingState of(const model::Stage& stage, std::size_t pp_rank) const;

private:
  /// Parameters that have one optimizer and one set of data-parallel ranks.
  struct Group {
    double trained = 0;
    double frozen = 0;
    double largest = 0;
    double replicas = 1;
    /// Matrices that Muon or the like takes.
    bool is_matrices = false;
  };

  void read_optimizer(Reader& c);
  void read_matrix_optimizer(Reader& c);
  void read_sharding(Reader& c);
  void read_megatron_fsdp(Reader& c);
  double shard_of(const Group& group) const;
  void add(TrainingState& state, const Group& group) const;
  double gathered_bytes(const model::Stage& stage) const;

  const Workload& m_work;
  // Bytes for each parameter.
  double m_gradient;
  double m_widened_gradient = 0;
  double m_master = 0;
  double m_moments = 2 * k_fp32;
  /// With an optimizer that takes only the layers' matrices, what it keeps for them. The rest get `m_moments`.
  std::optional<double> m_matrix_moments;
  bool m_orthogonalizes = false;
  /// Each rank updates some whole tensors. With a layout they lie in padded buffers, and what is no matrix is sliced.
  bool m_is_layer_wise = false;
  bool m_has_layer_wise_layout = false;
  bool m_shards_optimizer = false;
  bool m_shards_gradients = false;
  bool m_shards_weights = false;
  double m_optimizer_copies = 1;
  /// The same for sharded weights and gradients.
  double m_weight_copies = 1;
  bool m_keeps_gathered_weights = false;
  bool m_has_double_buffers = false;
  /// The pieces in which a swapped optimizer visits the device. 0 if it lives there.
  double m_swap_pieces = 0;
  double m_offloaded_share = 0;
  bool m_compresses = false;
  bool m_widens_moments = false;
  bool m_rearranges_parameters = false;
  /// What FP8 adds for each weight of a layer's matrices.
  double m_fp8_copies = 0;
  /// One amount of moments to keep on the host for all stages, or one for each.
  std::vector<double> m_virtual_gib;
};

}  // namespace trainplan::memory
