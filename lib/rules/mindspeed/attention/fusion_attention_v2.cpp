// --use-fusion-attn-v2: the version of the attention kernel that takes a position bias.

#include "engine/context.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"

namespace trainplan::features::fusion_attention_v2 {
namespace {

void switch_on_flash_attention(Context& c) {
  if (c.on(flag::use_fusion_attn_v2)) {
    c.set(flag::use_flash_attn, true);
  }
}

constexpr Step k_steps[] = {
  Rewrite{
    .sets = {flag::use_flash_attn},
    .because = "--use-fusion-attn-v2 is a kind of flash attention",
    .apply = switch_on_flash_attention,
  },
  // ALiBi asks for version 2 only after the step above, so this takes effect when MindSpeed validates the config.
  Rewrite{
    .moment = Moment::config,
    .stacks = k_mindspeed,
    .sets = {flag::use_flash_attn},
    .because = "fused ALiBi is a kind of flash attention",
    .apply = switch_on_flash_attention,
  },
  Rule{
    .name = "fusion-attention-v2-without-flash-attention",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .why = "The validator switches flash attention on, but only after the patches were chosen. The job prints it as on "
           "and runs Megatron's unfused attention. MindSpeed hands that the fused kernel's mask of 2048 tokens, which "
           "stops the job at any other length unless the softmax is fused.",
    .upstream =
      "MindSpeed:mindspeed/features_manager/transformer/flash_attention/fusion_attention_v2_feature.py:validate_args",
    .bad = "--use-fusion-attn-v2",
    .good = "--use-fusion-attn-v2 --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::fusion_attention_v2) && !uses_engine_attention(c) &&
            !c.is_installed(feature::fusion_attention) && !c.is_installed(feature::context_parallel) &&
            !c.is_installed(feature::alibi)) {
          c.report(flag::use_fusion_attn_v2,
                   "--use-fusion-attn-v2 installs no fused attention without --use-flash-attn")
            .missing(flag::use_flash_attn)
            .fix(flag::use_flash_attn, true);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::fusion_attention_v2,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::use_fusion_attn_v2); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::fusion_attention_v2
