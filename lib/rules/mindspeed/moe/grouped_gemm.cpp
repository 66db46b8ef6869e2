// --moe-grouped-gemm on Ascend: all of a rank's experts in one matrix multiplication.

#include "rules/two_flag_checks.hpp"

namespace trainplan::features::moe_grouped_gemm {
namespace {

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.moe.experts.GroupedMLP", "MindSpeedGmmExperts"},
  {"megatron.core.transformer.moe.legacy_a2a_token_dispatcher.MoEAlltoAllSEQTokenDispatcher.preprocess",
   "ascend_gmm_preprocess"},
  {"megatron.core.fusions.fused_bias_swiglu.weighted_bias_swiglu_impl",
   "mindspeed_groupedmlp_weighted_bias_swiglu_impl"},
};

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "gemm-gradient-fusion-without-grouped-gemm",
    .why = "The fusion is a mode of the grouped kernel's backward pass.",
    .upstream = "MindSpeed:mindspeed/features_manager/moe/gmm.py:validate_args",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--gemm-gradient-accumulation-fusion",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--gemm-gradient-accumulation-fusion",
    .check = needs<flag::gemm_gradient_accumulation_fusion, flag::moe_grouped_gemm>,
  },
};

const Registration k_registration({
  .id = feature::moe_grouped_gemm,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::moe_grouped_gemm); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::moe_grouped_gemm
