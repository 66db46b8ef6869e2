// The NPU profiler of both Ascend stacks, and MindSpeed's other measuring tools.

#include "engine/context.hpp"

namespace trainplan::features::profiling {
namespace {

constexpr Step k_window_steps[] = {
  Rule{
    .name = "profile-window-empty",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "when profiling should start",
    .why = "The profiler records from the start step up to, but not including, the end step. The end defaults to 12 "
           "and does not follow the start.",
    .upstream = "MindSpeed:mindspeed/functional/profile/adaptor.py:train_wrapper",
    .bad = "--profile --profile-step-start 20",
    .good = "--profile --profile-step-start 20 --profile-step-end 22",
    .check =
      [](Context& c) {
        if (!c.on(flag::profile)) {
          return;
        }
        const Int start = c[flag::profile_step_start];
        if (c[flag::profile_step_end] <= start) {
          c.report(c.is_given(flag::profile_step_end) ? flag::profile_step_end : flag::profile_step_start,
                   "profiling from step {} to step {} covers no step", start, c[flag::profile_step_end])
            .fix(flag::profile_step_end, start + 1);
        } else if (c.has(flag::train_iters) && start > c[flag::train_iters]) {
          c.report(flag::profile, "profiling starts at step {}, but training ends after {}", start,
                   c[flag::train_iters]);
        }
      },
  },
};

constexpr Step k_llm_steps[] = {
  Rule{
    .name = "profile-start-below-one",
    .why = "MindSpeed-LLM counts steps from 1, and checks the flag even when --profile is off.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/functional/profiling.py:validate_args",
    .bad = "--profile-step-start 0",
    .good = "--profile-step-start 1",
    .check =
      [](Context& c) {
        if (c[flag::profile_step_start] < 1) {
          c.report(flag::profile_step_start, "{} is before the first step, which is 1",
                   c.shown(flag::profile_step_start))
            .fix(flag::profile_step_start, 1)
            .invalidates(flag::profile_step_start);
        }
      },
  },
};

constexpr Step k_tflops_steps[] = {
  Patches{.apply = [](Context& c) { c.patch("megatron.training.training.training_log", "training_log"); }},
  Rule{
    .name = "op-tflops-with-mla",
    // The validator runs again on the config, by when every spelling of MLA has been translated.
    .moment = Moment::config,
    .why = "Counting FLOPs by operator has not been adapted to latent attention, and the feature refuses the pair.",
    .upstream = "MindSpeed:mindspeed/features_manager/functional/tflops_calculate.py:validate_args",
    .bad = "--op-cal-tflops --multi-latent-attention",
    .good = "--op-cal-tflops",
    .check =
      [](Context& c) {
        if (c.on(flag::op_cal_tflops)) {
          c.require_off(flag::op_cal_tflops, flag::multi_latent_attention);
        }
      },
  },
};

constexpr Step k_dump_steps[] = {
  Patches{.apply = [](Context& c) { c.need_from_machine("msprobe"); }},
};

const Registration k_default({.id = feature::profiler_default, .is_installed = always, .steps = k_window_steps});

const Registration k_mindspeed_profile({
  .id = feature::profile,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::profile); },
});

const Registration k_llm_profile({
  .id = feature::profiling,
  .is_installed = [](Reader& c) { return c.on(flag::profile); },
  .steps = k_llm_steps,
});

const Registration k_tflops({
  .id = feature::op_cal_tflops,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::op_cal_tflops); },
  .steps = k_tflops_steps,
});

const Registration k_dump({
  .id = feature::npu_datadump,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::npu_datadump); },
  .steps = k_dump_steps,
});

}  // namespace
}  // namespace trainplan::features::profiling
