// Flags that the parser still knows, only so that validation can refuse them.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::deprecated_flags {
namespace {

void refuse_renamed(Context& c, IntFlag old_name, IntFlag new_name) {
  if (!c.has(old_name)) {
    return;
  }
  Finding& finding = c.report(old_name, "{} has been replaced by {}", c.spelling(old_name), c.spelling(new_name));
  if (!c.is_given(new_name) && c.is_known(old_name)) {
    finding.fix({Edit(old_name, Value()), Edit(new_name, c[old_name])});
  }
  finding.fix_by_removing(old_name);
}

constexpr Step k_steps[] = {
  Rule{
    .name = "batch-size-flag-retired",
    .moment = Moment::arguments,
    .why = "The batch is now described by two flags, --micro-batch-size and --global-batch-size, and the old name "
           "stops the job.",
    .upstream = k_validate_args,
    .upstream_names = "batch_size",
    .bad = "--batch-size 4",
    .good = "--micro-batch-size 4",
    .check = [](Context& c) { refuse_renamed(c, flag::batch_size, flag::micro_batch_size); },
  },
  Rule{
    .name = "model-parallel-size-flag-retired",
    .moment = Moment::arguments,
    .why = "The old name dates from when tensor parallelism was the only kind, and it stops the job.",
    .upstream = k_validate_args,
    .upstream_names = "model_parallel_size",
    .bad = "--model-parallel-size 2",
    .good = "--tensor-model-parallel-size 2",
    .check = [](Context& c) { refuse_renamed(c, flag::model_parallel_size, flag::tensor_model_parallel_size); },
  },
  Rule{
    .name = "warmup-flag-retired",
    .moment = Moment::arguments,
    .why = "Warm-up is now given as a fraction, in iterations or in samples, and the old name stops the job.",
    .upstream = k_validate_args,
    .upstream_names = "warmup",
    .bad = "--warmup 10",
    .good = "--lr-warmup-iters 10",
    .check =
      [](Context& c) {
        if (c.has(flag::warmup)) {
          c.report(flag::warmup, "--warmup has been replaced by --lr-warmup-fraction and --lr-warmup-iters")
            .fix_by_removing(flag::warmup);
        }
      },
  },
  Rule{
    .name = "checkpoint-activations-flag-retired",
    .moment = Moment::arguments,
    .why = "Megatron prints a notice and exits with status 0, so the job looks as if it had succeeded.",
    .upstream = k_validate_args,
    .upstream_names = "checkpoint_activations",
    .bad = "--checkpoint-activations",
    .good = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (c.on(flag::checkpoint_activations)) {
          c.report(flag::checkpoint_activations, "--checkpoint-activations makes the job exit before it trains")
            .fix({Edit(flag::checkpoint_activations, Value()), Edit(flag::recompute_granularity, "full"),
                  Edit(flag::recompute_method, "uniform"), Edit(flag::recompute_num_layers, 1)})
            .fix_by_removing(flag::checkpoint_activations);
        }
      },
  },
};

const Registration k_registration({.id = feature::deprecated_flags, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::deprecated_flags
