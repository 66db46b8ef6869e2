#pragma once

#include <cstdint>

#include "engine/reader.hpp"

namespace trainplan::memory {

inline constexpr double k_mib = 1024.0 * 1024;
inline constexpr double k_gib = 1024 * k_mib;
inline constexpr double k_fp32 = 4;

/// How many ways the work is split.
struct Degrees {
  double tp = 1;
  double cp = 1;
  double pp = 1;
  double dp = 1;
  double ep = 1;
  double etp = 1;
  /// Both 0 without TP-2D.
  double tp_x = 0;
  double tp_y = 0;
  bool has_sequence_parallel = false;
  /// Of the context-parallel ranks, those that trade tokens for heads. The rest pass keys and values round.
  double ulysses = 1;

  bool is_tp_2d() const { return tp_x > 0; }
  /// The ranks that share the residual stream between them.
  double stream() const { return has_sequence_parallel || is_tp_2d() ? tp : 1; }
  /// The ranks that share one sequence inside attention. TP-2D's y is among them.
  double context() const { return is_tp_2d() ? cp * tp_y : cp; }
  double ring() const { return context() / ulysses; }
  double dense_replicas() const { return dp * cp; }
  double expert_replicas() const { return dp * cp * tp / (ep * etp); }
};

struct LatentSizes {
  double query_rank = 0;
  double key_rank = 0;
  double plain = 0;
  double rotary = 0;
  double value = 0;
  /// The head sizes that flash attention is given, after padding.
  double padded_query = 0;
  double padded_value = 0;
  /// The output is copied to cut its padding off.
  bool copies_output = false;
  /// Of an unfused DSA indexer. 0 without one.
  double indexer_heads = 0;
  bool has_unfused_indexer_loss = false;
};

/// DeepSeek-V4's attention. All 0 for any other model.
struct CompressedSizes {
  double query_rank = 0;
  double head_size = 0;
  /// Between the two output projections.
  double output_rank = 0;
  double groups = 0;
  /// The recent tokens that a query sees unpooled, and the most pools that an indexer picks for it.
  double window = 0;
  double picked = 0;
  /// Of an unfused indexer. 0 without one.
  double indexer_heads = 0;
};

struct ExpertSizes {
  double count = 0;
  double top_k = 0;
  double width = 0;
  double shared_width = 0;
  /// The features of a token on its way to an expert: the hidden size, unless the experts are latent.
  double token_width = 0;
  /// Rows sent for each routed token: above 1 with padding to a capacity, below 1 where tokens are dropped or go
  /// to experts that compute nothing.
  double capacity = 1;
  /// Every expert gets the same number of rows, or no more than that.
  bool is_balanced = false;
  /// One kernel takes the activation and multiplies the router's weights in.
  bool weighs_in_activation = false;
  bool gathers_tokens = false;
  bool has_wide_router = false;
  bool overlaps_communication = false;
  bool keeps_combined_outputs = false;
  /// All local experts run as one product, and not one after another.
  bool is_grouped = false;
  bool fuses_gradients = false;
};

/// Of a Mamba or gated-delta mixer: its input projection's outputs, and its output projection's inputs.
struct MixerSizes {
  double projected = 0;
  double inner = 0;
};

/// MindSpeed-LLM's Mamba scan, which is written in tensor operations. All 0 for any other mixer.
struct ScanSizes {
  double heads = 0;
  double state = 0;
  double chunk = 0;
};

/// What fine-tuning changes. A linear layer saves its input only for a weight or an adapter that trains.
struct Tuning {
  bool is_frozen = false;
  bool trains_attention_input = true;
  bool trains_mlp_input = true;
  bool trains_mlp_output = true;
  /// Each product first unpacks its weight, or adds the adapter to a copy of it.
  bool rebuilds_weights = false;
  /// DPO: a frozen copy of the model runs on the same samples.
  bool has_reference_model = false;
  /// Every stage builds a square mask for each sample.
  bool builds_masks = false;
};

/// The sizes and kernels that decide what one microbatch costs. Sizes are reals so that no product can overflow.
struct Workload {
  Degrees split;
  double sequence = 0;
  /// Samples in a microbatch. For DPO each is a chosen and a rejected sample, and counts twice.
  double batch = 0;
  /// Bytes in an activation or a weight.
  double element = 2;
  double hidden = 0;
  double heads = 0;
  double query_groups = 0;
  double head_size = 0;
  double ffn = 0;
  /// 2 with a gated activation, else 1.
  double gate = 1;
  double vocabulary = 0;
  /// The features of a head that rotate, if each layer makes its own sines and cosines for them.
  double rotated = 0;
  /// The residual streams. Only hyper-connections have more than one.
  double streams = 1;
  LatentSizes latent;
  CompressedSizes compressed;
  ExpertSizes experts;
  MixerSizes mamba;
  MixerSizes delta_net;
  ScanSizes scan;
  Tuning tuning;

  bool is_ascend = false;
  /// NVIDIA's Transformer Engine, and not MindSpeed's layers of that name.
  bool has_gpu_engine = false;
  bool has_flash_attention = false;
  bool has_fp32_softmax = false;
  bool has_fused_norm = false;
  bool has_fused_activation = false;
  bool has_fused_mixer = true;
  bool has_fused_streams = false;
  bool has_post_norms = false;
  bool has_head_norms = false;
  bool has_attention_dropout = false;
  bool has_hidden_dropout = false;
  bool repeats_keys = false;
  bool gathers_keys = false;
  bool reorders_attention_output = false;
  /// No weight's gradient exists outside the gradient buffer.
  bool fuses_gradients = false;
  bool keeps_output_placeholder = false;
  bool caps_logits = false;
  bool has_in_place_loss = false;
  /// Megatron's own fused loss, which is compiled in steps.
  bool has_compiled_loss = false;
  bool has_rope = false;
  /// The layers' matrix products take their inputs in eight bits.
  bool has_fp8 = false;
  /// The data loader makes a square mask for each sample.
  bool has_loader_mask = false;
  /// Tokens of a sequence whose logits exist at once. 0 if all do.
  double loss_chunk = 0;

  double tokens() const { return sequence * batch / split.cp; }
  /// One hidden-state tensor, before and after its split along the sequence.
  double gathered_bytes() const { return element * tokens() * hidden; }
  double stream_bytes() const { return gathered_bytes() / split.stream(); }
  /// What one layer hands to the next.
  double residual_bytes() const { return streams * stream_bytes(); }
  /// A tensor with this many features for each token, split across the tensor-parallel ranks.
  double sliced_bytes(double features) const { return element * tokens() * features / split.tp; }
  /// The key/value heads that attention is given.
  double key_heads() const;
  /// The attention scores of one layer.
  double scores() const { return tokens() * sequence * heads / split.tp; }
  /// The token copies that one rank routes to experts.
  double routed_rows() const { return experts.top_k * experts.capacity * tokens() / split.stream(); }
  double logits() const { return tokens() * vocabulary / split.tp; }
};

/// Throws Undecided if a value that it needs is unknown.
Workload workload_of(Reader& c);

}  // namespace trainplan::memory
