// --compress-optimizer: Adam's two moments stay compressed between steps.

#include "engine/context.hpp"
#include "job/optimizer_state.hpp"
#include "rules/mindspeed/memory/hans.hpp"

namespace trainplan::features::compress_optimizer {
namespace {

constexpr PatchRow k_patches[] = {
  {"mindspeed.optimizer.adamw.AdamW.step", "compress_optimizer_step"},
  {"mindspeed.core.optimizer.adamw.AdamW.step", "compress_optimizer_step"},
};

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  // The validator asks for the operators even where the feature is not installed.
  Rewrite{.apply =
            [](Context& c) {
              if (c.on(flag::compress_optimizer)) {
                need_hans_operators(c);
              }
            }},
  Rule{
    .name = "compress-optimizer-with-ema-adamw",
    .moment = Moment::train,
    .during = During::training,
    .when = "the job runs, but compresses nothing",
    .why = "The feature declares the EMA AdamW optimizer incompatible. Its check looks for an attribute that no flag "
           "sets and so never fires, and the job runs with its moments uncompressed.",
    .upstream = "MindSpeed:mindspeed/features_manager/compress/compress.py:validate_args",
    .bad = "--compress-optimizer --optimizer-selection fused_ema_adamw",
    .good = "--compress-optimizer --optimizer-selection fused_adamw",
    .check =
      [](Context& c) {
        if (c.on(flag::compress_optimizer) && c.is(flag::optimizer_selection, "fused_ema_adamw")) {
          c.report(flag::optimizer_selection,
                   "--compress-optimizer cannot be used with --optimizer-selection fused_ema_adamw")
            .also(flag::compress_optimizer)
            .fix(flag::optimizer_selection, "fused_adamw")
            .fix_by_removing(flag::compress_optimizer);
        }
      },
  },
  Rule{
    .name = "compress-optimizer-not-applied",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "Compression replaces the step of MindSpeed's own AdamW class, and leaves every other optimizer as it is.",
    .upstream = "MindSpeed:mindspeed/features_manager/compress/compress.py:register_patches",
    .bad = "--compress-optimizer --optimizer-selection fused_torch_adamw",
    .good = "--compress-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::compress_optimizer) && c.is_installed(feature::compress_optimizer) &&
            !c.is(flag::optimizer_selection, "fused_ema_adamw") && !compresses_optimizer_state(c)) {
          c.report(flag::compress_optimizer, "--compress-optimizer has no effect, because the job's optimizer is {}",
                   c[flag::optimizer_class])
            .fix_by_removing(flag::optimizer_selection)
            .fix_by_removing(flag::compress_optimizer);
        }
      },
  },
  Rule{
    .name = "compress-optimizer-with-save",
    .moment = Moment::train,
    .during = During::saving,
    .why = "A compressed moment is a holder object, not a tensor. The distributed optimizer and the distributed "
           "checkpoint formats call tensor methods on it when they save.",
    .upstream = "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:get_parameter_state_dp_zero",
    .bad = "--compress-optimizer --use-distributed-optimizer --save ckpt --save-interval 50",
    .good = "--compress-optimizer --use-distributed-optimizer --save ckpt --save-interval 50 --no-save-optim",
    .check =
      [](Context& c) {
        if (compresses_optimizer_state(c) && !c.on(flag::no_save_optim) &&
            (c.on(flag::use_distributed_optimizer) || c.on(flag::use_dist_ckpt))) {
          c.report(flag::compress_optimizer, "the optimizer's state cannot be saved while --compress-optimizer is on")
            .also(flag::save)
            .missing(flag::no_save_optim)
            .fix(flag::no_save_optim, true)
            .fix_by_removing(flag::compress_optimizer)
            .note("a checkpoint without the optimizer's state resumes with fresh moments");
        }
      },
  },
};

const Registration k_registration({
  .id = feature::compress_optimizer,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::compress_optimizer); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::compress_optimizer
