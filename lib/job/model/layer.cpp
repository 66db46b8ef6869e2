#include "job/model/layer.hpp"

#include <algorithm>
#include <vector>

#include "flags/handles.hpp"
#include "job/traits.hpp"

namespace trainplan::model {
namespace {

using architecture::Spec;

Int first_matrix_factor(Reader& c) {
  return architecture::has_gated_mlp(c) ? 2 : 1;
}

bool follows_transformer_impl(Reader& c, Spec spec) {
  return spec == Spec::stock ||
         (traits(c).family_specs_use_engine &&
          (spec == Spec::qwen3 || spec == Spec::deepseek || spec == Spec::deepseek4 || spec == Spec::longcat));
}

bool has_engine_feed_forward(Reader& c, Spec spec) {
  return architecture::uses_transformer_engine(c) &&
         (follows_transformer_impl(c, spec) || architecture::rebuilds_feed_forward(c));
}

/// Whether the spec leaves its norms to Transformer Engine's linear layers, which have one built in.
bool fuses_norms(Reader& c, Spec spec) {
  return architecture::uses_transformer_engine(c) && (spec == Spec::stock || spec == Spec::qwen3) &&
         follows_transformer_impl(c, spec);
}

/// TP-2D overwrites those linear layers, and their norms are lost with them.
void add_fused_norm(Reader& c, Tally& tally) {
  if (!tally.is_tp_2d()) {
    tally.norm(c[flag::hidden_size]);
  }
}

bool stacks_experts(Reader& c, Spec spec) {
  if (!c.has_flag(flag::moe_use_legacy_grouped_gemm)) {
    // The class that stacked them went with that flag.
    return false;
  }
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
  tally.matrix((c[flag::num_experts] + c.value_or(flag::num_zero_experts, 0)) * hidden);
  if (has_bias && traits(c).router_has_bias) {
    tally.tensor(c[flag::num_experts]);
  }
  const Int features = c.value_or(flag::moe_latent_size, hidden);
  if (c.on(flag::moe_latent_size)) {
    tally.linear({"fc1_latent_proj", hidden, features, has_bias});
    tally.linear({"fc2_latent_proj", features, hidden, has_bias});
  }
  tally.expert_linear({"linear_fc1", features, first_matrix_factor(c) * width, has_bias}, count, is_stacked);
  tally.expert_linear({"linear_fc2", width, features, has_bias}, count, is_stacked);
}

void add_shared_experts(Reader& c, Tally& tally) {
  if (!c.has(flag::moe_shared_expert_intermediate_size)) {
    return;
  }
  const Int hidden = c[flag::hidden_size];
  const Int width = c[flag::moe_shared_expert_intermediate_size];
  tally.column("linear_fc1", hidden, first_matrix_factor(c) * width);
  tally.row("linear_fc2", width, hidden);
  if (architecture::has_shared_expert_gate(c)) {
    tally.matrix(hidden);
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
    add_shared_experts(c, tally);
    tally.constant(shape.routes_by_hash ? c.value_or(flag::padded_vocabulary, 0) * c[flag::moe_router_topk] : 0);
    return;
  }
  if (has_engine_feed_forward(c, spec)) {
    add_fused_norm(c, tally);
  }
  add_dense_mlp(c, tally);
}

/// Makes this many weights for each token from all its residual streams, with a bias for each and a few scales.
void add_stream_weights(Reader& c, Tally& tally, Int outputs, Int scales) {
  tally.linear({"hc_fn", c[flag::hc_mult] * c[flag::hidden_size], outputs});
  tally.tensor(outputs + scales);
}

/// Every `period` layers, counted from 1 and after the first `skipped`, one has an indexer.
bool comes_in_turn(Int number, Int skipped, Int period) {
  return std::max<Int>(number + 1 - skipped, 0) % period == 0;
}

void choose_stock_attention(Reader& c, LayerShape& shape, Int number) {
  if (c.is(flag::experimental_attention_variant, "gated_delta_net") && architecture::is_linear_layer(c, number)) {
    shape.attention = Attention::gated_delta;
  } else if (architecture::has_latent_attention(c)) {
    shape.attention = Attention::latent;
    shape.is_sparse = c.is(flag::experimental_attention_variant, "dsa");
    shape.has_indexer = shape.is_sparse && has_own_indexer(c, number);
  } else if (c.on(flag::attention_output_gate)) {
    shape.attention = Attention::gated_softmax;
  }
}

void choose_compressed_attention(Reader& c, LayerShape& shape, Int number) {
  const std::vector<Int> ratios = c.integers(flag::compress_ratios);
  // The list need not reach noop layers at the end.
  const Int ratio = number >= 0 && number < ratios.size() ? ratios[static_cast<std::size_t>(number.value())] : 0;
  shape.attention = Attention::compressed;
  shape.pooled = ratio > 1 ? ratio.value() : 0;
  shape.has_indexer = shape.pooled == k_overlapping_pool && c.on(flag::enable_dsa_indexer);
}

}  // namespace

void add_dense_mlp(Reader& c, Tally& tally) {
  const Int hidden = c[flag::hidden_size];
  const Int width = c[flag::ffn_hidden_size];
  tally.column_2d("linear_fc1", hidden, first_matrix_factor(c) * width, c.on(flag::add_bias_linear));
  tally.row_2d("linear_fc2", width, hidden, c.on(flag::add_bias_linear));
}

void add_stream_merger(Reader& c, Tally& tally) {
  if (c.on(flag::enable_mhc)) {
    add_stream_weights(c, tally, c[flag::hc_mult], 1);
  }
}

bool has_own_indexer(Reader& c, Int number) {
  return comes_in_turn(number, std::max<Int>(1, c.value_or(flag::dsa_indexer_skip_topk_offset, 0)),
                       c.value_or(flag::dsa_indexer_topk_freq, 1));
}

LayerShape shape_of_layer(Reader& c, Spec spec, LayerNumber number) {
  // Megatron's own numbering knows nothing of a list of stage sizes, which is all that the indexers' knows of.
  const bool is_listed = builds_from_layer_list(c);
  const Int megatron_number = is_listed ? number.built : number.real;
  LayerShape shape;
  if (spec == Spec::stock) {
    choose_stock_attention(c, shape, number.built);
  } else if (spec == Spec::deepseek4) {
    choose_compressed_attention(c, shape, megatron_number);
  } else if (spec == Spec::qwen3_next) {
    const bool is_linear = c.on(flag::full_attention_interval) &&
                           (number.built + 1) % c[flag::full_attention_interval] != 0;
    shape.attention = is_linear ? Attention::gated_delta : Attention::gated_softmax;
  } else if (architecture::has_latent_attention(c)) {
    shape.attention = Attention::latent;
    shape.has_indexer = c.on(flag::enable_dsa_indexer) && spec != Spec::minicpm &&
                        comes_in_turn(is_listed ? number.real : number.built, c[flag::index_skip_topk_offset],
                                      c[flag::index_topk_freq]);
  }
  const bool is_moe = architecture::is_moe_layer(c, number.built);
  shape.feed_forward = is_moe ? FeedForward::moe : FeedForward::dense;
  shape.routes_by_hash = is_moe && megatron_number < c.value_or(flag::n_hash_layers, 0);
  shape.borrows_keys = spec == Spec::hunyuan && (number.built + 1) % c[flag::cla_share_factor] == 0;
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
  if (spec == Spec::deepseek4 && c.on(flag::enable_mhc)) {
    // Each half weighs the streams on their way in and on their way out, and mixes each with every other.
    const Int outputs = (2 + c[flag::hc_mult]) * c[flag::hc_mult];
    add_stream_weights(c, tally, outputs, 3);
    add_stream_weights(c, tally, outputs, 3);
  }
  if (spec == Spec::longcat) {
    add_attention_with_norm(c, tally, spec, shape);
    tally.norm(c[flag::hidden_size]);
    add_dense_mlp(c, tally);
    add_dense_mlp(c, tally);
  }
  return {shape.attention, shape.feed_forward, spec == Spec::longcat, shape.has_indexer, shape.pooled, tally.weights()};
}

}  // namespace trainplan::model
