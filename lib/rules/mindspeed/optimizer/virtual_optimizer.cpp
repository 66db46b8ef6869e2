// --virtual-optimizer: Adam's moments live in host memory that the device addresses directly.

#include "rules/optimizer_choice.hpp"

namespace trainplan::features::virtual_optimizer {
namespace {

constexpr PatchRow k_patches[] = {
  {"mindspeed.optimizer.adamw.AdamW.step", "virtual_optimizer_step"},
  {"mindspeed.core.optimizer.adamw.AdamW.step", "virtual_optimizer_step"},
};

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rewrite{
    .apply =
      [](Context& c) {
        if (c.has(flag::virtual_optimizer)) {
          c.need_from_machine("torch_npu.empty_with_swapped_memory");
        }
      },
  },
  Rule{
    .name = "virtual-optimizer-with-ema-adamw",
    .moment = Moment::train,
    .during = During::training,
    .when = "the job runs, but keeps all of its optimizer state on the device",
    .why = "The feature declares the pair incompatible, but its check looks for an attribute that no flag sets. The "
           "EMA optimizer has a step of its own, so all of its state stays on the device.",
    .upstream = "MindSpeed:mindspeed/features_manager/optimizer/virtual_optimizer.py:validate_args",
    .bad = "--virtual-optimizer all --optimizer-selection fused_ema_adamw",
    .good = "--virtual-optimizer all",
    .check =
      [](Context& c) {
        if (c.has(flag::virtual_optimizer) && selects_ema(c)) {
          c.require_off(flag::virtual_optimizer, flag::optimizer_selection);
        }
      },
  },
  Rule{
    .name = "virtual-optimizer-ignored",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "in the first step",
    .why = "The feature works by replacing the step of MindSpeed's default AdamW. Any other optimizer keeps its state "
           "on the device.",
    .upstream = "MindSpeed:mindspeed/features_manager/optimizer/virtual_optimizer.py:register_patches",
    .bad = "--virtual-optimizer all --optimizer-selection fused_torch_adamw",
    .good = "--virtual-optimizer all",
    .check =
      [](Context& c) {
        if (!c.is_installed(feature::virtual_optimizer) || selects_ema(c)) {
          return;
        }
        if (const auto other = c.is(flag::optimizer, "sgd") ? flag::optimizer : flag_choosing_another_adam(c)) {
          c.report(flag::virtual_optimizer, "--virtual-optimizer saves no memory with {}", c.shown(*other))
            .fix_by_removing(*other);
        }
      },
  },
  Rule{
    .name = "virtual-optimizer-sizes-do-not-match-pp",
    .moment = Moment::train,
    .during = During::training,
    .why = "The flag takes one size for all pipeline stages or one for each, and is first read when the optimizer "
           "makes its state.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/virtual_optimizer/virtual_adam.py:get_swap_memory_size",
    .bad = "--pipeline-model-parallel-size 4 --virtual-optimizer 2 1",
    .good = "--pipeline-model-parallel-size 4 --virtual-optimizer 2 2 1 1",
    .check =
      [](Context& c) {
        if (!c.is_installed(feature::virtual_optimizer) || !c.is(flag::optimizer, "adam") ||
            flag_choosing_another_adam(c)) {
          return;
        }
        const std::vector<double> sizes = c[flag::virtual_optimizer];
        if (sizes.size() > 1 && c[flag::pipeline_model_parallel_size] != sizes.size()) {
          c.report(flag::virtual_optimizer, "--virtual-optimizer has {} sizes, but the pipeline's size is {}",
                   sizes.size(), c[flag::pipeline_model_parallel_size])
            .fix(flag::virtual_optimizer, Value(Value::List{Value(sizes.front())}));
        }
      },
  },
};

const Registration k_registration({
  .id = feature::virtual_optimizer,
  .is_installed = [](Reader& c) { return c.has(flag::virtual_optimizer) && c[flag::optimization_level] >= 2; },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::virtual_optimizer
