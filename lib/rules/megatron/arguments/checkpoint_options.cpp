// The options of saving and loading that releases after Megatron-LM 0.12 added to validation.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::checkpoint_options {
namespace {

void check_intervals(Context& c) {
  if (!c.has(flag::save)) {
    return;
  }
  for (const IntFlag interval : {flag::save_interval, flag::save_retain_interval}) {
    if (c.value_or(interval, 1) < 1) {
      c.report(interval, "{} must be at least 1", c.shown(interval))
        .help("to save only at the end, give an interval that is as long as the run")
        .invalidates(interval);
    }
  }
}

bool lacks_save_worker(Reader& c) {
  return c.on(flag::async_save) && c.on(flag::use_dist_ckpt) && !c.on(flag::use_persistent_ckpt_worker);
}

constexpr Step k_steps[] = {
  Rule{
    .name = "save-interval-not-positive",
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .why = "The intervals count iterations between checkpoints, and zero does not switch saving off.",
    .upstream = k_validate_args,
    .upstream_names = "save_retain_interval",
    .bad = "--save out --save-interval 0",
    .good = "--save out --save-interval 50",
    .check = check_intervals,
  },
  Rule{
    .name = "retain-interval-not-multiple",
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .why = "The checkpoints that are kept for good are some of those that are saved.",
    .upstream = k_validate_args,
    .upstream_names = "save_retain_interval",
    .bad = "--save out --save-interval 50 --save-retain-interval 75",
    .good = "--save out --save-interval 50 --save-retain-interval 100",
    .check =
      [](Context& c) {
        if (c.has(flag::save) && c.has(flag::save_retain_interval)) {
          c.require_multiple(flag::save_retain_interval, flag::save_interval);
        }
      },
  },
  Rule{
    .name = "saved-parameters-with-overlapped-gather",
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .why = "The parameters are written out right after a step, when an overlapped gather has not yet brought them up "
           "to date.",
    .upstream = k_validate_args,
    .upstream_names = "save_params_interval",
    .bad = "--save out --save-interval 50 --save-params-interval 10 --use-distributed-optimizer --overlap-grad-reduce "
           "--overlap-param-gather",
    .good = "--save out --save-interval 50 --save-params-interval 10",
    .check =
      [](Context& c) {
        if (c.has(flag::save) && c.has(flag::save_params_interval)) {
          c.require_off(flag::save_params_interval, flag::overlap_param_gather);
        }
      },
  },
  Rule{
    .name = "main-params-loaded-with-optimizer",
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .why = "The flag fills the optimizer's copy of the weights from the model's. With the optimizer's state loaded "
           "there is nothing to fill.",
    .upstream = k_validate_args,
    .upstream_names = "load_main_params_from_ckpt",
    .bad = "--load-main-params-from-ckpt",
    .good = "--load-main-params-from-ckpt --no-load-optim",
    .check = needs<flag::load_main_params_from_ckpt, flag::no_load_optim>,
  },
  Rule{
    .name = "iteration-override-with-finetune",
    .moment = Moment::arguments,
    .since = release::megatron(0, 19),
    .why = "Fine-tuning starts from iteration 0, so it cannot be told to go on from another.",
    .upstream = k_validate_args,
    .upstream_names = "override_ckpt_iteration",
    .bad = "--load ckpt --finetune --override-ckpt-iteration 10",
    .good = "--load ckpt --override-ckpt-iteration 10",
    .check =
      [](Context& c) {
        if (c.has(flag::override_ckpt_iteration)) {
          c.require_off(flag::override_ckpt_iteration, flag::finetune);
        }
      },
  },
  Rule{
    .name = "async-save-without-worker",
    .severity = Severity::warning,
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "Only a persistent worker writes distributed checkpoints in the background. Without one, validation "
           "switches --async-save off and every checkpoint holds training up.",
    .upstream = k_validate_args,
    .upstream_names = "use_persistent_ckpt_worker",
    .bad = "--save out --save-interval 50 --async-save",
    .good = "--save out --save-interval 50 --async-save --use-persistent-ckpt-worker",
    .check =
      [](Context& c) {
        if (lacks_save_worker(c)) {
          c.report(flag::async_save, "--async-save has no effect without --use-persistent-ckpt-worker")
            .missing(flag::use_persistent_ckpt_worker)
            .fix(flag::use_persistent_ckpt_worker, true);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .sets = {flag::async_save},
    .because = "there is no --use-persistent-ckpt-worker",
    .apply =
      [](Context& c) {
        if (lacks_save_worker(c)) {
          c.set(flag::async_save, false);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .sets = {flag::async_strategy},
    .because = "checkpoints are not written in the background",
    .apply =
      [](Context& c) {
        if (!c.on(flag::async_save)) {
          c.set(flag::async_strategy, "mcore");
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .sets = {flag::no_load_optim},
    .because = "--skip-train builds no optimizer",
    .apply =
      [](Context& c) {
        if (c.on(flag::skip_train) && !(c.is_since(release::megatron(0, 17)) && c.on(flag::perform_rl_step))) {
          c.set(flag::no_load_optim, true);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 19),
    .sets = {flag::stream_ckpt_dequant},
    .because = "tensorwise FP8 scales need the whole tensor",
    .apply =
      [](Context& c) {
        if (c.on(flag::fp8) && c.is(flag::fp8_recipe, "tensorwise")) {
          c.set(flag::stream_ckpt_dequant, false);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::enable_msc},
    .because = "--disable-msc overrides it",
    .apply =
      [](Context& c) {
        if (c.on(flag::disable_msc_deprecated)) {
          c.set(flag::enable_msc, false);
        }
      },
  },
  Rule{
    .name = "integrity-check-without-torch-dist",
    .moment = Moment::tokenizer,
    .since = release::megatron(0, 18),
    .when = "at start-up",
    .why = "The hashes of a checkpoint's files are written and compared only for the torch_dist format.",
    .upstream = "Megatron-LM:megatron/training/config/training_config.py:CheckpointConfig.__post_init__",
    .bad = "--verify-integrity --ckpt-format torch",
    .good = "--verify-integrity",
    .check =
      [](Context& c) {
        if (c.on(flag::verify_integrity)) {
          c.require_one_of(flag::verify_integrity, flag::ckpt_format, {"torch_dist"});
        }
      },
  },
};

const Registration k_registration(part::checkpoint_options, k_steps);

}  // namespace
}  // namespace trainplan::features::checkpoint_options
