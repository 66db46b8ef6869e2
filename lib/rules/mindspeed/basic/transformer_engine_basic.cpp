// MindSpeed's own Transformer Engine modules.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::transformer_engine_basic {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/megatron_basic/transformer_engine_basic.py:validate_args";
constexpr std::string_view k_column_linear = "megatron.core.extensions.transformer_engine.TEColumnParallelLinear";
constexpr std::string_view k_norm_linear =
  "megatron.core.extensions.transformer_engine.TELayerNormColumnParallelLinear";
constexpr std::string_view k_row_linear = "megatron.core.extensions.transformer_engine.TERowParallelLinear";

constexpr PatchRow k_grouped_linears[] = {
  {"megatron.core.extensions.transformer_engine.TEGroupedLinear", "MindSpeedTEGroupedLinear"},
  {"megatron.core.extensions.transformer_engine.TEColumnParallelGroupedLinear",
   "MindSpeedTEColumnParallelGroupedLinear"},
  {"megatron.core.extensions.transformer_engine.TERowParallelGroupedLinear", "MindSpeedTERowParallelGroupedLinear"},
};

constexpr PatchRow k_fast_grouped_linears[] = {
  {k_grouped_linears[0].target, "MindSpeedTEPerformanceGroupedLinear"},
  {k_grouped_linears[1].target, "MindSpeedTEPerformanceColumnParallelGroupedLinear"},
  {k_grouped_linears[2].target, "MindSpeedTEPerformanceRowParallelGroupedLinear"},
};

constexpr PatchRow k_fp8[] = {
  {k_column_linear, "TEColumnParallelLinear"},
  {k_row_linear, "TERowParallelLinear"},
  {"transformer_engine.common.recipe.Format", "Format"},
  {"megatron.core.enums.Fp8Recipe", "Fp8Recipe"},
  {"megatron.core.fp8_utils.get_fp8_context", "get_fp8_context"},
  {"transformer_engine.pytorch.fp8_model_init", "fp8_model_init"},
  {"transformer_engine.pytorch.fp8_autocast", "fp8_autocast"},
  {"transformer_engine.common.recipe.Float8CurrentScaling", "Float8CurrentScaling"},
  {"transformer_engine.common.recipe.MXFP8BlockScaling", "MXFP8BlockScaling"},
  {"megatron.core.extensions.transformer_engine.TEDelayedScaling", "TEDelayedScaling"},
  {"megatron.core.extensions.transformer_engine.Fp8Padding", "Fp8Padding"},
  {"megatron.core.extensions.transformer_engine.Fp8Unpadding", "Fp8Unpadding"},
  {"megatron.core.extensions.transformer_engine.te_checkpoint", "te_checkpoint"},
};

void patch_linears(Context& c) {
  c.patch(k_norm_linear, "MindSpeedTELayerNormColumnParallelLinear");
  if (c.on(flag::fp8)) {
    c.patch(k_fp8);
    // The early parse holds Megatron's flags as text, in which even "0" is true.
    if (!c.on(flag::moe_fb_overlap) && c.has(flag::mtp_num_layers)) {
      c.patch("megatron.core.transformer.multi_token_prediction.MultiTokenPredictionLayer.forward",
              "dualpipev_fb_overlap_mtp_layer_forward_te_without_overlap");
    }
  } else if (c.on(flag::use_ascend_mc2)) {
    c.patch(k_column_linear, "MindSpeedMC2ColumnParallelLinear");
    c.patch(k_row_linear, "MindSpeedMC2RowParallelLinear");
  } else {
    c.patch(k_column_linear, "ColumnParallelLinear");
    c.patch(k_row_linear, "RowParallelLinear");
  }
}

/// Before 26.0 there are no FP8 modules, and attention is Megatron's local one.
void patch_early_modules(Context& c) {
  // MC2 brings its own.
  if (!c.on(flag::use_ascend_mc2)) {
    c.patch(k_column_linear, "ColumnParallelLinear");
    c.patch(k_row_linear, "RowParallelLinear");
  }
  c.patch(k_norm_linear, "MindSpeedTELayerNormColumnParallelLinear");
}

void patch_checkpointed_forward(Context& c) {
  if (!c.on(flag::swap_attention) && !c.is(flag::recompute_method, "block")) {
    c.patch("megatron.core.transformer.transformer_block.TransformerBlock._checkpointed_forward",
            "transformer_block_checkpointed_forward");
  }
}

void check_rmsnorm_in_fp16(Context& c) {
  if (c.on(flag::fp16) && c.is(flag::normalization, "RMSNorm") && !c.on(flag::use_fused_rmsnorm) &&
      !c.on(flag::tp_2d) && joins_norms_to_linears(c) && !architecture::has_latent_attention(c)) {
    c.report(flag::fp16, "with Transformer Engine's layers, the gradient of an unfused RMSNorm can overflow in fp16")
      .also(flag::transformer_impl)
      .missing(flag::use_fused_rmsnorm)
      .fix(flag::use_fused_rmsnorm, true);
  }
}

constexpr Rule k_rmsnorm_in_fp16{
  .name = "fp16-with-unfused-engine-rmsnorm",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::training,
  .stacks = k_mindspeed,
  .when = "the job may skip every step, however low the loss scale falls",
  .why =
    "The module that joins a norm to the next linear layer computes an unfused RMSNorm in the model's own "
    "precision. The gradient of its inverse root leaves fp16's range if the inputs are as small as fresh "
    "embeddings.",
  .upstream = "MindSpeed:mindspeed/te/pytorch/module/layernorm_column_parallel_linear.py:_rmsnorm",
  .bad = "--transformer-impl transformer_engine --use-flash-attn --normalization RMSNorm --fp16 without --bf16",
  .good =
    "--transformer-impl transformer_engine --use-flash-attn --normalization RMSNorm --fp16 --use-fused-rmsnorm without "
    "--bf16",
  .check = check_rmsnorm_in_fp16,
};

constexpr Step k_steps[] = {
  Patches{.is_early = true,
          .apply = [](Context& c) { c.patch("transformer_engine.pytorch.tensor.QuantizedTensor", "Module"); }},
  Patches{
    .stacks = k_mindspeed,
    .since = release::mindspeed(26, 0),
    .apply =
      [](Context& c) {
        c.patch("megatron.core.transformer.transformer_block.TransformerBlock.forward", "transformer_block_forward");
        patch_checkpointed_forward(c);
      },
  },
  Patches{
    .stacks = k_llm,
    .since = release::mindspeed(26, 0),
    .apply =
      [](Context& c) {
        if (c.on(flag::fp8) && c.value_or(flag::n_hash_layers, 0) < 1) {
          patch_checkpointed_forward(c);
        }
      },
  },
  Patches{
    .apply =
      [](Context& c) { c.patch(c.is(flag::te_gmm_mode, "performance") ? k_fast_grouped_linears : k_grouped_linears); },
  },
  Patches{.since = release::mindspeed(26, 0), .apply = patch_linears},
  Patches{.before = release::mindspeed(26, 0), .apply = patch_early_modules},
  Patches{
    .apply =
      [](Context& c) {
        if (c[flag::context_parallel_size] == 1) {
          c.patch("megatron.core.extensions.transformer_engine.TEDotProductAttention",
                  c.is_since(release::mindspeed(26, 0)) ? "MindSpeedTEDotProductAttention" : "DotProductAttention");
        }
      },
  },
  Rule{
    .name = "coc-with-transformer-engine",
    .since = release::mindspeed(26, 0),
    .why = "CoC replaces Megatron's local linear layers, and has no version of the Transformer Engine ones.",
    .upstream = k_validator,
    .bad = "--use-ascend-coc --use-flash-attn --transformer-impl transformer_engine",
    .good = "--use-ascend-coc --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ascend_coc)) {
          c.require_one_of(flag::use_ascend_coc, flag::transformer_impl, {"local"});
        }
      },
  },
  Rule{
    .name = "legacy-model-with-transformer-engine-on-ascend",
    .since = release::mindspeed(26, 0),
    .why = "MindSpeed's Transformer Engine modules fit the Megatron Core models only, and they are the default.",
    .upstream = k_validator,
    .bad = "--use-legacy-models --ckpt-format torch --transformer-impl transformer_engine",
    .good = "--use-legacy-models --ckpt-format torch --no-masked-softmax-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::use_legacy_models)) {
          c.require_one_of(flag::use_legacy_models, flag::transformer_impl, {"local"});
        }
      },
  },
  k_rmsnorm_in_fp16,
  // Before that, MindSpeed-LLM always builds local layers.
  variant_of(k_rmsnorm_in_fp16, {.stacks = k_llm, .since = release::llm(26, 0)}),
  Rule{
    .name = "engine-layer-norm-cannot-run",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .before = release::mindspeed(26, 0),
    .why =
      "The module that joins a norm to the next linear layer calls PyTorch's layer norm without the shape to "
      "normalize, which is a TypeError. Its RMSNorm works. Both LayerNorm and these layers are Megatron's defaults.",
    .upstream = "MindSpeed:mindspeed/te/pytorch/module/layernorm_column_parallel_linear.py:"
                "MindSpeedTELayerNormColumnParallelLinear.forward",
    .bad = "--transformer-impl transformer_engine --use-flash-attn",
    .good = "--transformer-impl transformer_engine --use-flash-attn --normalization RMSNorm",
    .check =
      [](Context& c) {
        if (c.is(flag::normalization, "LayerNorm") && architecture::uses_transformer_engine(c) &&
            architecture::layer_spec(c) == architecture::Spec::stock && !architecture::has_latent_attention(c)) {
          c.report(flag::transformer_impl,
                   "--transformer-impl transformer_engine{} cannot run LayerNorm in this release",
                   c.is_given(flag::transformer_impl) ? "" : ", the default,")
            .also(flag::normalization)
            .missing(flag::normalization)
            .fix(flag::transformer_impl, "local");
        }
      },
  },
};

const Registration k_registration({.id = feature::transformer_engine_basic, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::transformer_engine_basic
