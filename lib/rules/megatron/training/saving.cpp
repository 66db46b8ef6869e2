// What goes wrong only when a checkpoint is due to be written or read.

#include "engine/context.hpp"
#include "job/training_run.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::saving {
namespace {

constexpr std::string_view k_save = "Megatron-LM:megatron/training/checkpointing.py:save_checkpoint";

/// A run that stops by --exit-interval or a timer never comes to the last save.
bool may_exit_early(Reader& c) {
  return c.on(flag::exit_duration_in_mins) ||
         (c.on(flag::exit_interval) && (!c.on(flag::train_iters) || c[flag::exit_interval] <= c[flag::train_iters]));
}

constexpr Rule k_serial_save_without_gloo{
  .name = "serial-save-without-gloo",
  .moment = Moment::train,
  .during = During::saving,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 15),
  .why =
    "Without the fully parallel save, even a distributed checkpoint collects the optimizer's state over Gloo "
    "groups. Validation tests only the format.",
  .upstream = "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:get_parameter_state_dp_zero",
  .bad =
    "--use-distributed-optimizer --save out --save-interval 50 --disable-gloo-process-groups "
    "--no-ckpt-fully-parallel-save",
  .good = "--use-distributed-optimizer --save out --save-interval 50 --disable-gloo-process-groups",
  .check =
    [](Context& c) {
      if (!c.on(flag::ckpt_fully_parallel_save) && !c.on(flag::enable_gloo_process_groups) &&
          !c.on(flag::disable_gloo_group) && c.on(flag::use_distributed_optimizer) &&
          c.is(flag::ckpt_format, "torch_dist") && !c.on(flag::no_save_optim)) {
        c.report(flag::ckpt_fully_parallel_save,
                 "--no-ckpt-fully-parallel-save needs the Gloo groups that are switched off")
          .fix_by_removing(flag::ckpt_fully_parallel_save)
          .fix_by_removing(flag::enable_gloo_process_groups);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "async-save-without-torch-dist",
    .moment = Moment::train,
    .during = During::saving,
    .why = "Only the torch_dist format can be written in the background, and from Megatron-LM 0.17 the other "
           "distributed ones. MindSpeed-LLM always saves in the torch "
           "format, whatever --ckpt-format says.",
    .upstream = k_save,
    .bad = "--save out --save-interval 50 --async-save --ckpt-format torch",
    .good = "--save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (c.on(flag::async_save) && (c.is_since(release::megatron(0, 17)) ? c.is(flag::ckpt_format, "torch")
                                                                            : !c.is(flag::ckpt_format, "torch_dist"))) {
          c.report(flag::async_save, "--async-save cannot write checkpoints in the {} format", c[flag::ckpt_format])
            .fix(flag::ckpt_format, "torch_dist")
            .fix_by_removing(flag::async_save);
        }
      },
  },
  Rule{
    .name = "save-interval-zero",
    .moment = Moment::train,
    .during = During::saving,
    .before = release::megatron(0, 14),
    .when = "after the last step, with nothing saved",
    .why = "Zero switches the periodic checkpoints off, but the test for the final one divides by it.",
    .upstream = "Megatron-LM:megatron/training/training.py:pretrain",
    .bad = "--save out --save-interval 0",
    .good = "--save out --save-interval 100",
    .check =
      [](Context& c) {
        if (c.value_or(flag::save_interval, 1) == 0 && !may_exit_early(c)) {
          c.report(flag::save_interval,
                   "--save-interval 0 ends the run with a ZeroDivisionError instead of a checkpoint")
            .help("to save only at the end, give an interval that is as long as the run");
        }
      },
  },
  Rule{
    .name = "non-persistent-checkpoint-type-missing",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_megatron | k_mindspeed,
    .when = "at the first non-persistent checkpoint",
    .why = "A non-persistent checkpoint is either global or local, and there is no default.",
    .upstream = k_save,
    .bad = "--save out --save-interval 50 --non-persistent-save-interval 10",
    .good = "--save out --save-interval 50 --non-persistent-save-interval 10 --non-persistent-ckpt-type global",
    .check =
      [](Context& c) {
        if (!c.on(flag::non_persistent_save_interval) || c.has(flag::non_persistent_ckpt_type)) {
          return;
        }
        // An ordinary checkpoint takes its place in the same iteration.
        const Int interval = c[flag::non_persistent_save_interval];
        if ((!c.on(flag::save_interval) || interval % c[flag::save_interval] != 0) &&
            interval <= c.value_or(flag::train_iters, interval)) {
          c.require_one_of(flag::non_persistent_save_interval, flag::non_persistent_ckpt_type, {"global", "local"});
        }
      },
  },
  Rule{
    .name = "save-interval-without-save",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "The interval does nothing without a directory to save to, and nothing checks for one. The run ends with no "
           "checkpoint.",
    .upstream = "Megatron-LM:megatron/training/training.py:checkpoint_and_decide_exit",
    .bad = "--save-interval 50",
    .good = "--save-interval 50 --save out",
    .check =
      [](Context& c) {
        if (c.has(flag::save) || !c.on(flag::save_interval) ||
            c[flag::save_interval] > c.value_or(flag::train_iters, c[flag::save_interval])) {
          return;
        }
        training_run::expect_in_input(c, flag::save);
        c.report(flag::save_interval, "{} writes no checkpoint, because there is no --save",
                 c.shown(flag::save_interval))
          .missing(flag::save)
          .help("add --save with a directory");
      },
  },
  k_serial_save_without_gloo,
  variant_of(k_serial_save_without_gloo, {.stacks = k_llm, .since = release::llm(26, 1)}),
  Rule{
    .name = "nothing-to-start-from",
    .severity = Severity::warning,
    .moment = Moment::train,
    .why = "The flag says how to use a checkpoint, and nothing checks that one is named. The job trains from random "
           "weights.",
    .upstream = "Megatron-LM:megatron/training/training.py:setup_model_and_optimizer",
    .bad = "--finetune",
    .good = "--finetune --load pretrained",
    .check =
      [](Context& c) {
        const Flag use = c.on(flag::moe_use_upcycling) ? flag::moe_use_upcycling : flag::finetune;
        if (c.on(use) && !c.has(flag::load) && !c.has(flag::pretrained_checkpoint) &&
            !c.on(flag::enable_hf2mg_convert)) {
          training_run::expect_in_input(c, flag::load);
          c.report(use, "{} starts from random weights, because there is no --load", c.spelling(use))
            .missing(flag::load);
        }
      },
  },
};

const Registration k_registration({.id = feature::saving, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::saving
