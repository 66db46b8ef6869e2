#pragma once

#include <cstdint>

#include "engine/reader.hpp"

/// Which model a job builds from its flags. The rules on layers and the parameter counts both ask here.
namespace trainplan::architecture {

/// Megatron's own GPT layer, or one of MindSpeed-LLM's `--spec` modules.
enum class Spec : std::uint8_t {
  other,  ///< Not a GPT entry script, a legacy or heterogeneous model, or somebody's own spec.
  stock,
  bailing,
  deepseek,
  deepseek4,  ///< Compressed attention, which is neither ordinary nor latent, and hyper-connections.
  gemma2,
  grok,
  hunyuan,
  longcat,
  minicpm,
  phi35_moe,
  plm,
  qwen2_moe,
  qwen3,
  qwen3_next,
};

/// Whether the entry script builds Megatron Core's GPTModel from the flags.
bool builds_gpt(Reader& c);
Spec layer_spec(Reader& c);
/// Whether the layers are understood well enough to say what happens in them. DeepSeek-V4's are only counted: what
/// the rules say of attention does not hold for them.
bool is_known_model(Reader& c);

/// False where `--tp-2d` or `--unaligned-linear` puts an older, shorter list of checks in TransformerConfig's place.
bool runs_stock_config_checks(Reader& c);
bool uses_transformer_engine(Reader& c);
/// Whether the attention is really latent: in MindSpeed-LLM the spec decides, and not the flag.
bool has_latent_attention(Reader& c);
/// Whether ordinary attention has a norm for its queries and one for its keys.
bool has_head_norms(Reader& c);
/// Whether one rank has all of a token's logits, without which `--loss-compute-mode chunk` is ignored.
bool holds_all_logits(Reader& c);
/// The key/value heads. `--num-query-groups` counts only with `--group-query-attention`.
Int query_groups(Reader& c);
IntFlag expert_width_flag(Reader& c);
Int expert_tensor_parallel_size(Reader& c);
/// `--moe-tp-extend-ep` in force: tensor-parallel ranks hold different whole experts, and not slices of the same.
bool spreads_experts_over_tp(Reader& c);

/// How the routed experts are really laid out.
struct ExpertSplit {
  /// The ranks that hold different experts.
  Int holders;
  /// The ranks that hold slices of the same expert.
  Int slices;
};

ExpertSplit expert_split(Reader& c);

/// Whether the MLPs have a gate, so that their first matrix is twice as wide.
bool has_gated_mlp(Reader& c);
/// Whether `--linear-attention-freq` picks the layer with this number, from 0.
bool is_linear_layer(Reader& c, Int number);
/// Whether MindSpeed-LLM puts Megatron's default MLP or MoE layer in the place of the spec's own.
bool rebuilds_feed_forward(Reader& c);
bool has_shared_expert_gate(Reader& c);

/// Whether the layer with this number, from 0, has experts. It throws Undecided for a pattern that is at fault.
bool is_moe_layer(Reader& c, Int layer);
bool has_moe_layers(Reader& c);
bool has_dense_layers(Reader& c);
/// Whether there are MoE layers, and no feature has put a class of its own in the place of Megatron's.
bool has_stock_moe_layers(Reader& c);

/// Gemma 2's layers, of which every other has a window.
bool alternates_windows(Reader& c);
/// The keys that a query sees, itself included. 0 or less if it sees all.
Int attention_window(Reader& c);
/// Whether that window applies to the layer with this number.
bool has_window(Reader& c, Int number);

}  // namespace trainplan::architecture
