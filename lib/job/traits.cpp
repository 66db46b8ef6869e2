#include "job/traits.hpp"

namespace trainplan {

Traits traits_of(const Stack& stack) {
  const bool is_llm = stack.is(k_llm);
  return {
    .runs_on_npus = stack.is(k_ascend),
    .has_model_family_specs = is_llm,
    .spec_chooses_latent_attention = is_llm,
    .has_own_latent_attention = is_llm,
    .default_layer_lacks_head_norms = is_llm,
    .keeps_alibi_mask_in_each_layer = is_llm,
    .has_own_mamba_mixer = is_llm,
    .makes_dense_layers_from_moe_layers = is_llm,
    .numbers_layers_evenly = is_llm,
    .takes_layer_list = is_llm,
    .layout_places_mtp = release::megatron(0, 16).is_reached_by(stack.versions),
    .hybrid_symbols = release::megatron(0, 19).is_reached_by(stack.versions)   ? "M*-EGD+"
                      : release::megatron(0, 18).is_reached_by(stack.versions) ? "M*-EGD"
                      : release::megatron(0, 17).is_reached_by(stack.versions) ? "M*-EG"
                      : release::megatron(0, 16).is_reached_by(stack.versions) ? "M*-E"
                                                                               : "M*-",
    .validates_twice = stack.is(k_mindspeed),
  };
}

}  // namespace trainplan
