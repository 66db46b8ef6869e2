#pragma once

#include <string_view>

#include "engine/reader.hpp"

namespace trainplan {

/// The ways in which the stacks differ that no flag shows. Code in lib/job and lib/plan asks for one of these and never
/// for a stack, so a new release is described in traits.cpp alone.
struct Traits {
  /// The job runs on Ascend NPUs with MindSpeed's kernels and HCCL, and otherwise on NVIDIA GPUs with NCCL.
  bool runs_on_npus = false;

  /// `--spec` can name the model families in mindspeed_llm.tasks.models.spec.
  bool has_model_family_specs = false;
  /// The `--spec` makes attention latent, and not `--multi-latent-attention`.
  bool spec_chooses_latent_attention = false;
  /// Latent attention has one down projection that is whole on every rank, and pads its heads for flash attention.
  bool has_own_latent_attention = false;
  /// The default layer is built without the norms of `--qk-layernorm`.
  bool default_layer_lacks_head_norms = false;
  /// Under ALiBi with flash attention, every layer keeps a square mask of its own.
  bool keeps_alibi_mask_in_each_layer = false;
  /// The Mamba mixer takes its sizes from flags, and its scan is written in tensor operations instead of one kernel.
  bool has_own_mamba_mixer = false;
  /// The specs of Qwen3 and DeepSeek take Transformer Engine's layers if `--transformer-impl` says so.
  bool family_specs_use_engine = false;
  /// MiniCPM's down projection is split across the tensor-parallel ranks.
  bool splits_minicpm_down_projection = false;

  /// With Transformer Engine, latent attention's down projections are whole on every rank.
  bool keeps_down_projections_whole = false;
  /// Latent attention without `--q-lora-rank` still has a norm for its queries, which is as wide as the model.
  bool norms_uncompressed_queries = false;
  /// A router has a bias whenever the linear layers have.
  bool router_has_bias = false;
  /// The tensor-parallel ranks may outnumber the query groups, and then share them.
  bool shares_query_groups = false;
  /// A hybrid model has the norms of `--qk-layernorm` in its ordinary attention, and in its latent attention.
  bool hybrid_has_head_norms = false;
  bool hybrid_has_latent_norms = false;
  /// A hybrid model needs no `--spec`.
  bool has_default_hybrid_spec = false;
  /// `--use-distributed-optimizer` makes Muon layer-wise. Otherwise only `--optimizer dist_muon` does.
  bool shards_muon_by_flag = false;
  /// Megatron-FSDP keeps its gradients in a format of its own, even if the job accumulates them in fp32.
  bool fsdp_chooses_gradient_format = false;
  /// The output layer takes its placeholder for a fused gradient from Transformer Engine, which keeps it.
  bool output_layer_caches_placeholder = false;

  /// Rope is scaled by `--rope-scaling-type` and its flags, and Megatron's are not read.
  bool has_own_rope_scaling = false;
  /// Unless attention is latent, YaRN's factor is `--max-position-embeddings` over the original length.
  bool yarn_factor_follows_lengths = false;
  /// Latent attention has `--rope-type`, and its YaRN starts from 4,096 and not from `--max-position-embeddings`.
  bool latent_rope_has_type = false;
  /// pretrain_gpt.py hands `--rotary-seq-len-interpolation-factor` to the model.
  bool pretraining_interpolates_positions = false;
  /// The `softmax_topk` router applies the scaling factor and the experts' bias.
  bool softmax_topk_scales = false;
  /// Converted weights have the model's own rows in their embedding, however many tokens its tokenizer has.
  bool converters_keep_vocabulary = false;

  /// All layers have experts, unless both `--first-k-dense-replace` and `--moe-layer-freq` are set. Then a dense layer
  /// is made by replacing the MLP of an MoE layer, whose norm stays.
  bool makes_dense_layers_from_moe_layers = false;
  /// A layer's kind is chosen by the number that it would have if all chunks had one size.
  bool numbers_layers_evenly = false;
  /// `--num-layer-list` can give each stage's size.
  bool takes_layer_list = false;
  /// A pipeline layout has a symbol for the prediction layers.
  bool layout_spells_mtp = false;
  /// The prediction layers are built where a pipeline layout has them, and otherwise always beside the loss.
  bool layout_places_mtp = false;
  /// A Mamba model obeys the sizes of the first and the last stage.
  bool mamba_takes_uneven_ends = false;
  /// The kinds of layer in a hybrid pattern.
  std::string_view hybrid_symbols;

  /// The features validate the arguments a second time, which undoes the effects of a flag that the first time cleared.
  bool validates_twice = false;
};

Traits traits_of(const Stack& stack);

inline Traits traits(const Reader& c) {
  return traits_of(c.stack());
}

}  // namespace trainplan
