#include "job/shape/family.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace trainplan::shape {
namespace {

constexpr std::string_view k_common_defaults =
  "vocab_size=32000 hidden_size=4096 intermediate_size=11008 num_hidden_layers=32 num_attention_heads=32 "
  "num_key_value_heads=null head_dim=null hidden_act=silu max_position_embeddings=32768 rms_norm_eps=1e-6 "
  "tie_word_embeddings=false rope_theta=10000 partial_rotary_factor=1 attention_dropout=0 num_nextn_predict_layers=0";

constexpr std::string_view k_deepseek3_defaults =
  "vocab_size=129280 hidden_size=7168 intermediate_size=18432 num_hidden_layers=61 num_attention_heads=128 "
  "max_position_embeddings=4096 attention_bias=false q_lora_rank=1536 kv_lora_rank=512 qk_nope_head_dim=128 "
  "qk_rope_head_dim=64 v_head_dim=128 n_routed_experts=256 num_experts_per_tok=8 moe_intermediate_size=2048 "
  "n_shared_experts=1 first_k_dense_replace=3 moe_layer_freq=1 norm_topk_prob=true routed_scaling_factor=2.5 "
  "n_group=8 topk_group=4 scoring_func=sigmoid topk_method=noaux_tc";

// The defaults are those of Transformers 4.57. A few keys are read only by the code that comes with the weights.
constexpr Family k_families[] = {
  {"llama", "Llama", "max_position_embeddings=2048 attention_bias=false mlp_bias=false", ""},
  {"mistral", "Mistral",
   "intermediate_size=14336 num_key_value_heads=8 max_position_embeddings=131072 sliding_window=4096 layer_types=null",
   ""},
  {"mixtral", "Mixtral",
   "intermediate_size=14336 num_key_value_heads=8 max_position_embeddings=131072 rms_norm_eps=1e-5 "
   "rope_theta=1000000 sliding_window=null num_local_experts=8 num_experts_per_tok=2",
   "norm_topk_prob=true"},
  {"qwen2", "Qwen2",
   "vocab_size=151936 intermediate_size=22016 num_key_value_heads=32 use_sliding_window=false sliding_window=4096 "
   "max_window_layers=28 layer_types=null",
   "qkv_bias=true"},
  {"qwen2_moe", "Qwen2 MoE",
   "vocab_size=151936 hidden_size=2048 intermediate_size=5632 num_hidden_layers=24 num_attention_heads=16 "
   "num_key_value_heads=16 qkv_bias=true use_sliding_window=false sliding_window=4096 max_window_layers=28 "
   "layer_types=null num_experts=60 num_experts_per_tok=4 moe_intermediate_size=1408 "
   "shared_expert_intermediate_size=5632 decoder_sparse_step=1 mlp_only_layers=null norm_topk_prob=false",
   "shared_expert_gate=true"},
  {"qwen3", "Qwen3",
   "vocab_size=151936 intermediate_size=22016 num_key_value_heads=32 head_dim=128 attention_bias=false "
   "use_sliding_window=false sliding_window=4096 max_window_layers=28 layer_types=null",
   "use_qk_norm=true"},
  {"qwen3_moe", "Qwen3 MoE",
   "vocab_size=151936 hidden_size=2048 intermediate_size=6144 num_hidden_layers=24 num_key_value_heads=4 "
   "attention_bias=false use_sliding_window=false sliding_window=4096 num_experts=128 num_local_experts=null "
   "num_experts_per_tok=8 moe_intermediate_size=768 decoder_sparse_step=1 mlp_only_layers=null norm_topk_prob=false",
   "use_qk_norm=true"},
  // Its weights hold a prediction layer that the file does not mention.
  {"qwen3_next", "Qwen3-Next",
   "vocab_size=151936 hidden_size=2048 intermediate_size=5632 num_hidden_layers=48 num_attention_heads=16 "
   "num_key_value_heads=2 head_dim=256 partial_rotary_factor=0.25 attention_bias=false layer_types=null "
   "full_attention_interval=4 linear_conv_kernel_dim=4 linear_key_head_dim=128 linear_value_head_dim=128 "
   "linear_num_key_heads=16 linear_num_value_heads=32 num_experts=512 num_experts_per_tok=10 "
   "moe_intermediate_size=512 shared_expert_intermediate_size=512 decoder_sparse_step=1 mlp_only_layers=null "
   "norm_topk_prob=true num_nextn_predict_layers=null",
   "use_qk_norm=true shared_expert_gate=true attn_output_gate=true zero_centered_norm=true"},
  {"deepseek_v2", "DeepSeek-V2",
   "max_position_embeddings=2048 attention_bias=false mlp_bias=false q_lora_rank=1536 kv_lora_rank=512 "
   "qk_nope_head_dim=128 qk_rope_head_dim=64 v_head_dim=128 n_routed_experts=64 num_experts_per_tok=null "
   "moe_intermediate_size=1407 n_shared_experts=2 first_k_dense_replace=0 moe_layer_freq=1 norm_topk_prob=false "
   "routed_scaling_factor=1 n_group=null topk_group=null topk_method=greedy",
   "use_qk_norm=true"},
  {"deepseek_v3", "DeepSeek-V3", k_deepseek3_defaults, "use_qk_norm=true"},
  {"kimi_k2", "Kimi K2", k_deepseek3_defaults, "use_qk_norm=true"},
  {"glm4_moe", "GLM-4 MoE",
   "vocab_size=151552 intermediate_size=10944 num_hidden_layers=46 num_attention_heads=96 num_key_value_heads=8 "
   "max_position_embeddings=131072 rms_norm_eps=1e-5 partial_rotary_factor=0.5 attention_bias=false "
   "use_qk_norm=false n_routed_experts=128 num_experts_per_tok=8 moe_intermediate_size=1408 n_shared_experts=1 "
   "first_k_dense_replace=1 norm_topk_prob=true routed_scaling_factor=1 n_group=1 topk_group=1",
   "o_proj_bias=false scoring_func=sigmoid topk_method=noaux_tc"},
  {"gemma2", "Gemma 2",
   "vocab_size=256000 hidden_size=2304 intermediate_size=9216 num_hidden_layers=26 num_attention_heads=8 "
   "num_key_value_heads=4 head_dim=256 hidden_activation=gelu_pytorch_tanh max_position_embeddings=8192 "
   "tie_word_embeddings=true attention_bias=false query_pre_attn_scalar=256 sliding_window=4096 layer_types=null "
   "final_logit_softcapping=30 attn_logit_softcapping=50",
   "sliding_window_pattern=2 zero_centered_norm=true post_norms=true scale_embedding=true"},
};

std::optional<std::string_view> value_in(std::string_view list, std::string_view key) {
  for (const std::string_view word : split_words(list)) {
    if (word.substr(0, word.find('=')) == key) {
      return word.substr(key.size() + 1);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string_view> Family::fixed_value(std::string_view key) const {
  return value_in(fixed, key);
}

std::optional<std::string_view> Family::default_value(std::string_view key) const {
  const auto own = value_in(defaults, key);
  return own ? own : value_in(k_common_defaults, key);
}

std::span<const Family> all_families() {
  return k_families;
}

const Family* family_of(std::string_view type) {
  const auto* found = std::ranges::find(k_families, type, &Family::type);
  return found == std::end(k_families) ? nullptr : found;
}

}  // namespace trainplan::shape
