// --use-ascend-mc2: kernels that fuse a linear layer's matmul with its sequence-parallel communication.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/mindspeed/basic/early_parse.hpp"
#include "rules/mindspeed/tensor_parallel/engine_linears.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::ascend_mc2 {
namespace {

constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/tensor_parallel/mc2.py:validate_args";
constexpr std::string_view k_installer = "MindSpeed:mindspeed/features_manager/tensor_parallel/mc2.py:register_patches";

constexpr PatchRow k_patches[] = {
  {"megatron.core.tensor_parallel.layers.ColumnParallelLinear", "MindSpeedMC2ColumnParallelLinear"},
  {"megatron.core.tensor_parallel.layers.RowParallelLinear", "MindSpeedMC2RowParallelLinear"},
};

constexpr PatchRow k_engine_patches[] = {
  {"megatron.core.extensions.transformer_engine.TEColumnParallelLinear", "MindSpeedMC2ColumnParallelLinear"},
  {k_engine_row_linear, "MindSpeedMC2RowParallelLinear"},
};

void install(Context& c) {
  if (c[flag::tensor_model_parallel_size] == 1) {
    return;
  }
  c.patch(k_patches);
  // Later releases leave these to the Transformer Engine feature.
  if (!c.is_since(release::mindspeed(26, 0))) {
    c.patch(k_engine_patches);
  }
}

void check_flags_are_written(Context& c) {
  if (!c.is_installed(feature::ascend_mc2)) {
    return;
  }
  constexpr IntFlag k_size = flag::tensor_model_parallel_size;
  const auto report = [&](Flag absent) -> Finding& {
    return c.report(flag::use_ascend_mc2, "--use-ascend-mc2 needs {} to be given", c.spelling(absent))
      .missing(absent)
      .invalidates(flag::use_ascend_mc2);
  };
  if (!c.is_given(k_size)) {
    report(k_size).fix_by_removing(flag::use_ascend_mc2).fix({{k_size, 2}, {flag::sequence_parallel, true}});
  } else if (!c.is_since(release::mindspeed(2, 3)) && !c.is_given(flag::sequence_parallel)) {
    report(flag::sequence_parallel).fix(flag::sequence_parallel, true).fix_by_removing(flag::use_ascend_mc2);
  } else if (c.is_stack(k_llm) && is_joined_to_value(c, k_size)) {
    c.report(k_size, "--use-ascend-mc2 does not find {} when an equals sign joins it to its value", c.spelling(k_size))
      .also(flag::use_ascend_mc2)
      .help(fmt::format("write {}", c.shown(k_size)));
  }
}

bool lacks_engine_linears(Reader& c) {
  return c.is_stack(k_mindspeed) && builds_engine_linears_from(c, "");
}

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

/// With FP8, experts get the linear layers of MindSpeed's Transformer Engine, which are not MC2's.
bool fuses_sequential_experts(Reader& c) {
  return c.is_installed(feature::ascend_mc2) && c[flag::tensor_model_parallel_size] > 1 && !c.on(flag::fp8) &&
         architecture::has_moe_layers(c) && !c.on(flag::moe_grouped_gemm);
}

constexpr Rule k_with_experts{
  .name = "mc2-with-experts",
  .severity = Severity::warning,
  .moment = Moment::train,
  .stacks = k_mindspeed,
  .since = release::mindspeed(26, 0),
  .why = "The feature's guide rules out mixture-of-experts models, and no code checks.",
  .upstream = "MindSpeed:docs/zh/features/mc2.md",
  .bad =
    "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2 --num-experts 8 --disable-bias-linear "
    "--moe-grouped-gemm",
  .good = "--tensor-model-parallel-size 2 --sequence-parallel --num-experts 8 --disable-bias-linear",
  .check =
    [](Context& c) {
      if (c.on(flag::use_ascend_mc2) && c.is_installed(feature::ascend_mc2) && c.on(flag::num_experts) &&
          !fuses_sequential_experts(c)) {
        c.report(flag::use_ascend_mc2, "--use-ascend-mc2 is documented as unsupported with {}",
                 c.shown(flag::num_experts))
          .fix_by_removing(flag::use_ascend_mc2);
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rule{
    .name = "mc2-reads-absent-flag",
    .moment = Moment::patch,
    .before = release::mindspeed(26, 0),
    .why = "Patches are chosen before Megatron's defaults are known. The feature reads the tensor-parallel size, and "
           "in 2.2 --sequence-parallel too, and raises an AttributeError for one that is not written out.",
    .upstream = k_installer,
    .bad = "--use-ascend-mc2",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2",
    .check = check_flags_are_written,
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
    .since = release::mindspeed(26, 0),
    .why = "The kernels fuse the all-gather and reduce-scatter of sequence parallelism. Upstream's message says that "
           "the feature is switched off without it, but the job stops.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 2 --use-ascend-mc2",
    .good = "--tensor-model-parallel-size 2 --use-ascend-mc2 --sequence-parallel",
    .check = check_sequence_parallel,
  },
  Rule{
    .name = "mc2-without-sequence-parallel",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::mindspeed(2, 3),
    .before = release::mindspeed(26, 0),
    .why = "Upstream warns that the feature is switched off, but installs its layers all the same. They gather a "
           "sequence that was never split, and so return too many tokens.",
    .upstream = k_installer,
    .bad = "--tensor-model-parallel-size 2 --use-ascend-mc2",
    .good = "--tensor-model-parallel-size 2 --use-ascend-mc2 --sequence-parallel",
    .check =
      [](Context& c) {
        if (is_enabled_by(c, flag::use_ascend_mc2) && c[flag::tensor_model_parallel_size] > 1) {
          c.require_on(flag::use_ascend_mc2, flag::sequence_parallel);
        }
      },
  },
  Rule{
    .name = "mc2-without-tensor-parallel",
    .severity = Severity::warning,
    .before = release::mindspeed(26, 0),
    .why = "With one tensor-parallel rank there is no communication to hide, and the feature installs nothing.",
    .upstream = k_validator,
    .bad = "--tensor-model-parallel-size 1 --sequence-parallel --use-ascend-mc2",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ascend_mc2) && c[flag::tensor_model_parallel_size] == 1 && !lacks_engine_linears(c)) {
          c.report(flag::use_ascend_mc2, "--use-ascend-mc2 has no effect without tensor parallelism")
            .fix_by_removing(flag::use_ascend_mc2);
        }
      },
  },
  Rule{
    .name = "mc2-leaves-no-engine-linears",
    .moment = Moment::model,
    .stacks = k_mindspeed,
    .before = release::mindspeed(26, 0),
    .why = "When the flag is on, MindSpeed leaves it to MC2 to stand in for Transformer Engine's linear layers. MC2 "
           "does so only under tensor parallelism and at level 2, so otherwise the first layer cannot be built.",
    .upstream = k_installer,
    .bad = "--tensor-model-parallel-size 1 --sequence-parallel --use-ascend-mc2 --normalization RMSNorm "
           "--transformer-impl transformer_engine",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2 --normalization RMSNorm "
            "--transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ascend_mc2) && lacks_engine_linears(c)) {
          c.report(flag::use_ascend_mc2,
                   "--use-ascend-mc2 installs nothing here, which leaves the Transformer Engine layers without linears")
            .also(flag::transformer_impl)
            .fix_by_removing(flag::use_ascend_mc2);
        }
      },
  },
  Rule{
    .name = "mc2-with-sequential-experts",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Experts that are not grouped are built from the same linear layers as the rest of the model. MC2's expect "
           "a sequence and a batch, and an expert gets a flat list of tokens.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/mc2_feature/linear_function.py:"
                "ColumnSeqParallelLinearFunction.forward",
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2 --num-experts 8 --disable-bias-linear",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (fuses_sequential_experts(c)) {
          c.report(flag::use_ascend_mc2, "--use-ascend-mc2 cannot run the linear layers of {} experts",
                   c[flag::num_experts])
            .fix_by_removing(flag::use_ascend_mc2);
        }
      },
  },
  k_with_experts,
  variant_of(
    k_with_experts,
    {.stacks = k_mindspeed, .before = release::mindspeed(26, 0), .upstream = "MindSpeed:docs/features/mc2.md"}),
};

const Registration k_registration({
  .id = feature::ascend_mc2,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::use_ascend_mc2); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::ascend_mc2
