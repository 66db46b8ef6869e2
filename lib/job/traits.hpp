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

  /// All layers have experts, unless both `--first-k-dense-replace` and `--moe-layer-freq` are set. Then a dense layer
  /// is made by replacing the MLP of an MoE layer, whose norm stays.
  bool makes_dense_layers_from_moe_layers = false;
  /// A layer's kind is chosen by the number that it would have if all chunks had one size.
  bool numbers_layers_evenly = false;
  /// `--num-layer-list` can give each stage's size.
  bool takes_layer_list = false;
  /// The prediction layers are built where a pipeline layout has them, and otherwise always beside the loss.
  bool layout_places_mtp = false;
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
