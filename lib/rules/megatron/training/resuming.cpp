// What goes wrong when a job takes up an optimizer's state. These are warnings, since `--load` may find no checkpoint.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::resuming {
namespace {

bool loads_optimizer(Reader& c) {
  return c.is_set(flag::load) && !c.on(flag::no_load_optim) && !c.on(flag::finetune);
}

void check_override(Context& c) {
  if (c.on(flag::override_opt_param_scheduler) && loads_optimizer(c)) {
    c.report(flag::override_opt_param_scheduler,
             "{} cannot change --lr or --min-lr while the optimizer's state is loaded",
             c.spelling(flag::override_opt_param_scheduler))
      .also(flag::lr)
      .help("to change either rate, add --no-load-optim; the schedule's lengths and style can be changed without it");
  }
}

constexpr Rule k_override{
  .name = "scheduler-override-keeps-old-rate",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::training,
  .before = release::megatron(0, 19),
  .when = "from the first step after resuming",
  .why =
    "The optimizer's parameter groups are loaded with the peak and the lowest rate of the earlier run, and the "
    "scheduler prefers those to its own.",
  .upstream = "Megatron-LM:megatron/core/optimizer_param_scheduler.py:OptimizerParamScheduler.get_lr",
  .upstream_names = "param_group",
  .bad = "--load out --override-opt_param-scheduler",
  .good = "--load out --override-opt_param-scheduler --no-load-optim",
  .check = check_override,
};

constexpr Rule k_sgd{
  .name = "sgd-cannot-resume",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::optimizer,
  .stacks = k_megatron | k_mindspeed,
  .when = "when the checkpoint is loaded",
  .why =
    "A distributed checkpoint is loaded into state that is made first, and only Adam has a function to make it. "
    "The job stops with a TypeError as soon as --load finds optimizer state.",
  .upstream = "Megatron-LM:megatron/core/optimizer/optimizer.py:Float16OptimizerWithFloat16Params.sharded_state_dict",
  .upstream_names = "init_state_fn",
  .bad = "--optimizer sgd --load out --ckpt-format torch_dist",
  .good = "--optimizer sgd --load out --ckpt-format torch",
  .check =
    [](Context& c) {
      if (c.is(flag::optimizer, "sgd") && loads_optimizer(c) && c.on(flag::use_dist_ckpt) &&
          c.is(flag::ckpt_format, "torch_dist") && !c.on(flag::use_distributed_optimizer)) {
        c.report(flag::optimizer, "--optimizer sgd cannot load its state from a checkpoint in the torch_dist format")
          .also(flag::ckpt_format)
          .fix(flag::ckpt_format, "torch")
          .fix(flag::no_load_optim, true);
      }
    },
};

constexpr Rule k_empty_first_stage{
  .name = "first-stage-without-layers-cannot-resume",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::optimizer,
  .stacks = k_megatron | k_mindspeed,
  .when = "when the checkpoint is loaded",
  .why =
    "The list of the optimizer's parameter groups is saved by the first rank alone. A rank with only the "
    "embedding has fewer than the others, so the job stops as soon as --load finds optimizer state.",
  .upstream = "Megatron-LM:megatron/core/dist_checkpointing/dict_utils.py:merge",
  .bad = "--pipeline-model-parallel-size 4 --account-for-embedding-in-pipeline-split --load out --num-layers 3",
  .good = "--pipeline-model-parallel-size 4 --account-for-embedding-in-pipeline-split --load out --num-layers 7",
  .check =
    [](Context& c) {
      if (!loads_optimizer(c) || !c.is(flag::ckpt_format, "torch_dist") || c.on(flag::use_distributed_optimizer) ||
          !architecture::is_known_model(c)) {
        return;
      }
      const Placement placement = place_layers(c);
      if (std::ranges::all_of(placement.front(), [](const ChunkLayers& chunk) { return chunk.count == 0; })) {
        c.report(flag::pipeline_model_parallel_size,
                 "the first stage has no layers, so torch_dist cannot load the optimizer's state")
          .missing(flag::ckpt_format)
          .fix(flag::ckpt_format, "torch");
      }
    },
};

constexpr Step k_steps[] = {
  k_override,
  variant_of(
    k_override,
    {.since = release::megatron(0, 19),
     .when = "when the checkpoint is loaded",
     .why = "The optimizer's parameter groups are matched to the checkpoint's by their peak and lowest rate, so "
            "the job stops if either has changed.",
     .upstream = "Megatron-LM:megatron/core/optimizer/optimizer.py:_filter_and_reorder_param_groups"}),
  k_sgd,
  // Until then MindSpeed-LLM always uses the torch format.
  variant_of(k_sgd, {.stacks = k_llm, .since = release::llm(26, 1)}),
  k_empty_first_stage,
  // Until then MindSpeed-LLM always uses the torch format.
  variant_of(k_empty_first_stage, {.stacks = k_llm, .since = release::llm(26, 1)}),
};

const Registration k_registration(part::resuming, k_steps);

}  // namespace
}  // namespace trainplan::features::resuming
