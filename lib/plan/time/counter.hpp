#pragma once

#include "job/model/model.hpp"
#include "plan/memory/workload.hpp"
#include "plan/time/execution.hpp"
#include "plan/time/quantities.hpp"

namespace trainplan::timing {

/// One microbatch in one layer, in the parts that the memory features tell apart.
struct LayerParts {
  /// The norms and the residual sums.
  Part frame;
  /// Before and after attention's core.
  Part projections;
  Part core;
  /// The dense MLP and the shared experts.
  Part mlp;
  Part router;
  /// The routed experts, with the tokens' way there and back.
  Part experts;
};

/// Counts what the parts of a model ask of one device under one layout. It knows no chip.
class Counter {
public:
  Counter(const Execution& execution, const memory::Workload& work) : m_execution(execution), m_work(work) {}

  LayerParts layer(const model::Layer& layer) const;
  Part embedding() const;
  /// The output layer and the loss.
  Part head() const;

private:
  // counter.cpp
  void add_linear(Part& part, Product shape, bool fuses_gradients) const;
  void add_linear(Part& part, double rows, double inputs, double outputs) const;
  void add_tensor_transfers(Part& part, double first_outputs, double second_inputs) const;
  void add_linear_pair(Part& part, double first_outputs, double second_inputs) const;
  void add_norm(Part& part, double bytes) const;
  void add_frame(Part& part) const;
  void add_activation(Part& part, double bytes, double calls) const;
  void add_mlp(Part& part, double width) const;

  // attention_count.cpp
  void add_attention(LayerParts& parts, const model::Layer& layer) const;
  void add_rotation(Part& part, double bytes) const;
  void add_softmax_projections(Part& part, bool is_gated) const;
  void add_latent_projections(Part& part) const;
  void add_compressed_attention(LayerParts& parts, const model::Layer& layer) const;
  void add_flash_attention(Part& part, double scores, double widths) const;
  void add_plain_attention(Part& part, double widths) const;
  void add_softmax_core(Part& part, bool is_latent) const;
  void add_context_transfers(Part& part, double widths, double key_heads) const;
  void add_indexer(Part& part, double keys, double heads) const;
  void add_mixer(LayerParts& parts, const model::Layer& layer) const;

  // expert_count.cpp
  void add_router(Part& part) const;
  void add_dispatch(Part& part) const;
  void add_experts(Part& part) const;

  const Execution& m_execution;
  const memory::Workload& m_work;
};

}  // namespace trainplan::timing
