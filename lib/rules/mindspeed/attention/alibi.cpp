// --position-embedding-type alibi: a bias on the attention scores that grows with distance.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/mindspeed/basic/early_parse.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::alibi {
namespace {

constexpr std::string_view k_attention = "megatron.core.transformer.dot_product_attention.DotProductAttention";

constexpr PatchRow k_unfused_patches[] = {
  {k_attention, "AlibiAttention"},
  {"megatron.core.transformer.custom_layers.transformer_engine.TEDotProductAttention", "AlibiAttention"},
};

bool is_alibi(Reader& c) {
  return c.is(flag::position_embedding_type, "alibi") && c[flag::optimization_level] >= 2;
}

void check_bias_is_applied(Context& c) {
  if (!is_alibi(c) || c[flag::context_parallel_size] > 1) {
    return;
  }
  if (c.is(flag::transformer_impl, "transformer_engine") && !c.has(flag::spec)) {
    c.report(flag::position_embedding_type, "the Transformer Engine attention never adds the ALiBi bias")
      .also(flag::transformer_impl)
      .fix(
        {{flag::transformer_impl, Value("local")}, {flag::alibi_fusion_attn_type, 2}, {flag::use_flash_attn, Value()}});
  } else if (!c.has(flag::alibi_fusion_attn_type)) {
    c.report(flag::position_embedding_type, "no ALiBi bias is added without --alibi-fusion-attn-type")
      .missing(flag::alibi_fusion_attn_type)
      .fix(flag::alibi_fusion_attn_type, 2);
  }
}

constexpr Rule k_dropout_under_cp{
  .name = "alibi-under-cp-with-dropout",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::training,
  .stacks = k_mindspeed,
  .since = release::mindspeed(26, 0),
  .why =
    "The feature's guide rules out attention dropout for ALiBi under context parallelism. No code checks, and "
    "Megatron's default is 0.1.",
  .upstream = "MindSpeed:docs/zh/features/alibi.md",
  .bad = "--position-embedding-type alibi --alibi-fusion-attn-type 2 --context-parallel-size 2",
  .good = "--position-embedding-type alibi --alibi-fusion-attn-type 2 --context-parallel-size 2 --attention-dropout 0",
  .check =
    [](Context& c) {
      if (is_alibi(c) && c[flag::context_parallel_size] > 1 && c[flag::attention_dropout] > 0) {
        c.report(flag::attention_dropout, "ALiBi under context parallelism does not support {}",
                 c.shown(flag::attention_dropout))
          .fix(flag::attention_dropout, Value(0.0));
      }
    },
};

constexpr Step k_steps[] = {
  Patches{
    .stacks = k_mindspeed,
    .apply =
      [](Context& c) {
        if (c[flag::context_parallel_size] == 1) {
          c.patch(k_attention, "MindSpeedDotProductAttention");
        }
      },
  },
  Patches{
    .stacks = k_llm,
    .apply =
      [](Context& c) {
        if (!c.on(flag::use_flash_attn) && c[flag::context_parallel_size] == 1) {
          c.patch(k_unfused_patches);
        }
      },
  },
  Rule{
    .name = "unfused-alibi-with-stated-cp-size",
    .moment = Moment::patch,
    .stacks = k_llm,
    .why = "While patches are chosen, Megatron's flags are still text. This feature compares the size with a number "
           "without converting it, so any stated value, even 1, is a TypeError.",
    .upstream =
      "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/flash_attention/alibi_feature.py:register_patches",
    .bad = "--position-embedding-type alibi --context-parallel-size 1",
    .good = "--position-embedding-type alibi",
    .check =
      [](Context& c) {
        // A size above 1 has its own rule, which no change of spelling would satisfy.
        if (c.is_given(flag::context_parallel_size) && is_alibi(c) && !c.on(flag::use_flash_attn) &&
            c[flag::context_parallel_size] == 1 && !is_joined_to_value(c, flag::context_parallel_size) &&
            !is_joined_to_value(c, flag::position_embedding_type)) {
          c.report(flag::context_parallel_size,
                   "ALiBi without --use-flash-attn crashes if --context-parallel-size is written at all")
            .missing(flag::use_flash_attn)
            .fix_by_removing(flag::context_parallel_size)
            .fix(flag::use_flash_attn, true);
        }
      },
  },
  Rule{
    .name = "alibi-fusion-type-unsupported",
    .stacks = k_mindspeed,
    .why = "The bias is either built beforehand and passed in (0) or worked out inside the kernel (2).",
    .upstream = "MindSpeed:mindspeed/features_manager/transformer/flash_attention/alibi_feature.py:validate_args",
    .bad = "--position-embedding-type alibi --alibi-fusion-attn-type 1",
    .good = "--position-embedding-type alibi --alibi-fusion-attn-type 2",
    .check =
      [](Context& c) {
        if (const Int type = c.value_or(flag::alibi_fusion_attn_type, 0); type != 0 && type != 2) {
          c.report(flag::alibi_fusion_attn_type, "--alibi-fusion-attn-type must be 0 or 2, not {}", type)
            .fix(flag::alibi_fusion_attn_type, 2);
        }
      },
  },
  Rewrite{
    .stacks = k_mindspeed,
    .sets = {flag::use_fusion_attn_v2},
    .because = "only version 2 of the attention kernel takes the ALiBi bias",
    .apply =
      [](Context& c) {
        if (c.has(flag::alibi_fusion_attn_type)) {
          c.set(flag::use_fusion_attn_v2, true);
        }
      },
  },
  Rule{
    .name = "alibi-bias-not-applied",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "Only the local attention passes a bias to the kernel, and only when a fusion type says how to build it. "
           "Otherwise the model trains with no position information at all.",
    .upstream = "MindSpeed:mindspeed/core/transformer/flash_attention/alibi/dot_product_attention.py:"
                "DotProductAttentionImpl",
    .bad = "--position-embedding-type alibi",
    .good = "--position-embedding-type alibi --alibi-fusion-attn-type 2",
    .check = check_bias_is_applied,
  },
  Rule{
    .name = "alibi-with-flash-attention-sees-ahead",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "With --use-flash-attn, the wrapper that supplies the causal mask goes on Megatron's attention, which ALiBi "
           "then replaces with a class of its own. That class uses the fused kernel without the flag too.",
    .upstream =
      "MindSpeed:mindspeed/features_manager/transformer/flash_attention/generate_mask_feature.py:register_patches",
    .bad = "--position-embedding-type alibi --alibi-fusion-attn-type 2 --use-flash-attn",
    .good = "--position-embedding-type alibi --alibi-fusion-attn-type 2",
    .check =
      [](Context& c) {
        if (is_alibi(c) && c.is_installed(feature::fusion_attention) && !c.is_installed(feature::context_parallel) &&
            !c.on(flag::reset_attention_mask) && c.is(flag::transformer_impl, "local") &&
            architecture::layer_spec(c) == architecture::Spec::stock) {
          c.report(flag::use_flash_attn,
                   "with ALiBi, --use-flash-attn leaves attention unmasked, so tokens attend to later ones")
            .also(flag::position_embedding_type)
            .fix_by_removing(flag::use_flash_attn);
        }
      },
  },
  Rule{
    .name = "alibi-with-other-shape-order",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "Flash attention lays the bias out for the SBH order only. --reset-attention-mask changes the order to TND.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/custom_dot_product_attention.py:forward",
    .bad = "--position-embedding-type alibi --use-flash-attn --shape-order BNSD",
    .good = "--position-embedding-type alibi --use-flash-attn",
    .check =
      [](Context& c) {
        if (is_alibi(c) && c.is_installed(feature::fusion_attention) && c[flag::context_parallel_size] == 1 &&
            c.is_one_of(flag::shape_order, {"BNSD", "TND"}) && !c.on(flag::use_legacy_models)) {
          const Flag cause = c.on(flag::reset_attention_mask) ? Flag(flag::reset_attention_mask)
                                                              : Flag(flag::shape_order);
          c.report(cause, "ALiBi with flash attention cannot be used with {}", c.shown(cause)).fix_by_removing(cause);
        }
      },
  },
  k_dropout_under_cp,
  variant_of(k_dropout_under_cp,
             {
               .stacks = k_mindspeed,
               .before = release::mindspeed(26, 0),
               .upstream = "MindSpeed:docs/features/alibi.md",
             }),
};

const Registration k_registration({.id = feature::alibi, .is_installed = is_alibi, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::alibi
