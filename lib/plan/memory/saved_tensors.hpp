#pragma once

#include <array>
#include <initializer_list>

#include "job/model/model.hpp"
#include "plan/memory/workload.hpp"

namespace trainplan::memory {

/// What a layer saves for its backward pass, sorted by what the memory features do to it.
enum class Saved : std::uint8_t {
  attention_norm_inputs,
  mlp_norm_inputs,
  norm_intermediates,  ///< The fp32 copies of an unfused norm.
  attention_input,
  projections,  ///< Between the attention's input and its queries and keys: MLA's latents, and inputs of head norms.
  queries_keys_values,
  rotations,
  scores,  ///< The softmax's statistics, or without flash attention all of it.
  attention_output,
  indexer,
  scan,  ///< The blocks and states of an unfused Mamba scan.
  mlp_input,
  first_outputs,
  activation_outputs,
  router,
  expert_inputs,
  expert_first_outputs,
  expert_activation_outputs,
  expert_outputs,
  dropout_masks,
  streams,  ///< What hyper-connections keep.
  count,
};

class SavedSet {
public:
  constexpr SavedSet() = default;
  constexpr SavedSet(std::initializer_list<Saved> members) {
    for (const Saved member : members) {
      m_bits |= 1U << static_cast<unsigned>(member);
    }
  }

  constexpr bool has(Saved member) const { return (m_bits >> static_cast<unsigned>(member) & 1U) != 0; }
  constexpr SavedSet& operator|=(SavedSet other) {
    m_bits |= other.m_bits;
    return *this;
  }
  friend constexpr SavedSet operator|(SavedSet a, SavedSet b) { return a |= b; }
  friend constexpr SavedSet operator&(SavedSet a, SavedSet b) {
    a.m_bits &= b.m_bits;
    return a;
  }

private:
  std::uint32_t m_bits = 0;
};

/// The bytes of one layer and one microbatch, with no memory feature on.
struct LayerTensors {
  std::array<double, static_cast<std::size_t>(Saved::count)> saved{};
  /// The most that exists for a moment beside them.
  double forward_scratch = 0;
  double backward_scratch = 0;
  /// The tokens on their way to and from the experts.
  double exchanged = 0;

  double& operator[](Saved kind) { return saved.at(static_cast<std::size_t>(kind)); }
  double operator[](Saved kind) const { return saved.at(static_cast<std::size_t>(kind)); }
  double total() const;
};

LayerTensors tensors_of(const Workload& work, const model::Layer& layer);

struct HeadTensors {
  double saved = 0;
  double scratch = 0;
};

/// The final norm, the output layer and the loss.
HeadTensors head_tensors(const Workload& work);
/// What a multi-token prediction layer saves beside its transformer layer and its own loss.
double prediction_input_bytes(const Workload& work);
/// The embedding's gradient, before it is added to the gradient buffer.
double embedding_gradient_bytes(const Workload& work);

}  // namespace trainplan::memory
