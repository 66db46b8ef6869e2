// A global batch that changes at stated numbers of tokens, and a run that is cut into phases.

#include "job/batch_schedule.hpp"

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/rampup.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::batch_schedule {
namespace {

using rampup::follows_schedule;
using rampup::pass_size;

constexpr TextFlag k_schedule = flag::step_batch_size_schedule;
constexpr TextFlag k_phases = flag::phase_transition_iterations;
constexpr Release k_with_schedules = release::megatron(0, 18);
constexpr Release k_with_phases = release::megatron(0, 16);
constexpr std::string_view k_calculator =
  "Megatron-LM:megatron/core/num_microbatches_calculator.py:StepBatchsizeNumMicroBatchesCalculator";

void check_form(Context& c) {
  if (!follows_schedule(c)) {
    return;
  }
  if (const std::string fault = parse_batch_schedule(c).fault; !fault.empty()) {
    const Int unit = decided([&] { return pass_size(c); }).value_or(8);
    c.report(k_schedule, "--step-batch-size-schedule {}", fault)
      .help(fmt::format("write pairs of tokens and a batch size as one word, such as '0:{} 1B:{}'", unit, unit * 2))
      .invalidates(k_schedule);
  }
}

void check_sizes(Context& c) {
  if (!follows_schedule(c)) {
    return;
  }
  if (const auto [consumed, batch] = rampup::batch_changes(c).back(); batch % pass_size(c) != 0) {
    c.report(k_schedule, "after {} samples the batch is {}, which is not a multiple of {}", consumed, batch,
             rampup::pass_described(c))
      .help(fmt::format("make every batch of the schedule a multiple of {}", pass_size(c)));
  }
}

void check_growth(Context& c) {
  if (!follows_schedule(c) || c.on(flag::rl_use_sequence_packing)) {
    return;
  }
  const std::vector<BatchChange> changes = scheduled_batches(c);
  if (const auto fall = std::ranges::is_sorted_until(changes, {}, &BatchChange::batch); fall != changes.end()) {
    c.report(k_schedule, "after {} samples the batch falls from {} to {}, but it may only grow", fall->consumed_samples,
             std::prev(fall)->batch, fall->batch);
  }
}

void check_length(Context& c) {
  if (follows_schedule(c) && c.on(flag::train_iters) && rampup::final_batch(c) > c[flag::global_batch_size]) {
    c.report(flag::train_iters,
             "the learning rate and the data are planned for batches of {}, but the schedule takes up to {}",
             c[flag::global_batch_size], rampup::final_batch(c))
      .help("measure the run with --train-samples, and its warm-up and decay in samples too");
  }
}

/// Empty if one of them is no integer.
std::vector<Int> phase_ends(Reader& c) {
  std::vector<Int> ends;
  for (const std::string_view word : split(c[k_phases], ',')) {
    const auto end = parse_python_int(trim(word));
    if (!end) {
      return {};
    }
    ends.emplace_back(*end);
  }
  std::ranges::sort(ends);
  return ends;
}

constexpr Step k_steps[] = {
  Rule{
    .name = "phase-transitions-malformed",
    .moment = Moment::arguments,
    .since = k_with_phases,
    .why = "The flag is one word that lists iterations, with commas between them.",
    .upstream = k_validate_args,
    .upstream_names = "phase_transition_iterations",
    .bad = "--phase-transition-iterations '10 20' --train-samples 3200 without --train-iters",
    .good = "--phase-transition-iterations 10,20 --train-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.on(k_phases) && phase_ends(c).empty()) {
          c.report(k_phases, "{} is not a list of integers with commas between them", c.shown(k_phases))
            .invalidates(k_phases);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = k_with_phases,
    .sets = {k_phases},
    .because = "the text is read as a sorted list",
    .apply =
      [](Context& c) {
        if (c.on(k_phases)) {
          c.set(k_phases, phase_ends(c));
        }
      },
  },
  Rule{
    .name = "phase-transitions-with-rampup",
    .moment = Moment::arguments,
    .since = k_with_phases,
    .before = k_with_schedules,
    .why = "The samples of a phase are counted as its iterations times one global batch.",
    .upstream = k_validate_args,
    .upstream_names = "phase_transition_iterations",
    .bad = "--phase-transition-iterations 10 --rampup-batch-size 8 8 1000 --train-samples 3200 without --train-iters",
    .good = "--phase-transition-iterations 10 --train-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.on(k_phases)) {
          c.require_off(k_phases, flag::rampup_batch_size);
        }
      },
  },
  Rule{
    .name = "phase-transitions-without-train-samples",
    .moment = Moment::train,
    .during = During::datasets,
    .since = k_with_phases,
    .why = "The last phase ends at --train-samples. Without that flag, Python stops with a TypeError.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_train_valid_test_num_samples",
    .upstream_names = "phase_transition_iterations",
    .bad = "--phase-transition-iterations 10",
    .good = "--phase-transition-iterations 10 --train-samples 3200 without --train-iters",
    .check =
      [](Context& c) {
        if (c.on(k_phases) && !c.has(flag::train_samples) && c.has(flag::train_iters)) {
          c.report(k_phases, "--phase-transition-iterations needs --train-samples in place of --train-iters")
            .fix({Edit(flag::train_iters, Value()),
                  Edit(flag::train_samples, c[flag::train_iters] * c[flag::global_batch_size])});
        }
      },
  },
  Rule{
    .name = "batch-schedule-with-global-batch",
    .moment = Moment::arguments,
    .since = k_with_schedules,
    .why = "The schedule gives every batch size of the run, the last one too.",
    .upstream = k_validate_args,
    .upstream_names = "step_batch_size_schedule",
    .bad = "--step-batch-size-schedule '0:16 1M:32' --train-samples 3200 without --train-iters",
    .good = "--step-batch-size-schedule '0:16 1M:32' --train-samples 3200 without --train-iters --global-batch-size",
    .check =
      [](Context& c) {
        if (follows_schedule(c) && c.has(flag::global_batch_size)) {
          c.report(flag::global_batch_size, "--global-batch-size cannot be used with --step-batch-size-schedule")
            .fix_by_removing(flag::global_batch_size)
            .fix_by_removing(k_schedule);
        }
      },
  },
  Rule{
    .name = "batch-schedule-with-decreased-batch",
    .moment = Moment::groups,
    .since = k_with_schedules,
    .why = "The sizes of a schedule are taken as they are written, and are never rounded down.",
    .upstream = k_calculator,
    .bad = "--step-batch-size-schedule 0:8 --decrease-batch-size-if-needed without --global-batch-size",
    .good = "--step-batch-size-schedule 0:8 without --global-batch-size",
    .check =
      [](Context& c) {
        if (follows_schedule(c)) {
          c.require_off(k_schedule, flag::decrease_batch_size_if_needed);
        }
      },
  },
  Rule{
    .name = "batch-schedule-malformed",
    .moment = Moment::groups,
    .since = k_with_schedules,
    .why = "A schedule is pairs of a number of tokens and a positive batch size. The numbers of tokens are divided by "
           "the sequence length, and must then start at 0 and all differ.",
    .upstream = k_calculator,
    .bad = "--step-batch-size-schedule 1M:8 without --global-batch-size",
    .good = "--step-batch-size-schedule 0:8 without --global-batch-size",
    .check = check_form,
  },
  Rule{
    .name = "scheduled-batch-not-divisible",
    .moment = Moment::train,
    .during = During::training,
    .since = k_with_schedules,
    .when = "in the first step with that batch size",
    .why = "Each batch size must be a whole number of passes, and Megatron tests a size only when it gets there.",
    .upstream = k_calculator,
    .bad = "--step-batch-size-schedule '0:16 1M:20' --train-samples 3200 without --train-iters --global-batch-size",
    .good = "--step-batch-size-schedule '0:16 1M:24' --train-samples 3200 without --train-iters --global-batch-size",
    .check = check_sizes,
  },
  Rule{
    .name = "scheduled-batch-shrinks",
    .moment = Moment::train,
    .during = During::training,
    .since = k_with_schedules,
    .when = "in the first step with the smaller batch",
    .why =
      "The schedule may name any sizes, but the training loop refuses a step with fewer microbatches than the last.",
    .upstream = "Megatron-LM:megatron/training/training.py:train",
    .upstream_names = "update_num_microbatches",
    .bad = "--step-batch-size-schedule '0:32 1M:16' --train-samples 3200 without --train-iters --global-batch-size",
    .good = "--step-batch-size-schedule '0:16 1M:32' --train-samples 3200 without --train-iters --global-batch-size",
    .check = check_growth,
  },
  Rule{
    .name = "batch-schedule-with-train-iters",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .since = k_with_schedules,
    .why = "Iterations are turned into samples with the default global batch, which is one microbatch on each rank. So "
           "warm-up and decay end too soon, and the training set may run out.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_optimizer_param_scheduler",
    .bad = "--step-batch-size-schedule '0:16 1M:32' without --global-batch-size",
    .good = "--step-batch-size-schedule '0:16 1M:32' --train-samples 3200 without --train-iters --global-batch-size",
    .check = check_length,
  },
  Rule{
    .name = "rampup-ignored",
    .severity = Severity::warning,
    .moment = Moment::groups,
    .since = k_with_schedules,
    .why = "The flag is still parsed, but it is no longer handed to the microbatch calculator.",
    .upstream = "Megatron-LM:megatron/training/global_vars.py:set_global_variables",
    .upstream_names = "init_num_microbatches_calculator",
    .bad = "--rampup-batch-size 8 8 1000",
    .good = "--step-batch-size-schedule '0:16 1M:32' --train-samples 3200 without --train-iters --global-batch-size",
    .check =
      [](Context& c) {
        if (c.has(flag::rampup_batch_size)) {
          c.report(flag::rampup_batch_size, "--rampup-batch-size has no effect")
            .note("a batch now grows by --step-batch-size-schedule, which takes the place of --global-batch-size")
            .fix_by_removing(flag::rampup_batch_size);
        }
      },
  },
};

const Registration k_registration({.id = feature::batch_schedule, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::batch_schedule
