#include "job/traits.hpp"

namespace trainplan {

Traits traits_of(const Stack& stack) {
  const bool is_llm = stack.is(k_llm);
  const auto is_since = [&](Release first) { return first.is_reached_by(stack.versions); };
  return {
    .runs_on_npus = stack.is(k_ascend),
    .has_model_family_specs = is_llm,
    .spec_chooses_latent_attention = is_llm,
    .has_own_latent_attention = is_llm,
    .default_layer_lacks_head_norms = is_llm,
    .keeps_alibi_mask_in_each_layer = is_llm,
    .has_own_mamba_mixer = is_llm,
    .family_specs_use_engine = is_since(release::llm(26, 0)),
    .splits_minicpm_down_projection = is_llm && !is_since(release::llm(26, 0)),
    .keeps_down_projections_whole = is_since(release::megatron(0, 14)),
    .norms_uncompressed_queries = is_since(release::megatron(0, 19)),
    .router_has_bias = is_since(release::megatron(0, 15)),
    .shares_query_groups = is_since(release::megatron(0, 16)),
    .hybrid_has_head_norms = is_since(release::megatron(0, 18)),
    .hybrid_has_latent_norms = is_since(release::megatron(0, 19)),
    .has_default_hybrid_spec = is_since(release::megatron(0, 19)),
    .shards_muon_by_flag = is_since(release::megatron(0, 18)) || is_since(release::mindspeed(26, 1)),
    .fsdp_chooses_gradient_format = is_since(release::megatron(0, 19)),
    .output_layer_caches_placeholder = is_since(release::megatron(0, 14)),
    .has_own_rope_scaling = is_llm,
    .yarn_factor_follows_lengths = is_since(release::llm(2, 3)),
    .latent_rope_has_type = is_since(release::megatron(0, 14)),
    .pretraining_interpolates_positions = is_since(release::megatron(0, 19)),
    .softmax_topk_scales = is_since(release::llm(26, 0)),
    .converters_keep_vocabulary = is_llm,
    .makes_dense_layers_from_moe_layers = is_llm,
    .numbers_layers_evenly = is_llm,
    .takes_layer_list = is_llm,
    .layout_spells_mtp = is_since(release::megatron(0, 14)) || is_since(release::mindspeed(26, 1)),
    .layout_places_mtp = is_since(release::megatron(0, 16)),
    .mamba_takes_uneven_ends = is_since(release::megatron(0, 16)),
    .hybrid_symbols = is_since(release::megatron(0, 19))   ? "M*-EGD+"
                      : is_since(release::megatron(0, 18)) ? "M*-EGD"
                      : is_since(release::megatron(0, 17)) ? "M*-EG"
                      : is_since(release::megatron(0, 16)) ? "M*-E"
                                                           : "M*-",
    .validates_twice = stack.is(k_mindspeed),
  };
}

}  // namespace trainplan
