// The global batch, and its division into microbatches.

#include "engine/context.hpp"
#include "job/rampup.hpp"

namespace trainplan::features::batch {
namespace {

using rampup::fills_passes;
using rampup::parse_rampup;
using rampup::pass_described;
using rampup::pass_size;
using rampup::ramps_up;
using rampup::Rampup;
using rampup::rampup_of;

constexpr std::string_view k_constant =
  "Megatron-LM:megatron/core/num_microbatches_calculator.py:ConstantNumMicroBatchesCalculator";
constexpr std::string_view k_rampup =
  "Megatron-LM:megatron/core/num_microbatches_calculator.py:RampupBatchsizeNumMicroBatchesCalculator";

void check_constant_batch(Context& c) {
  if (ramps_up(c) || rampup::follows_schedule(c) ||
      !(c.is_given(flag::global_batch_size) || c.is_given(flag::tensor_parallel_num_weight_shards)) ||
      fills_passes(c, c[flag::global_batch_size])) {
    return;
  }
  c.report(flag::global_batch_size, "a global batch of {} is {} {}", c[flag::global_batch_size],
           c[flag::global_batch_size] < pass_size(c) ? "below" : "not a multiple of", pass_described(c))
    .also(flag::micro_batch_size)
    .fix_to_multiple(flag::global_batch_size, pass_size(c))
    .fix_to_divisor(flag::micro_batch_size, c[flag::global_batch_size]);
}

void check_rampup_range(Context& c) {
  if (!c.has(flag::rampup_batch_size)) {
    return;
  }
  const Rampup rampup = rampup_of(c);
  const Int growth = c[flag::global_batch_size] - rampup.start;
  if (growth <= 0) {
    c.report(flag::rampup_batch_size, "the ramp-up starts at {}, which is not below the global batch of {}",
             rampup.start, c[flag::global_batch_size])
      .fix_by_removing(flag::rampup_batch_size)
      .invalidates(flag::rampup_batch_size);
  } else if (growth % rampup.increment != 0) {
    c.report(flag::rampup_batch_size, "steps of {} do not lead from {} to the global batch of {}", rampup.increment,
             rampup.start, c[flag::global_batch_size])
      .fix(flag::global_batch_size, rampup.start + round_up(growth, rampup.increment))
      .invalidates(flag::rampup_batch_size);
  }
}

void check_rampup_sizes(Context& c) {
  if (!c.has(flag::rampup_batch_size)) {
    return;
  }
  for (const auto& [consumed, batch] : rampup::batch_changes(c)) {
    if (!fills_passes(c, batch)) {
      c.report(flag::rampup_batch_size, "after {} samples the batch is {}, which is not a multiple of {}", consumed,
               batch, pass_described(c))
        .help(fmt::format("make the start, the increment and the global batch multiples of {}", pass_size(c)));
    }
  }
}

void count_microbatches(Context& c) {
  const bool is_scheduled = rampup::follows_schedule(c);
  Int batch = ramps_up(c) ? rampup_of(c).start : c[flag::global_batch_size];
  if (is_scheduled) {
    batch = scheduled_batches(c).front().batch;
  }
  // A schedule is not tested until training starts.
  if (is_scheduled ? batch < pass_size(c) : !fills_passes(c, batch)) {
    throw Undecided{};
  }
  c.set(flag::num_microbatches, batch / pass_size(c));
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::global_batch_size},
    .because = "the default is one microbatch on each data-parallel rank",
    .apply =
      [](Context& c) {
        if (!c.has(flag::global_batch_size)) {
          c.set(flag::global_batch_size, c[flag::micro_batch_size] * c[flag::data_parallel_size]);
        }
      },
  },
  Rule{
    .name = "global-batch-not-divisible",
    .moment = Moment::groups,
    .why = "A step is a whole number of passes, and in each pass every data-parallel rank takes one microbatch.",
    .upstream = k_constant,
    .bad = "--global-batch-size 36",
    .good = "--global-batch-size 40",
    .check = check_constant_batch,
  },
  Rule{
    .name = "rampup-malformed",
    .moment = Moment::groups,
    .before = release::megatron(0, 18),
    .why = "The flag takes the first batch size, the increment and the samples over which the batch grows. The "
           "calculator divides by the last two.",
    .upstream = k_rampup,
    .bad = "--rampup-batch-size 8 0 1000 --train-samples 3200 without --train-iters",
    .good = "--rampup-batch-size 8 8 1000 --save out --save-interval 50 --train-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.has(flag::rampup_batch_size) && !parse_rampup(c)) {
          c.report(flag::rampup_batch_size, "{} is not three positive integers: start, increment and samples",
                   c.shown(flag::rampup_batch_size))
            .invalidates(flag::rampup_batch_size);
        }
      },
  },
  Rule{
    .name = "rampup-misses-global-batch",
    .moment = Moment::groups,
    .before = release::megatron(0, 18),
    .why = "The batch grows from its start to the global batch in one or more equal steps. With none, the calculator "
           "divides by zero.",
    .upstream = k_rampup,
    .bad = "--rampup-batch-size 32 8 1000 --train-samples 3200 without --train-iters",
    .good = "--rampup-batch-size 16 8 1000 --save out --save-interval 50 --train-samples 3200 without --train-iters",
    .check = check_rampup_range,
  },
  Rewrite{
    .moment = Moment::groups,
    .sets = {flag::num_microbatches},
    .because = "it is the first step's batch over the samples of one pass",
    .apply = count_microbatches,
  },
  Rule{
    .name = "rampup-batch-not-divisible",
    .moment = Moment::train,
    .during = During::training,
    .before = release::megatron(0, 18),
    .when = "in the first step with that batch size",
    .why =
      "Each batch size on the way must be a whole number of passes, and Megatron tests a size only when it gets there.",
    .upstream = k_rampup,
    .bad = "--rampup-batch-size 8 4 1000 --train-samples 3200 without --train-iters",
    .good = "--rampup-batch-size 8 8 1000 --save out --save-interval 50 --train-samples 3200 without --train-iters",
    .check = check_rampup_sizes,
  },
};

const Registration k_registration({.id = feature::batch, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::batch
