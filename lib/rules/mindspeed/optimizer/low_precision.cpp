// --quant-states and --quant-grads: Adam's moments in 8 bits, and gradients in 16.

#include "rules/optimizer_choice.hpp"
#include "rules/two_flag_checks.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::low_precision {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/optimizer/low_precision_optimizer_feature.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.optimizer.optimizer.MixedPrecisionOptimizer.prepare_grads", "prepare_grads_impl", true},
  {"megatron.core.optimizer.optimizer.MixedPrecisionOptimizer.step_with_ready_grads", "step_with_ready_grads_impl",
   true},
  {"megatron.core.optimizer.optimizer.MixedPrecisionOptimizer.step", "mixed_precision_optimizer_step_impl", true},
  {"megatron.core.distributed.finalize_model_grads._allreduce_position_embedding_grads",
   "_allreduce_position_embedding_grads"},
  {"megatron.core.distributed.finalize_model_grads._allreduce_layernorm_grads", "_allreduce_layernorm_grads"},
  {"megatron.core.distributed.finalize_model_grads._allreduce_conditional_embedding_grads",
   "_allreduce_conditional_embedding_grads"},
};

constexpr PatchRow k_gradient_patches[] = {
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer._collect_main_grad_data_for_unscaling",
   "collect_main_grad_data_for_unscaling_quant", true},
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer._copy_model_grads_to_main_grads",
   "copy_model_grads_to_main_grads_quant", true},
  {"megatron.core.optimizer.optimizer.Float16OptimizerWithFloat16Params._copy_model_grads_to_main_grads",
   "copy_model_grads_to_main_grads", true},
  {"megatron.core.optimizer.optimizer.MixedPrecisionOptimizer._unscale_main_grads_and_check_for_nan",
   "unscale_main_grads_and_check_for_nan", true},
  {"megatron.core.optimizer.optimizer.MegatronOptimizer.get_main_grads_for_grad_norm", "get_main_grads_for_grad_norm",
   true},
  {"megatron.core.optimizer.clip_grads.get_grad_norm_fp32", "get_grad_norm_fp32", true},
};

constexpr Rule k_fused_overlap_accumulation{
  .name = "quant-grads-with-fused-overlap-accumulation",
  .before = release::mindspeed(26, 1),
  .why =
    "Under --moe-fb-overlap the fused kernel adds weight gradients straight into an fp32 buffer, which "
    "--quant-grads has made fp16.",
  .upstream = k_validator,
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-fb-overlap --quant-grads",
  .good = "--quant-grads",
  .check =
    [](Context& c) {
      if (c.on(flag::quant_grads) && c.on(flag::moe_fb_overlap) && c.on(flag::gradient_accumulation_fusion)) {
        c.report(flag::quant_grads, "--quant-grads with --moe-fb-overlap needs --no-gradient-accumulation-fusion")
          .missing(flag::gradient_accumulation_fusion)
          .fix(flag::gradient_accumulation_fusion, false)
          .fix_by_removing(flag::quant_grads);
      }
    },
};

void patch_steps_and_reductions(Context& c) {
  c.patch(k_patches);
  // MindSpeed-LLM's router brings its own version from 26.1 on.
  if (!c.is_since(release::llm(26, 1))) {
    c.patch("megatron.core.distributed.finalize_model_grads._update_router_expert_bias", "_update_router_expert_bias");
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = patch_steps_and_reductions},
  Patches{.stacks = k_mindspeed,
          .apply =
            [](Context& c) {
              c.patch("megatron.core.distributed.finalize_model_grads._allreduce_word_embedding_grads",
                      "_allreduce_word_embedding_grads");
            }},
  Patches{.apply =
            [](Context& c) {
              if (c.on(flag::quant_grads)) {
                c.patch(k_gradient_patches);
              }
            }},
  k_fused_overlap_accumulation,
  variant_of(
    k_fused_overlap_accumulation,
    {
      .stacks = k_llm,
      .since = release::llm(26, 1),
      .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/low_precision/low_precision_optimizer_feature.py:"
                  "validate_args",
    }),
  Rule{
    .name = "quant-grads-with-fused-accumulation",
    .stacks = k_mindspeed,
    .since = release::mindspeed(26, 1),
    .why =
      "The fused kernel, which is on by default, adds weight gradients straight into an fp32 buffer. --quant-grads "
      "has made that buffer fp16.",
    .upstream = k_validator,
    .bad = "--quant-grads",
    .good = "--quant-grads --no-gradient-accumulation-fusion",
    .check = excludes<flag::quant_grads, flag::gradient_accumulation_fusion>,
  },
  Rule{
    .name = "quantized-optimizer-with-swap-optimizer",
    .since = release::mindspeed(26, 1),
    .why = "Swapping frees the optimizer's state between steps, and the low-precision AdamW does not fetch it back.",
    .upstream = k_validator,
    .bad = "--quant-states fp8 --swap-optimizer --use-distributed-optimizer",
    .good = "--quant-states fp8 --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (const auto quantizer = flag_quantizing_optimizer(c)) {
          c.require_off(*quantizer, flag::swap_optimizer);
        }
      },
  },
  Rule{
    .name = "quantized-optimizer-unsupported",
    .moment = Moment::train,
    .during = During::optimizer,
    .why = "The low-precision optimizer is an AdamW whose state stays on the device.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/low_precision/quant_optimizer_hooks.py:"
                "optimizer_config_post_init_wrapper",
    .bad = "--quant-states fp8 --optimizer sgd",
    .good = "--quant-states fp8",
    .check =
      [](Context& c) {
        if (const auto quantizer = flag_quantizing_optimizer(c)) {
          c.require_one_of(*quantizer, flag::optimizer, {"adam"});
          c.require_off(*quantizer, flag::optimizer_cpu_offload);
        }
      },
  },
  Rule{
    .name = "quantized-optimizer-overrides-selection",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the optimizer is built",
    .why = "Either quantization flag builds the low-precision AdamW directly, without asking which optimizer was "
           "selected.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/low_precision/quant_optimizer_hooks.py:"
                "_build_mindspeed_quant_optimizer",
    .bad = "--quant-states fp8 --optimizer-selection fused_torch_adamw",
    .good = "--quant-states fp8",
    .check =
      [](Context& c) {
        const auto quantizer = flag_quantizing_optimizer(c);
        if (const auto chosen = quantizer ? flag_choosing_another_adam(c) : std::nullopt; chosen != quantizer) {
          c.report(*chosen, "{} is ignored: {} brings its own optimizer", c.shown(*chosen), c.spelling(*quantizer))
            .fix_by_removing(*chosen);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::low_precision_optimizer,
  .is_installed = [](Reader& c) { return flag_quantizing_optimizer(c).has_value(); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::low_precision
