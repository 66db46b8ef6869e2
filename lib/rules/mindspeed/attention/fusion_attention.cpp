// --use-flash-attn on Ascend: the fused attention kernel.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "job/traits.hpp"

namespace trainplan::features::fusion_attention {
namespace {

constexpr PatchRow k_llm_patches[] = {
  {"megatron.core.transformer.attention.Attention.__init__", "attention_init"},
  {"megatron.core.transformer.dot_product_attention.DotProductAttention", "CustomDotProductAttention"},
  {"megatron.core.transformer.custom_layers.transformer_engine.TEDotProductAttention", "CustomDotProductAttention"},
};

void check_sparse_mode(Context& c) {
  const Int mode = c[flag::sparse_mode];
  // Version 2 switches flash attention on after this check, but MindSpeed makes the check again for the config.
  if (mode != 0 && mode != 2 &&
      (c.on(flag::use_flash_attn) || (c.is_stack(k_mindspeed) && c.on(flag::use_fusion_attn_v2)))) {
    c.report(flag::sparse_mode, "flash attention takes --sparse-mode 0 or 2, not {}", mode)
      .fix_by_removing(flag::sparse_mode);
  }
}

void check_te_has_flash_attention(Context& c) {
  if (c.on(flag::use_flash_attn) || !c.is(flag::transformer_impl, "transformer_engine") ||
      !c.is(flag::attention_mask_type, "causal")) {
    return;
  }
  // Another model or layer spec, or a mask from the data loader, never comes to generate this mask.
  const architecture::Spec spec = architecture::layer_spec(c);
  const bool is_engine_spec = traits(c).family_specs_use_engine &&
                              (spec == architecture::Spec::qwen3 || spec == architecture::Spec::deepseek);
  if (c.entry() != "pretrain_gpt.py" || (c.has(flag::spec) && !is_engine_spec) || c.on(flag::use_legacy_models) ||
      c.on(flag::full_attention_interval) || c.on(flag::create_attention_mask_in_dataloader)) {
    return;
  }
  c.report(flag::transformer_impl, "--transformer-impl transformer_engine{} needs --use-flash-attn on Ascend",
           c.is_given(flag::transformer_impl) ? "" : ", the default,")
    .missing(flag::use_flash_attn)
    .fix(flag::use_flash_attn, true)
    .fix(flag::transformer_impl, "local");
}

constexpr Step k_steps[] = {
  Patches{
    .stacks = k_mindspeed,
    .apply =
      [](Context& c) {
        if (!wants_cp_attention(c)) {
          c.patch("megatron.core.transformer.dot_product_attention.DotProductAttention.forward",
                  "dot_product_attention_forward_impl");
        }
      },
  },
  Patches{
    .stacks = k_llm,
    .apply =
      [](Context& c) {
        if (c[flag::context_parallel_size] < 2) {
          c.patch(k_llm_patches);
        }
      },
  },
  Rule{
    .name = "flash-attention-sparse-mode-unsupported",
    .why = "The stack prepares only a full mask (mode 0) or a compressed causal one (mode 2) for the kernel.",
    .upstream =
      "MindSpeed:mindspeed/features_manager/transformer/flash_attention/fusion_attention_v1_feature.py:validate_args",
    .bad = "--use-flash-attn --sparse-mode 4",
    .good = "--use-flash-attn --sparse-mode 2",
    .check = check_sparse_mode,
  },
  Rule{
    .name = "transformer-engine-without-flash-attention",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::mindspeed(26, 0),
    .why = "MindSpeed's Transformer Engine attention is the fused kernel and nothing else. It refuses to build its "
           "causal mask unless flash attention was asked for.",
    .upstream = "MindSpeed:mindspeed/core/transformer/flash_attention/generate_mask/generate_mask.py:"
                "generate_attention_mask",
    .bad = "--transformer-impl transformer_engine",
    .good = "--transformer-impl transformer_engine --use-flash-attn",
    .check = check_te_has_flash_attention,
  },
  Rule{
    .name = "sliding-window-without-flash-attention",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "The window is a setting of the fused kernel. No other attention reads it.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/custom_dot_product_attention.py:forward",
    .bad = "--sliding-window 1024",
    .good = "--sliding-window 1024 --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.has(flag::sliding_window) && !c.on(flag::use_flash_attn) &&
            c[flag::seq_length] > c[flag::sliding_window]) {
          c.report(flag::sliding_window, "{} is ignored without --use-flash-attn: attention spans all {} tokens",
                   c.shown(flag::sliding_window), c[flag::seq_length])
            .missing(flag::use_flash_attn)
            .fix(flag::use_flash_attn, true);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::fusion_attention,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::use_flash_attn); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::fusion_attention
