// The batch sizes of evaluation, which may differ from those of training.

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/rampup.hpp"
#include "job/schedule.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::evaluation_sizes {
namespace {

constexpr IntFlag k_global = flag::eval_global_batch_size;
constexpr IntFlag k_micro = flag::eval_micro_batch_size;
constexpr Release k_with_own_sizes = release::megatron(0, 18);

template <const IntFlag& k_size, const IntFlag& k_of_training>
constexpr Rewrite k_default{
  .moment = Moment::arguments,
  .since = k_with_own_sizes,
  .sets = {k_size},
  .because = "evaluation takes the size of training by default",
  .apply =
    [](Context& c) {
      if (!c.has(k_size)) {
        c.set(k_size, c[k_of_training]);
      }
    },
};

void check_division(Context& c) {
  // With the sizes of training, global-batch-not-divisible says the same.
  if (!c.is_given(k_global) && !c.is_given(k_micro) && !c.on(flag::decrease_batch_size_if_needed)) {
    return;
  }
  if (c[k_micro] == 0) {
    c.report(k_micro, "--eval-micro-batch-size must be at least 1").invalidates(k_micro).fix_by_removing(k_micro);
    return;
  }
  const Int pass = c[k_micro] * c[flag::data_parallel_size];
  if (c[k_global] % pass == 0) {
    return;
  }
  const IntFlag whole = c.is_given(k_global) ? k_global : flag::global_batch_size;
  const IntFlag part = c.is_given(k_micro) ? k_micro : flag::micro_batch_size;
  Finding& finding = c.report(c.is_given(k_micro) && !c.is_given(k_global) ? part : whole,
                              "an evaluation batch of {} is not a multiple of {} (micro batch {} x DP {})", c[whole],
                              pass, c[part], c[flag::data_parallel_size]);
  if (c.on(flag::decrease_batch_size_if_needed)) {
    finding.note("--decrease-batch-size-if-needed rounds only the batch of training");
  }
  if (c[k_global] > pass) {
    finding.fix(k_global, c[k_global] - c[k_global] % pass);
  }
  finding.fix(k_global, pass).fix_to_divisor(part, c[k_global]).invalidates(k_global);
}

void check_interleaving(Context& c) {
  // With the sizes of training, the rules about its schedule say the same.
  const bool has_own_sizes = c.is_given(k_global) || c.is_given(k_micro) || rampup::follows_schedule(c);
  if (!has_own_sizes || !runs_megatron_interleaving(c) || !runs(c, During::datasets)) {
    return;
  }
  const Int pass = c[k_micro] * (rampup::pass_size(c) / c[flag::micro_batch_size]);
  const Schedule step{.kind = Schedule::Kind::interleaved,
                      .stages = c[flag::pipeline_model_parallel_size].value(),
                      .microbatches = (c[k_global] / pass).value(),
                      .group = microbatch_group_size(c).value()};
  if (step.group >= step.stages && !step.can_run()) {
    c.report(k_global, "an evaluation batch of {} makes {}, but the interleaved schedule takes groups of {}",
             c[k_global], counted(step.microbatches, "microbatch"), step.group)
      .fix(k_global, round_up(c[k_global], pass * step.group));
  }
}

constexpr Step k_steps[] = {
  k_default<k_global, flag::global_batch_size>,
  k_default<k_micro, flag::micro_batch_size>,
  Rule{
    .name = "evaluation-batch-not-divisible",
    .moment = Moment::arguments,
    .since = k_with_own_sizes,
    .why = "An evaluation step is a whole number of passes too. Megatron tests that even if nothing is evaluated.",
    .upstream = k_validate_args,
    .upstream_names = "eval_global_batch_size",
    .bad = "--eval-global-batch-size 12",
    .good = "--eval-global-batch-size 16",
    .check = check_division,
  },
  Rule{
    .name = "evaluation-batch-does-not-fill-pipeline",
    .moment = Moment::train,
    .during = During::evaluation,
    .since = release::megatron(0, 18),
    .why = "Evaluation runs the interleaved schedule too. Beside a batch-size schedule, its batch defaults to one "
           "microbatch on each rank.",
    .upstream =
      "Megatron-LM:megatron/core/pipeline_parallel/schedules.py:forward_backward_pipelining_with_interleaving",
    .upstream_names = "microbatch_group_size_per_vp_stage",
    .bad = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --eval-iters 10 "
           "--eval-global-batch-size 2",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --eval-iters 10 "
            "--eval-global-batch-size 8",
    .check = check_interleaving,
  },
};

const Registration k_registration({.id = feature::evaluation_sizes, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::evaluation_sizes
