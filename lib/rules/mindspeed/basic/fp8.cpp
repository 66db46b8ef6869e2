// FP8 training on Ascend, which MindSpeed's Transformer Engine modules provide from 26.0 on.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::ascend_fp8 {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/megatron_basic/transformer_engine_basic.py:validate_args";
constexpr std::string_view k_megatron_context = "Megatron-LM:megatron/core/fp8_utils.py:get_fp8_context";

constexpr Rule k_reuse_without_fp8{
  .name = "fp8-weight-reuse-without-fp8",
  .stacks = k_mindspeed,
  .since = release::mindspeed(26, 0),
  .why = "Without FP8 no weight is quantized, so there is nothing to reuse.",
  .upstream = k_validator,
  .bad = "--fp8-reuse-quantized-weight --te-gmm-mode performance",
  .good =
    "--fp8-reuse-quantized-weight --te-gmm-mode performance --use-flash-attn "
    "--transformer-impl transformer_engine --fp8-format e4m3",
  .check =
    [](Context& c) {
      if (c.on(flag::fp8_reuse_quantized_weight)) {
        c.require_on(flag::fp8_reuse_quantized_weight, flag::fp8);
      }
    },
};

constexpr Rule k_param_gather{
  .name = "fp8-param-gather-on-mindspeed",
  .moment = Moment::model,
  .stacks = k_mindspeed,
  .since = release::mindspeed(26, 0),
  .why =
    "The context in which FP8 parameters are created reads a setting that MindSpeed's FP8 state never defines, "
    "so the first layer dies with an AttributeError.",
  .upstream = "MindSpeed:mindspeed/te/pytorch/fp8/fp8.py:fp8_model_init",
  .bad =
    "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --use-distributed-optimizer "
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
};

constexpr Rule k_not_ported{
  .name = "fp8-not-ported-to-ascend",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .before = release::mindspeed(26, 0),
  .why =
    "The parser has Megatron's FP8 flags, but the stand-in for Transformer Engine has no FP8 formats. The forward "
    "pass dies when it looks one up.",
  .upstream = k_megatron_context,
  .bad = "--fp8-format e4m3",
  .good = "--bf16",
  .check =
    [](Context& c) {
      if (c.on(flag::fp8) && architecture::builds_gpt(c)) {
        c.report(flag::fp8, "{} {} has no FP8 training", c.stack().title, c.stack().version)
          .note("FP8 on Ascend starts with the 26.0.0 releases")
          .fix_by_removing(flag::fp8);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "fp8-with-local-layers-on-ascend",
    .since = release::mindspeed(26, 0),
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
    .name = "mc2-with-fp8-recipe",
    .since = release::mindspeed(26, 0),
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
    .name = "hif8-without-tensorwise-recipe",
    .since = release::mindspeed(26, 0),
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
  k_reuse_without_fp8,
  variant_of(k_reuse_without_fp8,
             {
               .stacks = k_llm,
               .since = release::llm(26, 1),
               .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/megatron_basic/transformer_engine_basic.py:"
                           "validate_args",
             }),
  Rule{
    .name = "fp8-weight-reuse-in-compatible-mode",
    .stacks = k_mindspeed,
    .since = release::mindspeed(26, 0),
    .before = release::mindspeed(26, 1),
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
  k_param_gather,
  variant_of(k_param_gather,
             {
               .stacks = k_mindspeed,
               .before = release::mindspeed(26, 0),
               .why = "The context in which FP8 parameters are created looks up a format that the stand-in for "
                      "Transformer Engine lacks, so the first layer dies with an AttributeError.",
               .upstream = k_megatron_context,
               .good = "--use-distributed-optimizer",
             }),
  Rule{
    .name = "fp8-recipe-not-implemented",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::mindspeed(26, 0),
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
  k_not_ported,
  variant_of(
    k_not_ported,
    {
      .stacks = k_llm,
      .before = release::mindspeed(26, 0),
      .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/transformer_block.py:transformer_block_forward",
      .upstream_names = "fp8",
    }),
};

const Registration k_registration(part::ascend_fp8, k_steps);

}  // namespace
}  // namespace trainplan::features::ascend_fp8
