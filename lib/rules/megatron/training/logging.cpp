// The seed, the loggers, and the intervals of the training loop.

#include "engine/context.hpp"
#include "job/training_run.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::logging {
namespace {

constexpr std::string_view k_wandb = "Megatron-LM:megatron/training/global_vars.py:_set_wandb_writer";
constexpr Int k_usual_interval = 1000;
constexpr Int k_largest_numpy_seed = 4'294'967'295;

/// MindSpeed-LLM's validation refuses a named run without its own switch, before any of this can happen.
bool starts_wandb(Reader& c) {
  return c.on(flag::wandb_project) && (!c.is_stack(k_llm) || c.on(flag::use_wandb));
}

void refuse_zero(Context& c, IntFlag interval) {
  if (c.value_or(interval, 1) == 0) {
    c.report(interval, "{} 0 ends the job with a ZeroDivisionError", c.spelling(interval)).fix_by_removing(interval);
  }
}

void check_intervals(Context& c) {
  if (c.is_given(flag::log_interval)) {
    refuse_zero(c, flag::log_interval);
  }
  if (c.is_given(flag::tensorboard_log_interval) && c[flag::tensorboard_log_interval] == 0 &&
      ((c.on(flag::log_timers_to_tensorboard) && !c.is_since(release::megatron(0, 15))) ||
       c.on(flag::tensorboard_dir))) {
    refuse_zero(c, flag::tensorboard_log_interval);
  }
  if (!c.is_stack(k_llm)) {
    refuse_zero(c, flag::check_weight_hash_across_dp_replicas_interval);
  }
}

void check_profiler(Context& c) {
  if (!c.on(flag::use_pytorch_profiler) || !c.on(flag::profile)) {
    return;
  }
  // The directory is first needed when the trace is written, which a shorter run never comes to.
  if (const Int end = c[flag::profile_step_end]; !c.is_since(release::megatron(0, 17)) &&
                                                 !c.has(flag::tensorboard_dir) &&
                                                 end <= c.value_or(flag::train_iters, end)) {
    c.require_on(flag::use_pytorch_profiler, flag::tensorboard_dir);
  }
  if (c[flag::profile_step_end] <= c[flag::profile_step_start]) {
    c.report(flag::profile_step_end, "profiling would end at step {}, which is not after its start at {}",
             c[flag::profile_step_end], c[flag::profile_step_start])
      .fix(flag::profile_step_end, c[flag::profile_step_start] + 1);
  }
}

bool divides_by_interval(Reader& c) {
  return !c.on(flag::full_validation) && !(c.is_since(release::megatron(0, 16)) && c.on(flag::skip_train));
}

constexpr Rule k_run_name_missing{
  .name = "wandb-run-name-missing",
  .moment = Moment::tokenizer,
  .stacks = k_megatron | k_mindspeed,
  .when = "at start-up, on the last rank",
  .why = "Megatron does not let Weights & Biases choose a name for the run.",
  .upstream = k_wandb,
  .bad = "--wandb-project llm --wandb-save-dir logs",
  .good = "--wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs",
  .check =
    [](Context& c) {
      if (starts_wandb(c) && !c.on(flag::wandb_exp_name)) {
        training_run::expect_in_input(c, flag::wandb_exp_name);
        c.require_on(flag::wandb_project, flag::wandb_exp_name);
      }
    },
};

constexpr Rule k_directory_missing{
  .name = "wandb-directory-missing",
  .moment = Moment::tokenizer,
  .stacks = k_megatron | k_mindspeed,
  .when = "at start-up, on the last rank",
  .why =
    "The run's files go under --save unless they have a directory of their own. With neither, Python stops with "
    "a TypeError.",
  .upstream = k_wandb,
  .bad = "--wandb-project llm --wandb-exp-name run1",
  .good = "--wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs",
  .check =
    [](Context& c) {
      if (starts_wandb(c) && !c.has(flag::save) && !c.on(flag::wandb_save_dir)) {
        training_run::expect_in_input(c, flag::wandb_save_dir);
        c.report(flag::wandb_project, "--wandb-project needs --wandb-save-dir or --save")
          .missing(flag::wandb_save_dir)
          .fix(flag::wandb_save_dir, "wandb");
      }
    },
};

constexpr Rule k_without_tensorboard{
  .name = "wandb-without-tensorboard",
  .severity = Severity::warning,
  .moment = Moment::train,
  .stacks = k_megatron | k_mindspeed,
  .why =
    "The loss and the other figures are sent to Weights & Biases only inside the branch that writes to "
    "TensorBoard, so the run's page stays empty.",
  .upstream = "Megatron-LM:megatron/training/training.py:training_log",
  .bad = "--wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs",
  .good = "--wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs --tensorboard-dir logs",
  .check =
    [](Context& c) {
      if (starts_wandb(c) && !c.has(flag::tensorboard_dir)) {
        training_run::expect_in_input(c, flag::tensorboard_dir);
        c.report(flag::wandb_project, "no loss is logged to Weights & Biases without --tensorboard-dir")
          .missing(flag::tensorboard_dir)
          .fix(flag::tensorboard_dir, "tensorboard");
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "memory-log-interval-not-multiple",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "Memory is reported together with the other figures, so only in iterations that are logged.",
    .upstream = k_validate_args,
    .upstream_names = "log_memory_interval",
    .bad = "--log-interval 10 --log-memory-interval 15",
    .good = "--log-interval 10 --log-memory-interval 20",
    .check =
      [](Context& c) {
        if (c.has(flag::log_memory_interval) && c[flag::log_interval] == 0) {
          refuse_zero(c, flag::log_interval);
        } else if (c.has(flag::log_memory_interval)) {
          c.require_multiple(flag::log_memory_interval, flag::log_interval);
        }
      },
  },
  Rule{
    .name = "seed-out-of-range",
    .moment = Moment::tokenizer,
    .when = "at start-up",
    .why = "Megatron takes only a positive seed, and hands it to NumPy, which takes only 32 bits.",
    .upstream = "Megatron-LM:megatron/training/initialize.py:_set_random_seed",
    .bad = "--seed 0",
    .good = "--seed 1",
    .check =
      [](Context& c) {
        if (c[flag::seed] < 1 || c[flag::seed] > k_largest_numpy_seed) {
          c.report(flag::seed, "{} is not between 1 and {}", c.shown(flag::seed), k_largest_numpy_seed)
            .fix_by_removing(flag::seed);
        }
      },
  },
  k_run_name_missing,
  variant_of(k_run_name_missing,
             {
               .stacks = k_llm,
               .bad = "--use-wandb --wandb-project llm --wandb-save-dir logs",
               .good = "--use-wandb --wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs",
             }),
  Rule{
    .name = "wandb-project-alone",
    .moment = Moment::tokenizer,
    .stacks = k_llm,
    .when = "at start-up, on the last rank",
    .why = "A project starts Megatron's logger, which needs a name for the run, and MindSpeed-LLM accepts a name only "
           "with --use-wandb.",
    .upstream = k_wandb,
    .bad = "--wandb-project llm --wandb-save-dir logs",
    .good = "--wandb-project llm --wandb-exp-name run1 --use-wandb --wandb-save-dir logs",
    .check =
      [](Context& c) {
        if (c.on(flag::wandb_project) && !c.on(flag::use_wandb) && !c.on(flag::wandb_exp_name)) {
          training_run::expect_in_input(c, flag::wandb_exp_name);
          c.report(flag::wandb_project, "--wandb-project needs --wandb-exp-name and --use-wandb")
            .missing(flag::wandb_exp_name)
            .fix_by_removing(flag::wandb_project);
        }
      },
  },
  k_directory_missing,
  variant_of(k_directory_missing,
             {
               .stacks = k_llm,
               .bad = "--use-wandb --wandb-project llm --wandb-exp-name run1",
               .good = "--use-wandb --wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs",
             }),
  k_without_tensorboard,
  variant_of(
    k_without_tensorboard,
    {
      .stacks = k_llm,
      .before = release::llm(2, 3),
      .bad = "--use-wandb --wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs",
      .good = "--use-wandb --wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs --tensorboard-dir logs",
    }),
  variant_of(
    k_without_tensorboard,
    {
      .stacks = k_llm,
      .since = release::llm(2, 3),
      .upstream = "MindSpeed-LLM:mindspeed_llm/training/training.py:training_log",
      .bad = "--use-wandb --wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs",
      .good = "--use-wandb --wandb-project llm --wandb-exp-name run1 --wandb-save-dir logs --tensorboard-dir logs",
    }),
  Rule{
    .name = "eval-interval-zero",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "The size of the validation set is worked out by dividing by the interval, even when nothing is evaluated.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_train_valid_test_num_samples",
    .bad = "--eval-interval 0",
    .good = "--eval-interval 1000",
    .check =
      [](Context& c) {
        if (c.value_or(flag::eval_interval, 1) == 0 && divides_by_interval(c)) {
          c.report(flag::eval_interval, "--eval-interval 0 ends the job with a ZeroDivisionError")
            .note("evaluation is switched off with --eval-iters 0")
            .fix_by_removing(flag::eval_interval)
            .fix(flag::eval_interval, k_usual_interval);
        }
      },
  },
  Rule{
    .name = "eval-interval-missing",
    .moment = Moment::train,
    .during = During::datasets,
    .since = release::megatron(0, 16),
    .why = "The interval has no default, and the size of the validation set is worked out by dividing by it, even when "
           "nothing is evaluated. Python stops with a TypeError.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_train_valid_test_num_samples",
    .bad = "without --eval-interval",
    .good = "--eval-interval 1000",
    .check =
      [](Context& c) {
        if (!c.has(flag::eval_interval) && divides_by_interval(c)) {
          training_run::expect_in_input(c, flag::eval_interval);
          c.report(flag::eval_interval, "--eval-interval is required")
            .missing(flag::eval_interval)
            .fix(flag::eval_interval, k_usual_interval);
        }
      },
  },
  Rule{
    .name = "interval-zero",
    .moment = Moment::train,
    .during = During::training,
    .when = "after the first step",
    .why = "The loop takes the iteration modulo each interval, and zero does not switch these off.",
    .upstream = "Megatron-LM:megatron/training/training.py:training_log",
    .bad = "--log-interval 0",
    .good = "--log-interval 1",
    .check = check_intervals,
  },
  Rule{
    .name = "garbage-collection-interval-negative",
    .moment = Moment::train,
    .during = During::training,
    .when = "before the first step",
    .why = "The interval counts iterations between collections, and 0 means never.",
    .upstream = "Megatron-LM:megatron/training/training.py:train",
    .bad = "--manual-gc --manual-gc-interval -1",
    .good = "--manual-gc --manual-gc-interval 0",
    .check =
      [](Context& c) {
        if (c.on(flag::manual_gc) && c[flag::manual_gc_interval] < 0) {
          c.report(flag::manual_gc_interval, "{} must be 0 or more", c.shown(flag::manual_gc_interval))
            .fix_by_removing(flag::manual_gc_interval);
        }
      },
  },
  Rule{
    .name = "pytorch-profiler-incomplete",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_megatron,
    .when = "when profiling starts or writes its trace",
    .why = "PyTorch's profiler records at least one step. Up to Megatron-LM 0.16 it writes its trace into the "
           "TensorBoard directory.",
    .upstream = "Megatron-LM:megatron/training/training.py:train",
    .bad = "--profile --use-pytorch-profiler --tensorboard-dir logs --profile-step-end 10",
    .good = "--profile --use-pytorch-profiler --tensorboard-dir logs",
    .check = check_profiler,
  },
};

const Registration k_registration({.id = feature::logging, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::logging
