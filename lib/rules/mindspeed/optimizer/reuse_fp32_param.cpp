// --reuse-fp32-param: the bf16 weights share storage with the upper halves of their fp32 masters.

#include "rules/optimizer_choice.hpp"

namespace trainplan::features::reuse_fp32_param {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/memory/reuse_fp32_param.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.optimizer.optimizer.MixedPrecisionOptimizer.prepare_grads", "prepare_grads"},
  {"megatron.core.optimizer.optimizer.MixedPrecisionOptimizer.step_with_ready_grads", "step_with_ready_grads"},
};

// The validator's ban on --overlap-param-gather with legacy models is left out: Megatron has refused that pair by then.
constexpr Step k_steps[] = {
  Patches{.apply =
            [](Context& c) {
              // These two features bring their own versions of the patches.
              if (!c.is_installed(feature::low_precision_optimizer) && !c.is_installed(feature::high_availability)) {
                c.patch(k_patches);
              }
            }},
  Rule{
    .name = "reuse-fp32-param-without-bf16",
    .why = "The sharing works because a bf16 number is exactly the upper half of an fp32 one.",
    .upstream = k_validator,
    .bad = "--reuse-fp32-param without --bf16",
    .good = "--reuse-fp32-param",
    .check =
      [](Context& c) {
        if (c.on(flag::reuse_fp32_param)) {
          c.require_on(flag::reuse_fp32_param, flag::bf16);
        }
      },
  },
  Rule{
    .name = "reuse-fp32-param-with-ema-adamw",
    .why = "The EMA optimizer exchanges the master weights for their average when it saves, which would break the "
           "model's weights that share their storage.",
    .upstream = k_validator,
    .bad = "--reuse-fp32-param --optimizer-selection fused_ema_adamw",
    .good = "--reuse-fp32-param",
    .check =
      [](Context& c) {
        if (c.on(flag::reuse_fp32_param) && selects_ema(c)) {
          c.require_off(flag::reuse_fp32_param, flag::optimizer_selection);
        }
      },
  },
  Rule{
    .name = "reuse-fp32-param-with-custom-fsdp",
    .moment = Moment::train,
    .during = During::optimizer,
    .why = "The sharing is set up in the distributed optimizer's buffers. Under Megatron's FSDP that optimizer has "
           "none, which is an AttributeError.",
    .upstream =
      "MindSpeed:mindspeed/core/memory/reuse_param/adaptor.py:reuse_fp32_param_distrib_optimizer_init_wrapper",
    .bad = "CUDA_DEVICE_MAX_CONNECTIONS=8 --reuse-fp32-param --use-distributed-optimizer --use-custom-fsdp "
           "--data-parallel-sharding-strategy optim_grads_params --no-gradient-accumulation-fusion",
    .good = "--reuse-fp32-param --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::reuse_fp32_param) && c.on(flag::use_distributed_optimizer)) {
          c.require_off(flag::reuse_fp32_param, flag::use_custom_fsdp);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::reuse_fp32_param,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::reuse_fp32_param); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::reuse_fp32_param
