// The weights of each kind of attention.

#include "flags/handles.hpp"
#include "job/model/layer.hpp"
#include "job/model/mamba.hpp"
#include "job/traits.hpp"

namespace trainplan::model {
namespace {

using architecture::Spec;

bool has_qkv_bias(Reader& c) {
  return c.on(flag::add_bias_linear) || c.on(flag::add_qkv_bias);
}

bool is_hybrid(Spec spec) {
  return spec == Spec::other;
}

bool has_head_norm_weights(Reader& c, Spec spec) {
  if (is_hybrid(spec)) {
    return traits(c).hybrid_has_head_norms && c.on(flag::qk_layernorm) && !c.on(flag::qk_l2_norm);
  }
  // That norm has no weights. The local layer of a dense model is not told of it.
  const bool has_l2_norms = c.on(flag::qk_l2_norm) &&
                            (architecture::uses_transformer_engine(c) || c.on(flag::num_experts));
  return architecture::has_head_norms(c) && !has_l2_norms;
}

void add_head_norms(Reader& c, Tally& tally, Spec spec) {
  if (has_head_norm_weights(c, spec)) {
    tally.norm(c[flag::kv_channels]);
    tally.norm(c[flag::kv_channels]);
  }
}

/// One more logit in each head's softmax.
void add_sinks(Reader& c, Tally& tally) {
  tally.tensor(share(c[flag::num_attention_heads], c[flag::tensor_model_parallel_size]));
}

void add_softmax_attention(Reader& c, Tally& tally, Spec spec, const LayerShape& shape) {
  const Int hidden = c[flag::hidden_size];
  const Int queries = c[flag::kv_channels] * c[flag::num_attention_heads];
  const Int keys = shape.borrows_keys ? 0 : c[flag::kv_channels] * architecture::query_groups(c);
  const Int gates = shape.attention == Attention::gated_softmax ? queries : 0;
  const bool has_bias = c.on(flag::add_bias_linear);
  // TP-2D's projection does not look at --add-qkv-bias.
  tally.column_2d("linear_qkv", hidden, queries + gates + 2 * keys, tally.is_tp_2d() ? has_bias : has_qkv_bias(c));
  tally.row_2d("linear_proj", queries, hidden, has_bias || (spec == Spec::phi35_moe && c.on(flag::add_dense_bias)));
  add_head_norms(c, tally, spec);
  if (c.is(flag::softmax_type, "learnable")) {
    add_sinks(c, tally);
  }
}

void add_down_projection(Tally& tally, const Linear& layer, bool is_split) {
  if (is_split) {
    tally.column(layer.name, layer.inputs, layer.outputs, layer.has_bias);
  } else {
    tally.linear(layer);
  }
}

/// An indexer is whole on every rank.
void add_indexer_queries(Reader& c, Tally& tally, Int heads, Int head_size) {
  tally.linear({"wq_b", c.value_or(flag::q_lora_rank, c[flag::hidden_size]), heads * head_size});
  tally.linear({"weights_proj", c[flag::hidden_size], heads});
}

void add_indexer_keys(Reader& c, Tally& tally, Int head_size) {
  tally.linear({"wk", c[flag::hidden_size], head_size});
  // A LayerNorm, whatever --normalization says.
  tally.tensor(2 * head_size);
}

void add_megatron_latent_attention(Reader& c, Tally& tally, Spec spec, const LayerShape& shape) {
  const Int hidden = c[flag::hidden_size];
  const Int heads = c[flag::num_attention_heads];
  const Int queries = heads * (c[flag::qk_head_dim] + c[flag::qk_pos_emb_head_dim]);
  const bool has_norms = c.on(flag::qk_layernorm) && (!is_hybrid(spec) || traits(c).hybrid_has_latent_norms);
  const bool uses_engine = is_hybrid(spec) || architecture::uses_transformer_engine(c);
  const bool splits_down = !traits(c).keeps_down_projections_whole || !uses_engine ||
                           (c.on(flag::mla_down_proj_fusion) && !shape.is_sparse);
  if (c.has(flag::q_lora_rank)) {
    add_down_projection(tally, {"linear_q_down_proj", hidden, c[flag::q_lora_rank]}, splits_down);
    tally.column("linear_q_up_proj", c[flag::q_lora_rank], queries);
    tally.norm(has_norms ? c[flag::q_lora_rank] : 0);
  } else {
    tally.column("linear_q_proj", hidden, queries);
    tally.norm(has_norms && traits(c).norms_uncompressed_queries ? hidden : 0);
  }
  add_down_projection(tally, {"linear_kv_down_proj", hidden, c[flag::kv_lora_rank] + c[flag::qk_pos_emb_head_dim]},
                      splits_down);
  tally.column("linear_kv_up_proj", c[flag::kv_lora_rank], heads * (c[flag::qk_head_dim] + c[flag::v_head_dim]));
  tally.norm(has_norms ? c[flag::kv_lora_rank] : 0);
  tally.row("linear_proj", heads * c[flag::v_head_dim], hidden, c.on(flag::add_bias_linear));
  if (shape.has_indexer) {
    add_indexer_queries(c, tally, c[flag::dsa_indexer_n_heads], c[flag::dsa_indexer_head_dim]);
    add_indexer_keys(c, tally, c[flag::dsa_indexer_head_dim]);
  }
  if (!shape.is_sparse && c.is(flag::softmax_type, "learnable")) {
    add_sinks(c, tally);
  }
}

/// MindSpeed-LLM has one down projection, whole on every rank.
void add_llm_latent_attention(Reader& c, Tally& tally, Spec spec, const LayerShape& shape) {
  const Int hidden = c[flag::hidden_size];
  const Int heads = c[flag::num_attention_heads];
  const Int plain = heads * c[flag::qk_head_dim];
  const Int rotary = heads * c[flag::qk_pos_emb_head_dim];
  const Int values = heads * c[flag::v_head_dim];
  const Int kv_rank = c[flag::kv_lora_rank];
  const bool has_bias = has_qkv_bias(c);
  const bool is_split = c.on(flag::mla_mm_split);
  const Int q_rank = c.value_or(flag::q_lora_rank, plain + rotary);
  add_down_projection(tally, {"linear_qkv", hidden, q_rank + kv_rank + c[flag::qk_pos_emb_head_dim], has_bias},
                      spec == Spec::minicpm && traits(c).splits_minicpm_down_projection);
  if (c.has(flag::q_lora_rank)) {
    tally.norm(c.on(flag::qk_layernorm) ? q_rank : 0);
    if (is_split) {
      tally.column("linear_qk_nope", q_rank, plain, has_bias);
      tally.column("linear_qk_rope", q_rank, rotary, has_bias);
    } else {
      tally.column("linear_q_up_proj", q_rank, plain + rotary, has_bias);
    }
  }
  tally.norm(c.on(flag::qk_layernorm) || spec == Spec::plm ? kv_rank : 0);
  if (is_split) {
    tally.column("linear_kv_nope", kv_rank, plain, has_bias);
    tally.column("linear_v", kv_rank, values, has_bias);
  } else {
    tally.column("linear_kv_up_proj", kv_rank, plain + values, has_bias);
  }
  tally.row("linear_proj", values, hidden, c.on(flag::add_bias_linear));
  if (shape.has_indexer) {
    add_indexer_queries(c, tally, c[flag::index_n_heads], c[flag::index_head_dim]);
    add_indexer_keys(c, tally, c[flag::index_head_dim]);
  }
}

/// Projections for the keys and for their weights in a pool, a bias for each place in it, and an RMSNorm.
void add_pooling(Reader& c, Tally& tally, Int pooled, Int head_size) {
  const Int features = (pooled == k_overlapping_pool ? 2 : 1) * head_size;
  tally.linear({"wkv", c[flag::hidden_size], features});
  tally.linear({"wgate", c[flag::hidden_size], features});
  tally.matrix(pooled * features);
  tally.tensor(head_size);
}

void add_compressed_attention(Reader& c, Tally& tally, const LayerShape& shape) {
  const Int hidden = c[flag::hidden_size];
  const Int head_size = c[flag::qk_head_dim];
  const Int queries = c[flag::num_attention_heads] * head_size;
  const Int outputs = c[flag::o_groups] * c[flag::o_lora_rank];
  const bool has_bias = has_qkv_bias(c);
  tally.linear({"linear_q", hidden, c[flag::q_lora_rank], has_bias});
  tally.linear({"linear_kv", hidden, head_size, has_bias});
  if (c.on(flag::qk_layernorm)) {
    tally.norm(c[flag::q_lora_rank]);
    tally.norm(head_size);
  }
  tally.column("linear_q_up_proj", c[flag::q_lora_rank], queries, has_bias);
  // Each group of heads has a narrow projection of its own.
  tally.column("linear_o_down_proj", queries / c[flag::o_groups], outputs, has_bias);
  tally.row("linear_o_up_proj", outputs, hidden, c.on(flag::add_bias_linear));
  add_sinks(c, tally);
  if (shape.pooled > 0) {
    add_pooling(c, tally, shape.pooled, head_size);
  }
  if (!shape.has_indexer) {
    return;
  }
  add_indexer_queries(c, tally, c[flag::index_n_heads], c[flag::index_head_dim]);
  if (c.on(flag::kv_compress)) {
    add_pooling(c, tally, shape.pooled, c[flag::index_head_dim]);
  } else {
    add_indexer_keys(c, tally, c[flag::index_head_dim]);
  }
}

void add_llm_gated_attention(Reader& c, Tally& tally, Spec spec) {
  const Int hidden = c[flag::hidden_size];
  const Int queries = c[flag::kv_channels] * c[flag::num_attention_heads];
  const Int keys = c[flag::kv_channels] * architecture::query_groups(c);
  if (!c.on(flag::no_enable_linear_qkv)) {
    // The base class builds this, although it is never called.
    tally.column("linear_qkv", hidden, queries + 2 * keys, has_qkv_bias(c));
  }
  tally.column("q_proj", hidden, 2 * queries, has_qkv_bias(c));
  tally.column("k_proj", hidden, keys, has_qkv_bias(c));
  tally.column("v_proj", hidden, keys, has_qkv_bias(c));
  tally.row("linear_proj", queries, hidden, c.on(flag::add_bias_linear));
  add_head_norms(c, tally, spec);
}

void add_gated_delta_attention(Reader& c, Tally& tally, Spec spec) {
  const Int hidden = c[flag::hidden_size];
  const Int value_heads = c[flag::linear_num_value_heads];
  const Int keys = c[flag::linear_key_head_dim] * c[flag::linear_num_key_heads];
  const Int values = c[flag::linear_value_head_dim] * value_heads;
  tally.column("in_proj_qkvz", hidden, 2 * (keys + values));
  tally.column("in_proj_ba", hidden, 2 * value_heads);
  tally.row("out_proj", values, hidden);
  // The convolution, each head's step bias and decay, and the gated norm. Only Megatron splits the first three.
  if (spec == Spec::qwen3_next) {
    tally.tensor((2 * keys + values) * c[flag::mamba_d_conv]);
    tally.tensor(2 * value_heads + c[flag::linear_value_head_dim]);
  } else {
    const Int ranks = c[flag::tensor_model_parallel_size];
    tally.tensor(share(2 * keys + values, ranks) * c[flag::linear_conv_kernel_dim]);
    tally.tensor(2 * share(value_heads, ranks));
    tally.norm(c[flag::linear_value_head_dim]);
  }
}

void add_state_space_mixer(Reader& c, Tally& tally) {
  // Only MindSpeed-LLM has a flag for it.
  const Int kernel = traits(c).has_own_mamba_mixer ? c[flag::mamba_d_conv] : 4;
  const Int hidden = c[flag::hidden_size];
  const Int ranks = c[flag::tensor_model_parallel_size];
  const Int inner = mixer_width(c);
  const Int heads = share(inner, c[flag::mamba_head_dim]);
  const Int convolved = inner + 2 * c[flag::mamba_num_groups] * c[flag::mamba_state_dim];
  tally.column("in_proj", hidden, inner + convolved + heads);
  tally.row("out_proj", inner, hidden);
  // The convolution with its bias; each head's step bias, decay and skip; and the gated norm.
  tally.tensor(share(convolved, ranks) * (kernel + 1));
  tally.tensor(3 * share(heads, ranks) + share(inner, ranks));
}

}  // namespace

void add_attention(Reader& c, Tally& tally, Spec spec, const LayerShape& shape) {
  switch (shape.attention) {
    case Attention::none:
      break;
    case Attention::softmax:
      add_softmax_attention(c, tally, spec, shape);
      break;
    case Attention::latent:
      if (traits(c).has_own_latent_attention) {
        add_llm_latent_attention(c, tally, spec, shape);
      } else {
        add_megatron_latent_attention(c, tally, spec, shape);
      }
      break;
    case Attention::compressed:
      add_compressed_attention(c, tally, shape);
      break;
    case Attention::gated_softmax:
      if (spec == Spec::qwen3_next) {
        add_llm_gated_attention(c, tally, spec);
      } else {
        add_softmax_attention(c, tally, spec, shape);
      }
      break;
    case Attention::gated_delta:
      add_gated_delta_attention(c, tally, spec);
      break;
    case Attention::state_space:
      add_state_space_mixer(c, tally);
      break;
  }
}

}  // namespace trainplan::model
