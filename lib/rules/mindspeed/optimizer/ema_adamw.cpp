// --optimizer-selection fused_ema_adamw: AdamW that also keeps a moving average of the weights.

#include "rules/optimizer_choice.hpp"

namespace trainplan::features::ema_adamw {
namespace {

constexpr Step k_steps[] = {
  Patches{.is_early = true, .apply = [](Context& c) { c.patch("apex.optimizers.FusedAdam", "FusedEmaAdamW"); }},
  Rule{
    .name = "ema-decay-out-of-range",
    .moment = Moment::pre_validate,
    .why = "The decay is the share of the old average that each step keeps. A value above 1 stops the job even when "
           "another optimizer is selected.",
    .upstream = "MindSpeed:mindspeed/features_manager/optimizer/fused_ema_adamw_feature.py:pre_validate_args",
    .bad = "--optimizer-selection fused_ema_adamw --ema-decay 1.5",
    .good = "--optimizer-selection fused_ema_adamw --ema-decay 0.999",
    .check =
      [](Context& c) {
        if (c[flag::ema_decay] > 1 || (c[flag::ema_decay] < 0 && selects_ema(c))) {
          c.report(flag::ema_decay, "{} is not between 0 and 1", c.shown(flag::ema_decay))
            .fix_by_removing(flag::ema_decay);
        }
      },
  },
  Rule{
    .name = "ema-adamw-with-distributed-checkpoint",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_mindspeed,
    .why = "To save the averaged weights of a one-chunk model in a distributed format, MindSpeed calls a method that "
           "no model has: its name is misspelt.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/fused_ema_adamw/adaptor.py:get_ema_model",
    .bad = "--optimizer-selection fused_ema_adamw --save out --save-interval 50",
    .good = "--optimizer-selection fused_ema_adamw --save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::optimizer_selection) && c.on(flag::use_dist_ckpt) &&
            c.value_or(flag::virtual_pipeline_model_parallel_size, 1) == 1 && !c.has(flag::schedules_method)) {
          c.report(flag::optimizer_selection, "the EMA optimizer cannot write checkpoints in the {} format",
                   c[flag::ckpt_format])
            .also(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
  Rule{
    .name = "ema-weights-not-saved",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_llm,
    .when = "at the first checkpoint",
    .why = "MindSpeed-LLM saves with a function of its own, which never calls the one that adds the averaged model to "
           "a checkpoint.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/checkpointing.py:save_checkpoint_wrapper",
    .bad = "--optimizer-selection fused_ema_adamw --save out --save-interval 50",
    .good = "--save out --save-interval 50",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::optimizer_selection)) {
          c.report(flag::optimizer_selection, "the checkpoints will hold no averaged model (`ema_model`)")
            .help("the average survives only inside the optimizer's state");
        }
      },
  },
  Rule{
    .name = "ema-adamw-cannot-resume",
    .severity = Severity::warning,
    .moment = Moment::train,
    .when = "when the checkpoint is loaded",
    .why = "The EMA loader for the distributed optimizer lacks a keyword that Megatron always passes, so the job "
           "stops with a TypeError as soon as --load finds optimizer state.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/fused_ema_adamw/adaptor.py:load_ema_state_from_dp_zero",
    .bad = "--optimizer-selection fused_ema_adamw --use-distributed-optimizer --ckpt-format torch --load out",
    .good = "--optimizer-selection fused_ema_adamw --use-distributed-optimizer --ckpt-format torch --load out "
            "--no-load-optim",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::optimizer_selection) && c.has(flag::load) &&
            c.on(flag::use_distributed_optimizer) && !c.on(flag::use_dist_ckpt) && !c.on(flag::no_load_optim) &&
            !c.on(flag::finetune)) {
          c.report(flag::load, "the distributed EMA optimizer cannot load its state from a checkpoint")
            .also(flag::optimizer_selection)
            .fix(flag::no_load_optim, true);
        }
      },
  },
  Rule{
    .name = "ema-adamw-loses-average-on-resume",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .since = release::llm(26, 1),
    .when = "in the first step after resuming",
    .why = "The torch_dist format loads only the state that Adam has. The optimizer then finds its moments and no "
           "average, so the job stops with a KeyError as soon as --load finds optimizer state.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/fused_ema_adamw/fused_ema_adamw.py:FusedEmaAdamW.step",
    .bad = "--optimizer-selection fused_ema_adamw --load out --save out --save-interval 50",
    .good = "--optimizer-selection fused_ema_adamw --load out --save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::optimizer_selection) && c.is_set(flag::load) &&
            c.is(flag::ckpt_format, "torch_dist") && !c.on(flag::no_load_optim) && !c.on(flag::finetune)) {
          c.report(flag::load, "the EMA optimizer cannot resume from a checkpoint in the torch_dist format")
            .also(flag::optimizer_selection)
            .missing(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::optimizer_selection,
  .is_installed = [](Reader& c) { return selects_ema(c) && is_enabled_by(c, flag::optimizer_selection); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::ema_adamw
