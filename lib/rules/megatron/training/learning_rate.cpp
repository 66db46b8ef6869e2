// The schedules of the learning rate and the weight decay.

#include "engine/context.hpp"
#include "job/training_run.hpp"

namespace trainplan::features::learning_rate {
namespace {

constexpr std::string_view k_scheduler =
  "Megatron-LM:megatron/core/optimizer_param_scheduler.py:OptimizerParamScheduler.__init__";
constexpr std::string_view k_factory = "Megatron-LM:megatron/training/training.py:get_optimizer_param_scheduler";

/// The flags of a schedule in one unit.
struct Schedule {
  IntFlag length;
  IntFlag decay;
  IntFlag warmup;
  IntFlag final_decay;
  std::string_view unit;
};

constexpr Schedule k_in_iterations{flag::train_iters, flag::lr_decay_iters, flag::lr_warmup_iters,
                                   flag::lr_wsd_decay_iters, "iterations"};
constexpr Schedule k_in_samples{flag::train_samples, flag::lr_decay_samples, flag::lr_warmup_samples,
                                flag::lr_wsd_decay_samples, "samples"};

const Schedule& schedule_of(Reader& c) {
  return c.on(flag::train_iters) ? k_in_iterations : k_in_samples;
}

/// The decay lasts as long as the run unless it has a length of its own.
IntFlag decay_flag(Reader& c) {
  const Schedule& schedule = schedule_of(c);
  return c.has(schedule.decay) ? schedule.decay : schedule.length;
}

void check_length(Context& c) {
  if (c.is_set(flag::train_iters) || c.is_set(flag::train_samples)) {
    return;
  }
  training_run::expect_in_input(c, flag::train_iters);
  const IntFlag length = c.has(flag::train_samples) ? flag::train_samples : flag::train_iters;
  Finding& finding = c.report(length, "the run needs a length above 0, from --train-iters or --train-samples");
  finding.missing(length).invalidates(flag::train_iters).invalidates(flag::train_samples);
  if (c.on(flag::skip_train)) {
    finding.note("the scheduler is built with --skip-train too");
  }
}

void check_warmup(Context& c) {
  if (c.has(flag::lr_warmup_fraction)) {
    if (!(c[flag::lr_warmup_fraction] < 1)) {
      c.report(flag::lr_warmup_fraction, "{} leaves nothing of the schedule for the decay",
               c.shown(flag::lr_warmup_fraction))
        .help("give a fraction below 1, such as 0.01");
    }
    return;
  }
  if (!c.on(flag::lr_warmup_iters) && !c.on(flag::lr_warmup_samples)) {
    return;
  }
  const Schedule& schedule = schedule_of(c);
  const IntFlag decay = decay_flag(c);
  if (c[schedule.warmup] >= c[decay]) {
    Finding& finding = c.report(schedule.warmup, "a warm-up of {} {} is not shorter than the whole schedule of {} ({})",
                                c[schedule.warmup], schedule.unit, c[decay], c.spelling(decay));
    finding.fix(schedule.warmup, c[decay] / 10).fix(schedule.decay, c[schedule.warmup] + 1);
  }
}

void check_weight_decay(Context& c) {
  const bool is_constant = c.is(flag::weight_decay_incr_style, "constant");
  const RealFlag first = is_constant ? flag::weight_decay : flag::start_weight_decay;
  if (!(c[first] >= 0)) {
    c.report(first, "{} must be 0 or more", c.shown(first));
  } else if (!is_constant && !(c[flag::end_weight_decay] >= c[first])) {
    c.report(flag::end_weight_decay, "{} is below {}", c.shown(flag::end_weight_decay), c.shown(first));
  }
}

/// From 0.18 a ramp-up is ignored, and a schedule takes its place.
bool has_growing_batch(Reader& c) {
  return c.has_flag(flag::step_batch_size_schedule) ? c.has(flag::step_batch_size_schedule)
                                                    : c.has(flag::rampup_batch_size);
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .sets = {flag::apply_wd_to_qk_layernorm, flag::no_weight_decay_cond_type},
    .because = "--no-weight-decay-cond-type is the old spelling of --apply-wd-to-qk-layernorm",
    .apply =
      [](Context& c) {
        if (c.has(flag::no_weight_decay_cond_type)) {
          c.set(flag::apply_wd_to_qk_layernorm, true);
          c.set(flag::no_weight_decay_cond_type, Value());
        }
      },
  },
  Rule{
    .name = "training-length-missing",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "Validation lets a run without a length through, and the job stops only after the model has been built.",
    .upstream = k_factory,
    .bad = "without --train-iters",
    .good = "--train-iters 100",
    .check = check_length,
  },
  Rule{
    .name = "learning-rate-missing",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "The learning rate has no default. Validation lets that through, and Python stops with a TypeError after "
           "the model has been built.",
    .upstream = k_scheduler,
    .bad = "without --lr",
    .good = "--lr 1e-4",
    .check =
      [](Context& c) {
        if (!c.has(flag::lr)) {
          training_run::expect_in_input(c, flag::lr);
          c.require_given(flag::lr);
        }
      },
  },
  Rule{
    .name = "learning-rate-out-of-range",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "The rate climbs from --lr-warmup-init to --lr, and then falls to a --min-lr that is not negative.",
    .upstream = k_scheduler,
    .bad = "--lr-warmup-init 1e-3 --lr-warmup-iters 10",
    .good = "--lr-warmup-init 1e-6 --lr-warmup-iters 10",
    .check =
      [](Context& c) {
        if (c[flag::min_lr] < 0) {
          c.report(flag::min_lr, "{} must be 0 or more", c.shown(flag::min_lr)).fix_by_removing(flag::min_lr);
        } else if (c.is_given(flag::lr_warmup_init) && !(c[flag::lr_warmup_init] <= c[flag::lr])) {
          c.report(flag::lr_warmup_init, "{} is above {}", c.shown(flag::lr_warmup_init), c.shown(flag::lr))
            .fix_by_removing(flag::lr_warmup_init);
        }
      },
  },
  Rule{
    .name = "decay-length-not-positive",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "The scheduler divides by the length of the decay, whatever the style. That length defaults to the run's.",
    .upstream = k_scheduler,
    .bad = "--lr-decay-iters 0",
    .good = "--lr-decay-iters 100",
    .check =
      [](Context& c) {
        if (const IntFlag decay = decay_flag(c); c[decay] < 1) {
          c.report(decay, "{} must be at least 1, not {}", c.spelling(decay), c[decay])
            .fix_by_removing(decay)
            .invalidates(decay);
        }
      },
  },
  Rule{
    .name = "warmup-not-shorter-than-decay",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "The warm-up is the first part of the decay's length, which defaults to the run's. A run that is cut short "
           "for a test often keeps its long warm-up.",
    .upstream = k_scheduler,
    .bad = "--lr-warmup-iters 100",
    .good = "--lr-warmup-iters 99",
    .check = check_warmup,
  },
  Rule{
    .name = "wsd-decay-length-missing",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why =
      "The warm-up, stable, decay schedule needs the length of its last part, in the unit that the run is measured in.",
    .upstream = k_scheduler,
    .bad = "--lr-decay-style WSD",
    .good = "--lr-decay-style WSD --lr-wsd-decay-iters 10",
    .check =
      [](Context& c) {
        if (c.is(flag::lr_decay_style, "WSD") && !c.has(schedule_of(c).final_decay)) {
          c.require_on(flag::lr_decay_style, schedule_of(c).final_decay);
        }
      },
  },
  Rule{
    .name = "weight-decay-out-of-range",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "The weight decay starts at 0 or more, and can only grow.",
    .upstream = k_scheduler,
    .bad = "--weight-decay-incr-style linear --start-weight-decay 0.1 --end-weight-decay 0.01",
    .good = "--weight-decay-incr-style linear --start-weight-decay 0.01 --end-weight-decay 0.1",
    .check = check_weight_decay,
  },
  Rule{
    .name = "scheduler-source-given-twice",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the scheduler is built",
    .why = "On resuming, the schedule comes either from the flags or from the checkpoint.",
    .upstream = k_scheduler,
    .bad = "--override-opt_param-scheduler --use-checkpoint-opt_param-scheduler",
    .good = "--override-opt_param-scheduler",
    .check =
      [](Context& c) {
        if (c.on(flag::override_opt_param_scheduler)) {
          c.require_off(flag::override_opt_param_scheduler, flag::use_checkpoint_opt_param_scheduler);
        }
      },
  },
  Rule{
    .name = "train-samples-below-batch",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "The samples are rounded down to whole batches, so the job ends without a single step.",
    .upstream = "Megatron-LM:megatron/training/training.py:update_train_iters",
    .bad = "--train-samples 16 without --train-iters",
    .good = "--train-samples 32 without --train-iters",
    .check =
      [](Context& c) {
        if (c.has(flag::train_samples) && !has_growing_batch(c) && c[flag::train_samples] > 0 &&
            c[flag::train_samples] < c[flag::global_batch_size]) {
          c.report(flag::train_samples, "{} samples do not fill one global batch of {}", c[flag::train_samples],
                   c[flag::global_batch_size]);
        }
      },
  },
};

const Registration k_registration({.id = feature::learning_rate, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::learning_rate
