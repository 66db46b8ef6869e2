#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/diagnostic.hpp"
#include "flags/flag.hpp"
#include "flags/value.hpp"

/// What a model is, in terms that neither flags nor a config.json own, so that the two can be compared.
namespace trainplan::shape {

/// Lists hold the numbers of real layers, rising from 0. A size of 0 means that the model lacks the part.
enum class Field : std::uint8_t {
  layers,
  hidden_size,
  mlp_width,
  vocabulary,
  own_output_layer,
  prediction_layers,
  gated_mlp,
  activation,
  layer_norm,
  norm_epsilon,
  norm_offset,
  output_norms,
  mlp_bias,
  scaled_embedding,
  logit_cap,

  heads,
  latent_attention,
  query_groups,
  head_size,
  qkv_bias,
  projection_bias,
  qk_norm,
  query_rank,
  key_value_rank,
  plain_head_size,
  rotary_head_size,
  value_head_size,
  query_input_norm,
  linear_layers,
  linear_key_heads,
  linear_key_size,
  linear_value_heads,
  linear_value_size,
  linear_kernel,
  attention_gate,
  window,
  window_layers,
  query_scale,
  attention_cap,

  positions,
  rope_base,
  rope_share,
  rope_interleaved,
  rope_scaling,
  scaling_factor,
  original_length,
  low_frequency_factor,
  high_frequency_factor,
  beta_fast,
  beta_slow,
  mscale,
  mscale_all_dim,

  experts,
  top_k,
  expert_width,
  shared_width,
  shared_gate,
  dense_layers,
  router_score,
  router_bias,
  router_normalizes,
  router_scale,
  router_groups,
  chosen_groups,

  // These two are known only of a config.json, and no job has to agree with them.
  longest_sequence,
  attention_dropout,
};

inline constexpr std::size_t k_field_count = static_cast<std::size_t>(Field::attention_dropout) + 1;

struct Fact {
  /// None if the source does not tell, or the field makes no sense for this model.
  Value value;
  /// From a config.json: the value, or the model's type with a text that says how the value follows from that.
  Label place;
  /// From a job: the flags that it was read from, which know their own places.
  std::vector<Flag> flags;
};

class Shape {
public:
  Fact& operator[](Field field) { return m_facts.at(static_cast<std::size_t>(field)); }
  const Fact& operator[](Field field) const { return m_facts.at(static_cast<std::size_t>(field)); }

  const Value& value(Field field) const { return (*this)[field].value; }
  bool knows(Field field) const { return !value(field).is_none() && !value(field).is_unknown(); }
  /// Whether the field is known and is not false, 0 or empty.
  bool has(Field field) const { return knows(field) && value(field).is_truthy(); }

private:
  std::array<Fact, k_field_count> m_facts;
};

}  // namespace trainplan::shape
