// MindSpeed's own Transformer Engine modules, and FP8 on top of them.

#include "engine/context.hpp"

namespace trainplan::features::transformer_engine_basic {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/megatron_basic/transformer_engine_basic.py:validate_args";
constexpr std::string_view k_column_linear = "megatron.core.extensions.transformer_engine.TEColumnParallelLinear";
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
  c.patch("megatron.core.extensions.transformer_engine.TELayerNormColumnParallelLinear",
          "MindSpeedTELayerNormColumnParallelLinear");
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

void patch_checkpointed_forward(Context& c) {
  if (!c.on(flag::swap_attention) && !c.is(flag::recompute_method, "block")) {
    c.patch("megatron.core.transformer.transformer_block.TransformerBlock._checkpointed_forward",
            "transformer_block_checkpointed_forward");
  }
}

constexpr Step k_steps[] = {
  Patches{.is_early = true,
          .apply = [](Context& c) { c.patch("transformer_engine.pytorch.tensor.QuantizedTensor", "Module"); }},
  Patches{
    .stacks = k_mindspeed,
    .apply =
      [](Context& c) {
        c.patch("megatron.core.transformer.transformer_block.TransformerBlock.forward", "transformer_block_forward");
        patch_checkpointed_forward(c);
      },
  },
  Patches{
    .stacks = k_llm,
    .apply =
      [](Context& c) {
        if (c.on(flag::fp8)) {
          patch_checkpointed_forward(c);
        }
      },
  },
  Patches{
    .apply =
      [](Context& c) { c.patch(c.is(flag::te_gmm_mode, "performance") ? k_fast_grouped_linears : k_grouped_linears); },
  },
  Patches{.apply = patch_linears},
  Patches{
    .apply =
      [](Context& c) {
        if (c[flag::context_parallel_size] == 1) {
          c.patch("megatron.core.extensions.transformer_engine.TEDotProductAttention",
                  "MindSpeedTEDotProductAttention");
        }
      },
  },
  Rule{
    .name = "fp8-with-local-layers-on-ascend",
    .why = "Only the Transformer Engine modules have FP8 kernels.",
    .upstream = k_validator,
    .bad = "--fp8-format e4m3 --use-flash-attn",
    .good = "--fp8-format e4m3 --use-flash-attn --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c.on(flag::fp8)) {
          c.require_one_of(flag::fp8, flag::transformer_impl, {"transformer_engine"});
        }
      },
  },
  Rule{
    .name = "coc-with-transformer-engine",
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
    .name = "mc2-with-fp8-recipe",
    .why = "The fused matmul and communication kernels take FP8 inputs in the MX block format only.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2 --use-flash-attn "
           "--transformer-impl transformer_engine --fp8-format e4m3",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2 --use-flash-attn "
            "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe mxfp8",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ascend_mc2) && c.on(flag::fp8)) {
          c.require_one_of(flag::use_ascend_mc2, flag::fp8_recipe, {"mxfp8"});
        }
      },
  },
  Rule{
    .name = "legacy-model-with-transformer-engine-on-ascend",
    .why = "MindSpeed's Transformer Engine modules fit the Megatron Core models only, and they are the default.",
    .upstream = k_validator,
    .bad = "--use-legacy-models --ckpt-format torch --transformer-impl transformer_engine",
    .good = "--use-legacy-models --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.on(flag::use_legacy_models)) {
          c.require_one_of(flag::use_legacy_models, flag::transformer_impl, {"local"});
        }
      },
  },
  Rule{
    .name = "hif8-without-tensorwise-recipe",
    .why = "HiFloat8 is implemented with one current scale per tensor, and with no other recipe.",
    .upstream = k_validator,
    .bad = "--use-flash-attn --transformer-impl transformer_engine --fp8-format hif8",
    .good = "--use-flash-attn --transformer-impl transformer_engine --fp8-format hif8 --fp8-recipe tensorwise",
    .check =
      [](Context& c) {
        if (c.is(flag::fp8, "hif8")) {
          c.require_one_of(flag::fp8, flag::fp8_recipe, {"tensorwise"});
        }
      },
  },
  Rule{
    .name = "fp8-weight-reuse-without-fp8",
    .stacks = k_mindspeed,
    .why = "Without FP8 no weight is quantized, so there is nothing to reuse.",
    .upstream = k_validator,
    .bad = "--fp8-reuse-quantized-weight --te-gmm-mode performance",
    .good = "--fp8-reuse-quantized-weight --te-gmm-mode performance --use-flash-attn "
            "--transformer-impl transformer_engine --fp8-format e4m3",
    .check =
      [](Context& c) {
        if (c.on(flag::fp8_reuse_quantized_weight)) {
          c.require_on(flag::fp8_reuse_quantized_weight, flag::fp8);
        }
      },
  },
  Rule{
    .name = "fp8-weight-reuse-in-compatible-mode",
    .stacks = k_mindspeed,
    .why = "The default grouped matmul cannot take a cached quantized weight. The performance mode can, and so can the "
           "experts of --moe-fb-overlap.",
    .upstream = k_validator,
    .bad = "--fp8-reuse-quantized-weight --use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3",
    .good = "--fp8-reuse-quantized-weight --use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 "
            "--te-gmm-mode performance",
    .check =
      [](Context& c) {
        if (c.on(flag::fp8_reuse_quantized_weight) && !c.on(flag::moe_fb_overlap)) {
          c.require_one_of(flag::fp8_reuse_quantized_weight, flag::te_gmm_mode, {"performance"});
        }
      },
  },
  Rule{
    .name = "fp8-param-gather-on-mindspeed",
    .moment = Moment::model,
    .stacks = k_mindspeed,
    .why = "The context in which FP8 parameters are created reads a setting that MindSpeed's FP8 state never defines, "
           "so the first layer dies with an AttributeError.",
    .upstream = "MindSpeed:mindspeed/te/pytorch/fp8/fp8.py:fp8_model_init",
    .bad = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --use-distributed-optimizer "
           "--fp8-param-gather",
    .good = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --use-distributed-optimizer",
    .check =
      [](Context& c) {
        // Only Megatron's own layer builder enters that context.
        if (c.on(flag::fp8_param_gather) && c.on(flag::fp8) &&
            c.replacement_of("megatron.core.transformer.transformer_block.TransformerBlock._build_layers").empty()) {
          c.report(flag::fp8_param_gather, "--fp8-param-gather crashes in this release of MindSpeed")
            .fix_by_removing(flag::fp8_param_gather);
        }
      },
  },
  Rule{
    .name = "fp8-recipe-not-implemented",
    .moment = Moment::train,
    .stacks = k_llm,
    .when = "in the first step",
    .why = "MindSpeed-LLM's parser offers a groupwise recipe for which MindSpeed has no scaling class.",
    .upstream = "MindSpeed:mindspeed/core/fp8_utils.py:get_fp8_context",
    .bad = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe groupwise",
    .good = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe blockwise",
    .check =
      [](Context& c) {
        if (c.on(flag::fp8) && c.is(flag::fp8_recipe, "groupwise")) {
          c.report(flag::fp8_recipe, "--fp8-recipe groupwise is accepted but not implemented")
            .fix(flag::fp8_recipe, "blockwise");
        }
      },
  },
};

const Registration k_registration({.id = feature::transformer_engine_basic, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::transformer_engine_basic
