// --use-ascend-mc2: kernels that fuse a linear layer's matmul with its sequence-parallel communication.

#include "engine/context.hpp"

namespace trainplan::features::ascend_mc2 {
namespace {

constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/tensor_parallel/mc2.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.tensor_parallel.layers.ColumnParallelLinear", "MindSpeedMC2ColumnParallelLinear"},
  {"megatron.core.tensor_parallel.layers.RowParallelLinear", "MindSpeedMC2RowParallelLinear"},
};

void check_sequence_parallel(Context& c) {
  if (!c.on(flag::use_ascend_mc2)) {
    return;
  }
  if (c[flag::tensor_model_parallel_size] == 1) {
    c.report(flag::use_ascend_mc2, "--use-ascend-mc2 needs tensor parallelism, and --tensor-model-parallel-size is 1")
      .also(flag::tensor_model_parallel_size)
      .fix_by_removing(flag::use_ascend_mc2)
      .fix({{flag::tensor_model_parallel_size, 2}, {flag::sequence_parallel, true}});
  } else {
    c.require_on(flag::use_ascend_mc2, flag::sequence_parallel);
  }
}

constexpr Step k_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        if (c[flag::tensor_model_parallel_size] != 1) {
          c.patch(k_patches);
        }
      },
  },
  Rule{
    .name = "mc2-with-coc",
    .why = "Both hide the same communication, each by replacing the parallel linear layers.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2 --use-ascend-coc",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ascend_mc2)) {
          c.require_off(flag::use_ascend_mc2, flag::use_ascend_coc);
        }
      },
  },
  Rule{
    .name = "mc2-without-sequence-parallel",
    .why = "The kernels fuse the all-gather and reduce-scatter of sequence parallelism. Upstream's message says that "
           "the feature is switched off without it, but the job stops.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --use-ascend-mc2",
    .good = "--tensor-model-parallel-size 2 --use-ascend-mc2 --sequence-parallel",
    .check = check_sequence_parallel,
  },
  Rule{
    .name = "mc2-with-experts",
    .severity = Severity::warning,
    .moment = Moment::train,
    .why = "The feature's guide rules out mixture-of-experts models, and no code checks.",
    .upstream = "MindSpeed:docs/zh/features/mc2.md",
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2 --num-experts 8 --disable-bias-linear",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ascend_mc2) && c.is_installed(feature::ascend_mc2) && c.on(flag::num_experts)) {
          c.report(flag::use_ascend_mc2, "--use-ascend-mc2 is documented as unsupported with {}",
                   c.shown(flag::num_experts))
            .fix_by_removing(flag::use_ascend_mc2);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::ascend_mc2,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::use_ascend_mc2); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::ascend_mc2
