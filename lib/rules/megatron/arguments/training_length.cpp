// A run is measured in iterations or in samples, and its schedules must use the same unit.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::training_length {
namespace {

void refuse_unit(Context& c, Flag length, Flag other, std::string_view advice) {
  c.report(other, "{} cannot be used with {}", c.spelling(other), c.spelling(length))
    .note(std::string(advice))
    .fix_by_removing(other);
}

bool checks_units(Reader& c) {
  return !c.is_since(release::megatron(0, 17)) || !c.on(flag::skip_train);
}

bool counts_iterations(Reader& c) {
  return !c.has(flag::train_samples) && c.on(flag::train_iters) && checks_units(c);
}

bool counts_samples(Reader& c) {
  return !c.has(flag::train_iters) && c.on(flag::train_samples) && checks_units(c);
}

constexpr Step k_steps[] = {
  Rule{
    .name = "train-iters-with-train-samples",
    .moment = Moment::arguments,
    .why = "The length of a run is given once, in iterations or in samples.",
    .upstream = k_validate_args,
    .upstream_names = "train_iters",
    .bad = "--train-iters 100 --train-samples 3200",
    .good = "--train-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.has(flag::train_samples) && c.has(flag::train_iters) &&
            (c.on(flag::train_iters) || c.on(flag::train_samples)) && checks_units(c)) {
          c.report(flag::train_samples, "--train-samples cannot be used with --train-iters")
            .fix_by_removing(flag::train_samples)
            .fix_by_removing(flag::train_iters);
        }
      },
  },
  Rule{
    .name = "sample-schedule-with-train-iters",
    .moment = Moment::arguments,
    .why = "A run that is measured in iterations takes its warm-up and decay in iterations too.",
    .upstream = k_validate_args,
    .upstream_names = "train_iters",
    .bad = "--lr-decay-samples 3200",
    .good = "--lr-decay-iters 100",
    .check =
      [](Context& c) {
        if (c.has(flag::lr_decay_samples) && counts_iterations(c)) {
          refuse_unit(c, flag::train_iters, flag::lr_decay_samples, "its counterpart is --lr-decay-iters");
        }
        if (c.on(flag::lr_warmup_samples) && counts_iterations(c)) {
          refuse_unit(c, flag::train_iters, flag::lr_warmup_samples, "its counterpart is --lr-warmup-iters");
        }
      },
  },
  Rule{
    .name = "iteration-schedule-with-train-samples",
    .moment = Moment::arguments,
    .why = "A run that is measured in samples takes its warm-up and decay in samples too.",
    .upstream = k_validate_args,
    .upstream_names = "train_iters",
    .bad = "--train-samples 3200 --lr-decay-iters 100 without --train-iters",
    .good = "--train-samples 3200 --lr-decay-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.has(flag::lr_decay_iters) && counts_samples(c)) {
          refuse_unit(c, flag::train_samples, flag::lr_decay_iters, "its counterpart is --lr-decay-samples");
        }
        if (c.on(flag::lr_warmup_iters) && counts_samples(c)) {
          refuse_unit(c, flag::train_samples, flag::lr_warmup_iters, "its counterpart is --lr-warmup-samples");
        }
      },
  },
  Rule{
    .name = "rampup-with-train-iters",
    .moment = Moment::arguments,
    .before = release::megatron(0, 18),
    .why = "While the batch grows, iterations differ in size, so the run must be measured in samples.",
    .upstream = k_validate_args,
    .upstream_names = "rampup_batch_size",
    .bad = "--rampup-batch-size 8 8 1000",
    .good = "--rampup-batch-size 8 8 1000 --save out --save-interval 50 --train-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.has(flag::rampup_batch_size) && counts_iterations(c)) {
          refuse_unit(c, flag::train_iters, flag::rampup_batch_size, "a growing batch needs --train-samples");
        }
      },
  },
  Rule{
    .name = "warmup-given-twice",
    .moment = Moment::arguments,
    .why = "The warm-up is either a fraction of the decay or a length of its own.",
    .upstream = k_validate_args,
    .upstream_names = "lr_warmup_fraction",
    .bad = "--lr-warmup-fraction 0.1 --lr-warmup-iters 10",
    .good = "--lr-warmup-fraction 0.1",
    .check =
      [](Context& c) {
        if (!c.has(flag::lr_warmup_fraction)) {
          return;
        }
        if (c.on(flag::lr_warmup_iters) && counts_iterations(c)) {
          refuse_unit(c, flag::lr_warmup_fraction, flag::lr_warmup_iters, "both set the length of the warm-up");
        } else if (c.on(flag::lr_warmup_samples) && counts_samples(c)) {
          refuse_unit(c, flag::lr_warmup_fraction, flag::lr_warmup_samples, "both set the length of the warm-up");
        }
      },
  },
  Rule{
    .name = "min-lr-above-lr",
    .moment = Moment::arguments,
    .why = "The learning rate decays from --lr down to --min-lr.",
    .upstream = k_validate_args,
    .upstream_names = "min_lr",
    .bad = "--lr 1e-5 --min-lr 1e-4",
    .good = "--lr 1e-4 --min-lr 1e-5",
    .check =
      [](Context& c) {
        // Written so that a NaN fails, as it does in Python.
        if (c.has(flag::lr) && !(c[flag::min_lr] <= c[flag::lr])) {
          c.report(c.is_given(flag::min_lr) ? flag::min_lr : flag::lr, "{} is below {}", c.shown(flag::lr),
                   c.shown(flag::min_lr))
            .fix(flag::min_lr, c[flag::lr] / 10)
            .invalidates(flag::min_lr);
        }
      },
  },
  Rule{
    .name = "weight-decay-range-with-constant-style",
    .moment = Moment::arguments,
    .why = "A constant weight decay comes from --weight-decay alone.",
    .upstream = k_validate_args,
    .upstream_names = "weight_decay_incr_style",
    .bad = "--start-weight-decay 0.01 --end-weight-decay 0.1",
    .good = "--start-weight-decay 0.01 --end-weight-decay 0.1 --weight-decay-incr-style linear",
    .check =
      [](Context& c) {
        if ((c.has(flag::start_weight_decay) || c.has(flag::end_weight_decay)) &&
            c.is(flag::weight_decay_incr_style, "constant")) {
          const Flag end = c.has(flag::start_weight_decay) ? flag::start_weight_decay : flag::end_weight_decay;
          c.report(end, "{} needs --weight-decay-incr-style linear or cosine", c.spelling(end))
            .missing(flag::weight_decay_incr_style)
            .fix(flag::weight_decay_incr_style, "linear")
            .fix_by_removing(end);
        }
      },
  },
  Rule{
    .name = "weight-decay-range-missing",
    .moment = Moment::arguments,
    .why = "A weight decay that grows needs both of its ends, and --weight-decay is neither.",
    .upstream = k_validate_args,
    .upstream_names = "weight_decay_incr_style",
    .bad = "--weight-decay-incr-style linear",
    .good = "--start-weight-decay 0.01 --end-weight-decay 0.1 --weight-decay-incr-style linear",
    .check =
      [](Context& c) {
        if (c.is(flag::weight_decay_incr_style, "constant") ||
            (c.has(flag::start_weight_decay) && c.has(flag::end_weight_decay))) {
          return;
        }
        const Flag absent = c.has(flag::start_weight_decay) ? flag::end_weight_decay : flag::start_weight_decay;
        c.report(flag::weight_decay_incr_style, "{} needs both --start-weight-decay and --end-weight-decay",
                 c.shown(flag::weight_decay_incr_style))
          .missing(absent)
          .invalidates(absent)
          .fix_by_removing(flag::weight_decay_incr_style);
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::start_weight_decay, flag::end_weight_decay},
    .because = "the weight decay is constant",
    .apply =
      [](Context& c) {
        if (c.is(flag::weight_decay_incr_style, "constant")) {
          c.set(flag::start_weight_decay, c[flag::weight_decay]);
          c.set(flag::end_weight_decay, c[flag::weight_decay]);
        }
      },
  },
};

const Registration k_registration({.id = feature::training_length, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::training_length
