// The weights of each kind of attention.

#include "flags/handles.hpp"
#include "job/traits.hpp"
#include "plan/model/layer.hpp"

namespace trainplan::model {
namespace {

using architecture::Spec;

bool has_qkv_bias(Reader& c) {
  return c.on(flag::add_bias_linear) || c.on(flag::add_qkv_bias);
}

void add_head_norms(Reader& c, Tally& tally) {
  if (architecture::has_head_norms(c)) {
    tally.norm(c[flag::kv_channels]);
    tally.norm(c[flag::kv_channels]);
  }
}

void add_softmax_attention(Reader& c, Tally& tally, Spec spec, const LayerShape& shape) {
  const Int hidden = c[flag::hidden_size];
  const Int queries = c[flag::kv_channels] * c[flag::num_attention_heads];
  const Int keys = shape.borrows_keys ? 0 : c[flag::kv_channels] * architecture::query_groups(c);
  const bool has_bias = c.on(flag::add_bias_linear);
  // TP-2D's projection does not look at --add-qkv-bias.
  tally.column_2d("linear_qkv", hidden, queries + 2 * keys, tally.is_tp_2d() ? has_bias : has_qkv_bias(c));
  tally.row_2d("linear_proj", queries, hidden, has_bias || (spec == Spec::phi35_moe && c.on(flag::add_dense_bias)));
  add_head_norms(c, tally);
}

/// Megatron splits every projection across the tensor-parallel ranks.
void add_megatron_latent_attention(Reader& c, Tally& tally) {
  const Int hidden = c[flag::hidden_size];
  const Int heads = c[flag::num_attention_heads];
  const Int queries = heads * (c[flag::qk_head_dim] + c[flag::qk_pos_emb_head_dim]);
  const bool has_norms = c.on(flag::qk_layernorm);
  if (c.has(flag::q_lora_rank)) {
    tally.column("linear_q_down_proj", hidden, c[flag::q_lora_rank]);
    tally.column("linear_q_up_proj", c[flag::q_lora_rank], queries);
    tally.norm(has_norms ? c[flag::q_lora_rank] : 0);
  } else {
    tally.column("linear_q_proj", hidden, queries);
  }
  tally.column("linear_kv_down_proj", hidden, c[flag::kv_lora_rank] + c[flag::qk_pos_emb_head_dim]);
  tally.column("linear_kv_up_proj", c[flag::kv_lora_rank], heads * (c[flag::qk_head_dim] + c[flag::v_head_dim]));
  tally.norm(has_norms ? c[flag::kv_lora_rank] : 0);
  tally.row("linear_proj", heads * c[flag::v_head_dim], hidden, c.on(flag::add_bias_linear));
}

void add_sparse_indexer(Reader& c, Tally& tally) {
  const Int head_size = c[flag::index_head_dim];
  tally.linear({"wq_b", c[flag::q_lora_rank], c[flag::index_n_heads] * head_size});
  tally.linear({"wk", c[flag::hidden_size], head_size});
  tally.linear({"weights_proj", c[flag::hidden_size], c[flag::index_n_heads]});
  // A LayerNorm, whatever --normalization says.
  tally.tensor(2 * head_size);
}

/// MindSpeed-LLM has one down projection, whole on every rank.
void add_llm_latent_attention(Reader& c, Tally& tally, Spec spec) {
  const Int hidden = c[flag::hidden_size];
  const Int heads = c[flag::num_attention_heads];
  const Int plain = heads * c[flag::qk_head_dim];
  const Int rotary = heads * c[flag::qk_pos_emb_head_dim];
  const Int values = heads * c[flag::v_head_dim];
  const Int kv_rank = c[flag::kv_lora_rank];
  const bool has_bias = has_qkv_bias(c);
  const bool is_split = c.on(flag::mla_mm_split);
  const Int q_rank = c.value_or(flag::q_lora_rank, plain + rotary);
  tally.linear({"linear_qkv", hidden, q_rank + kv_rank + c[flag::qk_pos_emb_head_dim], has_bias});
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
  if (c.on(flag::enable_dsa_indexer) && spec != Spec::minicpm) {
    add_sparse_indexer(c, tally);
  }
}

void add_gated_softmax_attention(Reader& c, Tally& tally) {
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
  add_head_norms(c, tally);
}

void add_gated_delta_attention(Reader& c, Tally& tally) {
  const Int hidden = c[flag::hidden_size];
  const Int value_heads = c[flag::linear_num_value_heads];
  const Int keys = c[flag::linear_key_head_dim] * c[flag::linear_num_key_heads];
  const Int values = c[flag::linear_value_head_dim] * value_heads;
  tally.column("in_proj_qkvz", hidden, 2 * (keys + values));
  tally.column("in_proj_ba", hidden, 2 * value_heads);
  tally.row("out_proj", values, hidden);
  // The convolution, each head's step bias and decay, and the gated norm.
  tally.tensor((2 * keys + values) * c[flag::mamba_d_conv]);
  tally.tensor(2 * value_heads + c[flag::linear_value_head_dim]);
}

void add_state_space_mixer(Reader& c, Tally& tally) {
  // Only MindSpeed-LLM has flags for these two.
  const Int expansion = traits(c).has_own_mamba_mixer ? c[flag::mamba_expand] : 2;
  const Int kernel = traits(c).has_own_mamba_mixer ? c[flag::mamba_d_conv] : 4;
  const Int hidden = c[flag::hidden_size];
  const Int ranks = c[flag::tensor_model_parallel_size];
  const Int inner = expansion * hidden;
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
        add_llm_latent_attention(c, tally, spec);
      } else {
        add_megatron_latent_attention(c, tally);
      }
      break;
    case Attention::gated_softmax:
      add_gated_softmax_attention(c, tally);
      break;
    case Attention::gated_delta:
      add_gated_delta_attention(c, tally);
      break;
    case Attention::state_space:
      add_state_space_mixer(c, tally);
      break;
  }
}

}  // namespace trainplan::model
