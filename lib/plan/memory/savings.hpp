#pragma once

#include <vector>

#include "plan/memory/saved_tensors.hpp"
#include "plan/stages.hpp"

namespace trainplan::memory {

/// What the memory features do to one layer.
struct Treatment {
  /// It keeps nothing but its input, and with `continues_group` not even that.
  bool recomputes_layer = false;
  bool continues_group = false;
  /// That input waits on the host.
  bool swaps_input = false;
  SavedSet dropped;
  SavedSet swapped;
  SavedSet compressed;
  /// `--compress-dense level1` keeps the mantissas on the host too.
  bool compresses_mlp_to_host = false;
};

/// One layer and one microbatch under its treatment, in bytes.
struct LayerUse {
  Treatment treatment;
  /// On the device and on the host, from the forward pass to the backward pass.
  double kept = 0;
  double on_host = 0;
  /// What the backward pass brings back to the device first.
  double restored = 0;
  /// Of that, what is copied from the host, and what is unpacked.
  double swapped = 0;
  double compressed = 0;
  double forward_scratch = 0;
  double backward_scratch = 0;
  /// What its forward pass holds for a while, when that runs in step with another layer's backward pass.
  double beside_backward = 0;
};

/// Reads the memory features once, and applies them to each chunk's layers.
class Savings {
public:
  /// Throws Undecided if a value that it needs is unknown.
  Savings(Reader& c, const Workload& work);

  /// One for each layer, and then one for each multi-token prediction layer.
  std::vector<LayerUse> uses_in(const Chunk& chunk, const model::Chunk& parts) const;

private:
  /// The layers whose priority is at least `first` and below `end`.
  struct Window {
    std::int64_t first = 0;
    std::int64_t end = 0;

    bool covers(std::int64_t priority) const { return priority >= first && priority < end; }
  };

  void read_offloading(Reader& c);
  Treatment treatment_of(const Chunk& chunk, std::int64_t index, const model::Layer& layer) const;
  SavedSet offloaded_from(const model::Layer& layer) const;
  Treatment common_treatment(const model::Layer& layer) const;
  LayerUse use_of(const LayerTensors& tensors, const Treatment& treatment) const;

  const Workload& m_work;
  Window m_activation_layers;
  Window m_norm_layers;
  Window m_zero_memory_layers;
  bool m_counts_per_stage;
  std::int64_t m_group_layers = 1;
  double m_checkpoint_bytes;
  Treatment m_dense_layers;
  Treatment m_expert_layers;
  SavedSet m_swapped_modules;
  double m_smallest_swapped_bytes;
  bool m_swaps_inputs;
  /// Megatron's offloading: what goes to the host from a layer of each kind, in the first share of a chunk's layers.
  SavedSet m_offloaded;
  bool m_offloads_attention_norm = false;
  bool m_offloads_mlp_norm = false;
  bool m_has_fused_norms = false;
  double m_offloaded_share = 1;
  /// The first layers of a chunk, which keep nothing on the device.
  std::int64_t m_offloaded_layers = 0;
};

}  // namespace trainplan::memory
