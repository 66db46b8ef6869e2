// --swap-optimizer: the optimizer's state waits on the host, and visits the device in portions during the step.

#include "job/optimizer_state.hpp"
#include "rules/optimizer_choice.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::swap_optimizer {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/optimizer/swap_optimizer_feature.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer", "SwapDistributedOptimizer"},
  {"mindspeed.core.optimizer.adamw.AdamW.step", "swap_adamw_step"},
};

void patch_optimizer(Context& c) {
  if (!c.is_since(release::mindspeed(26, 1)) || c.is(flag::optimizer, "adam")) {
    c.patch(k_patches);
  } else if (uses_emerging_optimizer(c)) {
    c.patch("mindspeed.core.optimizer.muon.emerging_optimizers.TensorParallelMuon.step", "swap_muon_step");
  }
}

bool saves_swapped_state(Reader& c) {
  return swaps_optimizer_state(c) && !c.on(flag::no_save_optim);
}

constexpr Rule k_another_adam{
  .name = "swap-optimizer-with-another-adam",
  .moment = Moment::train,
  .during = During::training,
  .since = release::mindspeed(26, 0),
  .why =
    "The device storage of the weights and moments is freed, and only the step of MindSpeed's default AdamW is "
    "patched to bring it back. Any other optimizer steps on empty tensors.",
  .upstream = "MindSpeed:mindspeed/core/optimizer/swap_optimizer/swap_optimizer.py:init_param_opt_state",
  .bad = "--swap-optimizer --use-distributed-optimizer --optimizer-selection fused_torch_adamw",
  .good = "--swap-optimizer --use-distributed-optimizer",
  .check =
    [](Context& c) {
      const auto other = swaps_optimizer_state(c) ? flag_choosing_another_adam(c) : std::nullopt;
      // From 26.1 on, validation refuses the quantized optimizer.
      if (other && !(c.is_since(release::mindspeed(26, 1)) && other == flag_quantizing_optimizer(c))) {
        c.require_off(flag::swap_optimizer, *other);
      }
    },
};

constexpr Rule k_distributed_checkpoint{
  .name = "swap-optimizer-with-distributed-checkpoint",
  .moment = Moment::train,
  .during = During::saving,
  .stacks = k_mindspeed,
  .why =
    "Only the torch format's writer knows where the swapped state is. Megatron's sharded writer looks on the "
    "device, and stops at an entry that the feature has set to None.",
  .upstream = "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:sharded_param_state_fs_model_space",
  .bad = "--swap-optimizer --use-distributed-optimizer --save out --save-interval 50",
  .good = "--swap-optimizer --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch",
  .check =
    [](Context& c) {
      if (saves_swapped_state(c) && c.is(flag::ckpt_format, "torch_dist") && c.on(flag::ckpt_fully_parallel_save)) {
        c.report(flag::swap_optimizer, "the swapped optimizer state cannot be saved in the torch_dist format")
          .also(flag::ckpt_format)
          .fix(flag::ckpt_format, "torch");
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.apply = patch_optimizer},
  Rule{
    .name = "swap-optimizer-with-reuse-fp32-param",
    .why = "One frees the fp32 master weights between steps, and the other keeps the model's weights inside them.",
    .upstream = k_validator,
    .bad = "--swap-optimizer --use-distributed-optimizer --reuse-fp32-param",
    .good = "--swap-optimizer --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::swap_optimizer)) {
          c.require_off(flag::swap_optimizer, flag::reuse_fp32_param);
        }
      },
  },
  Rule{
    .name = "swap-optimizer-without-distributed-optimizer",
    .since = release::mindspeed(26, 0),
    .why = "The swapping is done by a subclass of the distributed optimizer.",
    .upstream = k_validator,
    .bad = "--swap-optimizer",
    .good = "--swap-optimizer --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::swap_optimizer) && !uses_layer_wise_optimizer(c)) {
          c.require_on(flag::swap_optimizer, flag::use_distributed_optimizer);
        }
      },
  },
  Rule{
    .name = "swap-optimizer-step-without-state",
    .moment = Moment::train,
    .during = During::training,
    .before = release::mindspeed(26, 0),
    .why = "AdamW's step is replaced by one that looks every parameter up among the host copies. Only the distributed "
           "optimizer makes those, and only for the fp32 masters of 16-bit weights.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/swap_optimizer/swap_optimizer.py:swap_adamw_step",
    .bad = "--swap-optimizer",
    .good = "--swap-optimizer --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (!c.is_installed(feature::swap_optimizer) || !c.is(flag::optimizer_class, "AdamW")) {
          return;
        }
        c.require_on(flag::swap_optimizer, flag::use_distributed_optimizer);
        if (c.is(flag::params_dtype, "fp32")) {
          c.require_on(flag::swap_optimizer, flag::bf16);
        }
      },
  },
  k_another_adam,
  variant_of(
    k_another_adam,
    {
      .before = release::mindspeed(26, 0),
      .upstream = "MindSpeed:mindspeed/core/optimizer/swap_optimizer/swap_optimizer.py:opt_states_initialization",
    }),
  Rule{
    .name = "swap-optimizer-times-zero",
    .moment = Moment::train,
    .during = During::optimizer,
    .why = "The state's size is divided by this number to get the size of one portion.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/swap_optimizer/swap_optimizer.py:SwapDistributedOptimizer",
    .bad = "--swap-optimizer --use-distributed-optimizer --swap-optimizer-times 0",
    .good = "--swap-optimizer --use-distributed-optimizer --swap-optimizer-times 8",
    .check =
      [](Context& c) {
        if (swaps_optimizer_state(c) && c[flag::swap_optimizer_times] == 0) {
          c.report(flag::swap_optimizer_times, "the optimizer's state cannot be swapped in 0 portions")
            .fix_by_removing(flag::swap_optimizer_times);
        }
      },
  },
  Rule{
    .name = "swap-optimizer-with-custom-fsdp",
    .moment = Moment::train,
    .during = During::optimizer,
    .why = "The feature swaps the distributed optimizer's shards of the master weights. Under Megatron's FSDP that "
           "optimizer makes none, which is an AttributeError.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/swap_optimizer/swap_optimizer.py:opt_states_initialization",
    .bad = "CUDA_DEVICE_MAX_CONNECTIONS=8 --swap-optimizer --use-distributed-optimizer --use-custom-fsdp "
           "--data-parallel-sharding-strategy optim_grads_params --no-gradient-accumulation-fusion",
    .good = "--swap-optimizer --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (swaps_optimizer_state(c)) {
          c.require_off(flag::swap_optimizer, flag::use_custom_fsdp);
        }
      },
  },
  k_distributed_checkpoint,
  variant_of(k_distributed_checkpoint, {.stacks = k_llm, .since = release::llm(26, 1)}),
  Rule{
    .name = "swap-optimizer-saves-fp32-model",
    .moment = Moment::train,
    .during = During::saving,
    .since = release::mindspeed(26, 0),
    .why = "The save takes every master weight from the host. An fp32 weight is its own master and has no copy there, "
           "so the save stops with a KeyError.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/swap_optimizer/swap_optimizer.py:get_parameter_state_dp_zero",
    .bad = "--swap-optimizer --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch "
           "without --bf16",
    .good = "--swap-optimizer --use-distributed-optimizer --save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (saves_swapped_state(c) && c.is(flag::params_dtype, "fp32") && !c.on(flag::use_dist_ckpt) &&
            !c.on(flag::disable_gloo_group)) {
          c.report(flag::swap_optimizer, "--swap-optimizer cannot save the state of an fp32 model")
            .missing(flag::bf16)
            .fix(flag::bf16, true)
            .fix_by_removing(flag::swap_optimizer);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::swap_optimizer,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::swap_optimizer); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::swap_optimizer
