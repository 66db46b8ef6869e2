#include "plan/model/layer.hpp"

#include <algorithm>

#include "flags/handles.hpp"
#include "job/traits.hpp"

namespace trainplan::model {
namespace {

using architecture::Spec;

Int first_matrix_factor(Reader& c) {
  return has_gated_mlp(c) ? 2 : 1;
}

/// MindSpeed-LLM then puts Megatron's default MLP or MoE layer in the place of the spec's own.
bool rebuilds_feed_forward(Reader& c) {
  return c.on(flag::num_experts) && c.on(flag::first_k_dense_replace) && c.on(flag::moe_layer_freq);
}

bool follows_transformer_impl(Spec spec) {
  return spec == Spec::stock || spec == Spec::qwen3 || spec == Spec::deepseek || spec == Spec::longcat;
}

bool has_engine_feed_forward(Reader& c, Spec spec) {
  return architecture::uses_transformer_engine(c) && (follows_transformer_impl(spec) || rebuilds_feed_forward(c));
}

/// Whether the spec leaves its norms to Transformer Engine's linear layers, which have one built in.
bool fuses_norms(Reader& c, Spec spec) {
  return architecture::uses_transformer_engine(c) && (spec == Spec::stock || spec == Spec::qwen3);
}

/// TP-2D overwrites those linear layers, and their norms are lost with them.
void add_fused_norm(Reader& c, Tally& tally) {
  if (!tally.is_tp_2d()) {
    tally.norm(c[flag::hidden_size]);
  }
}

bool stacks_experts(Reader& c, Spec spec) {
  if (!c.on(flag::moe_grouped_gemm)) {
    return is_enabled_by(c, flag::moe_alltoall_mc2);
  }
  const Flag stackers[] = {flag::moe_use_legacy_grouped_gemm, flag::lora_target_modules, flag::moe_alltoall_mc2,
                           flag::moe_alltoall_overlap_comm, flag::moe_allgather_overlap_comm};
  return !has_engine_feed_forward(c, spec) || architecture::spreads_experts_over_tp(c) ||
         std::ranges::any_of(stackers, [&c](Flag stacker) { return c.on(stacker); });
}

void add_experts(Reader& c, Tally& tally, Spec spec) {
  const Int hidden = c[flag::hidden_size];
  const bool has_bias = c.on(flag::add_bias_linear);
  const architecture::ExpertSplit split = architecture::expert_split(c);
  const Int count = share(c[flag::num_experts], split.holders);
  const Int width = share(c[architecture::expert_width_flag(c)], split.slices);
  const bool is_stacked = stacks_experts(c, spec);
  tally.tensor((c[flag::num_experts] + c.value_or(flag::num_zero_experts, 0)) * hidden);
  tally.expert_linear({"linear_fc1", hidden, first_matrix_factor(c) * width, has_bias}, count, is_stacked);
  tally.expert_linear({"linear_fc2", width, hidden, has_bias}, count, is_stacked);
}

void add_shared_experts(Reader& c, Tally& tally, Spec spec) {
  if (!c.has(flag::moe_shared_expert_intermediate_size)) {
    return;
  }
  const Int hidden = c[flag::hidden_size];
  const Int width = c[flag::moe_shared_expert_intermediate_size];
  tally.column("linear_fc1", hidden, first_matrix_factor(c) * width);
  tally.row("linear_fc2", width, hidden);
  if (c.on(flag::shared_expert_gate) && (spec == Spec::qwen2_moe || spec == Spec::qwen3_next) &&
      !rebuilds_feed_forward(c)) {
    tally.tensor(hidden);
  }
}

void add_attention_with_norm(Reader& c, Tally& tally, Spec spec, const LayerShape& shape) {
  if (fuses_norms(c, spec) && shape.attention != Attention::latent) {
    add_fused_norm(c, tally);
  } else {
    tally.norm(c[flag::hidden_size]);
  }
  add_attention(c, tally, spec, shape);
}

void add_feed_forward_with_norm(Reader& c, Tally& tally, Spec spec, const LayerShape& shape) {
  const bool is_moe = shape.feed_forward == FeedForward::moe;
  // MindSpeed-LLM swaps only the MLP of a dense first layer, which keeps the MoE layer's norm as well as its own.
  if (!fuses_norms(c, spec) || is_moe || (traits(c).makes_dense_layers_from_moe_layers && c.on(flag::num_experts))) {
    tally.norm(c[flag::hidden_size]);
  }
  if (is_moe) {
    add_experts(c, tally, spec);
    add_shared_experts(c, tally, spec);
    return;
  }
  if (has_engine_feed_forward(c, spec)) {
    add_fused_norm(c, tally);
  }
  add_dense_mlp(c, tally);
}

}  // namespace

bool has_gated_mlp(Reader& c) {
  return (c.on(flag::swiglu) || c.on(flag::geglu) || c.on(flag::gelu_tanh)) && !c.is(flag::fc_type, "up_down");
}

void add_dense_mlp(Reader& c, Tally& tally) {
  const Int hidden = c[flag::hidden_size];
  const Int width = c[flag::ffn_hidden_size];
  tally.column_2d("linear_fc1", hidden, first_matrix_factor(c) * width, c.on(flag::add_bias_linear));
  tally.row_2d("linear_fc2", width, hidden, c.on(flag::add_bias_linear));
}

LayerShape shape_of_layer(Reader& c, Spec spec, Int number) {
  LayerShape shape;
  if (spec == Spec::qwen3_next) {
    const bool is_linear = c.on(flag::full_attention_interval) && (number + 1) % c[flag::full_attention_interval] != 0;
    shape.attention = is_linear ? Attention::gated_delta : Attention::gated_softmax;
  } else if (architecture::has_latent_attention(c)) {
    shape.attention = Attention::latent;
  }
  shape.feed_forward = architecture::is_moe_layer(c, number) ? FeedForward::moe : FeedForward::dense;
  shape.borrows_keys = spec == Spec::hunyuan && (number + 1) % c[flag::cla_share_factor] == 0;
  return shape;
}

Layer build_layer(Reader& c, Spec spec, const LayerShape& shape) {
  Tally tally(c);
  if (shape.attention != Attention::none) {
    add_attention_with_norm(c, tally, spec, shape);
  }
  if (shape.feed_forward != FeedForward::none) {
    add_feed_forward_with_norm(c, tally, spec, shape);
  }
  if (spec == Spec::gemma2 || spec == Spec::grok) {
    // These norm the outputs of both halves too.
    tally.norm(c[flag::hidden_size]);
    tally.norm(c[flag::hidden_size]);
  }
  if (spec == Spec::longcat) {
    add_attention_with_norm(c, tally, spec, shape);
    tally.norm(c[flag::hidden_size]);
    add_dense_mlp(c, tally);
    add_dense_mlp(c, tally);
  }
  return {shape.attention, shape.feed_forward, spec == Spec::longcat, tally.weights()};
}

}  // namespace trainplan::model
