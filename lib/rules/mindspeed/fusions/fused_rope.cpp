// --use-fused-rotary-pos-emb: the NPU kernel for rotary position embeddings.

#include "engine/context.hpp"

namespace trainplan::features::fused_rope {
namespace {

constexpr PatchRow k_patches[] = {
  {"megatron.core.models.common.embeddings.rope_utils._apply_rotary_pos_emb_bshd", "apply_rotary_pos_emb_bshd"},
  {"megatron.core.models.common.embeddings.rope_utils.apply_rotary_pos_emb", "apply_rotary_pos_emb"},
};

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "fused-rope-without-rope",
    .why = "The kernel applies rotary embeddings, and this model has none.",
    .upstream = "MindSpeed:mindspeed/features_manager/fusions/fused_rope.py:validate_args",
    .bad = "--use-fused-rotary-pos-emb",
    .good = "--use-fused-rotary-pos-emb --position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.on(flag::use_fused_rotary_pos_emb)) {
          c.require_one_of(flag::use_fused_rotary_pos_emb, flag::position_embedding_type, {"rope"});
        }
      },
  },
};

const Registration k_registration({.id = feature::fused_rope, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::fused_rope
