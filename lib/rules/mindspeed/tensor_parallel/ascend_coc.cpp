// --use-ascend-coc: a linear layer's matmul is cut into pieces that overlap with its communication.

#include "engine/context.hpp"
#include "rules/mindspeed/tensor_parallel/engine_linears.hpp"

namespace trainplan::features::ascend_coc {
namespace {

constexpr std::string_view k_settings =
  "MindSpeed:mindspeed/core/tensor_parallel/coc_feature/min_comm_cfg.py:acquire_module_type";

constexpr PatchRow k_patches[] = {
  {"megatron.core.tensor_parallel.layers.ColumnParallelLinear", "MindSpeedCoCColumnParallelLinear"},
  {"megatron.core.tensor_parallel.layers.RowParallelLinear", "MindSpeedCoCRowParallelLinear"},
};

void check_settings(Context& c) {
  if (!is_enabled_by(c, flag::use_ascend_coc)) {
    return;
  }
  if (const Int pieces = c[flag::coc_parallel_num]; pieces < 1 || 8 % pieces != 0) {
    c.report(flag::coc_parallel_num, "--coc-parallel-num must be 1, 2, 4 or 8, not {}", pieces)
      .fix_to_divisor(flag::coc_parallel_num, 8);
  }
  if (const Int mode = c[flag::coc_mode]; mode < -1 || mode > 2) {
    c.report(flag::coc_mode, "--coc-mode must be from -1 to 2, not {}", mode).fix_by_removing(flag::coc_mode);
  }
}

void check_options_have_switch(Context& c) {
  if (c.on(flag::use_ascend_coc)) {
    return;
  }
  const auto report = [&](Flag option) {
    c.report(option, "{} has no effect without --use-ascend-coc", c.shown(option))
      .missing(flag::use_ascend_coc)
      .fix(flag::use_ascend_coc, true)
      .fix_by_removing(option);
  };
  if (c.on(flag::coc_fused_kernel) && !c.on(flag::tp_2d)) {
    report(flag::coc_fused_kernel);
  } else if (c[flag::coc_parallel_num] > 1) {
    report(flag::coc_parallel_num);
  }
}

/// Whether the linear layers cut their matmuls in Python. The fused kernel takes precedence.
bool cuts_matmuls(Reader& c) {
  return c[flag::coc_parallel_num] > 1 && (c[flag::coc_mode] == -1 || c[flag::coc_mode] == 2) &&
         !c.on(flag::coc_fused_kernel);
}

void check_tokens(Context& c) {
  if (!is_enabled_by(c, flag::use_ascend_coc) || !c.on(flag::sequence_parallel) || !cuts_matmuls(c) ||
      c.on(flag::variable_seq_lengths) || c.on(flag::no_pad_to_seq_lengths)) {
    return;
  }
  const Int tokens = c[flag::seq_length] / c[flag::context_parallel_size] * c[flag::micro_batch_size];
  const Int tp = c[flag::tensor_model_parallel_size];
  // Sequence parallelism has its own rule for the first split, and too few tokens are not cut at all.
  if (const Int pieces = c[flag::coc_parallel_num]; tokens % tp == 0 && tokens >= pieces && tokens / tp % pieces != 0) {
    c.report(flag::coc_parallel_num, "a rank's {} tokens cannot be cut into {} equal pieces", tokens / tp, pieces)
      .fix_to_divisor(flag::coc_parallel_num, tokens / tp)
      .fix_to_multiple(flag::seq_length, c[flag::context_parallel_size] * tp * pieces);
  }
}

void check_something_overlaps(Context& c) {
  // These two reject the switch altogether.
  if (!is_enabled_by(c, flag::use_ascend_coc) || c.on(flag::tp_2d) || c.on(flag::use_ascend_mc2)) {
    return;
  }
  if (c[flag::tensor_model_parallel_size] == 1) {
    c.report(flag::use_ascend_coc, "--use-ascend-coc has no effect without tensor parallelism")
      .fix_by_removing(flag::use_ascend_coc);
  } else if (c[flag::coc_parallel_num] == 1 && !c.on(flag::coc_fused_kernel)) {
    c.report(flag::use_ascend_coc, "--use-ascend-coc overlaps nothing while --coc-parallel-num is 1")
      .missing(flag::coc_fused_kernel)
      .fix(flag::coc_parallel_num, 2)
      .fix_by_removing(flag::use_ascend_coc);
  }
}

// The guide also rules out experts, and the fused kernel on other than 8 ranks. MindSpeed-LLM's own scripts do both.
constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "coc-with-lora",
    .stacks = k_llm,
    .why = "CoC's backward pass needs the gradients of a layer's weight and input, and LoRA freezes the weight.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/tensor_parallel/coc.py:validate_args",
    .bad = "--lora-target-modules linear_qkv --use-ascend-coc",
    .good = "--lora-target-modules linear_qkv",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ascend_coc)) {
          c.require_off(flag::use_ascend_coc, flag::lora_target_modules);
        }
      },
  },
  Rule{
    .name = "coc-breaks-engine-linears",
    .moment = Moment::model,
    .stacks = k_mindspeed,
    .before = release::mindspeed(26, 0),
    .why = "The Transformer Engine layers, which are the default, are built from Megatron's own linears. Their "
           "constructor raises a TypeError once CoC has taken the class's name.",
    .upstream = "MindSpeed:mindspeed/features_manager/tensor_parallel/locl_coc.py:register_patches",
    .bad = "--use-ascend-coc --transformer-impl transformer_engine",
    .good = "--use-ascend-coc --transformer-impl local",
    .check =
      [](Context& c) {
        if (is_enabled_by(c, flag::use_ascend_coc)) {
          require_local_linears(c, flag::use_ascend_coc);
        }
      },
  },
  Rule{
    .name = "coc-setting-out-of-range",
    .moment = Moment::model,
    .why = "The parser takes any integer, and the first linear layer then rejects all but a few.",
    .upstream = k_settings,
    .bad = "--tensor-model-parallel-size 2 --use-ascend-coc --coc-parallel-num 3",
    .good = "--tensor-model-parallel-size 2 --use-ascend-coc --coc-parallel-num 4",
    .check = check_settings,
  },
  Rule{
    .name = "coc-option-without-switch",
    .severity = Severity::warning,
    .moment = Moment::train,
    .why = "Only CoC's linear layers read these options, apart from the fused kernel, which TP-2D uses too.",
    .upstream = k_settings,
    .bad = "--tensor-model-parallel-size 2 --coc-parallel-num 2",
    .good = "--tensor-model-parallel-size 2 --coc-parallel-num 2 --use-ascend-coc",
    .check = check_options_have_switch,
  },
  Rule{
    .name = "coc-tokens-not-divisible",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Under sequence parallelism each rank's tokens are reshaped into --coc-parallel-num equal pieces, with no "
           "padding.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/coc_feature/coc_utils.py:shuffle_as_coc_all_gather",
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-coc --coc-parallel-num 4 --seq-length 4092",
    .good =
      "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-coc --coc-parallel-num 2 --seq-length 4092",
    .check = check_tokens,
  },
  Rule{
    .name = "coc-overlaps-nothing",
    .severity = Severity::warning,
    .moment = Moment::train,
    .why = "The switch only installs the layers. They overlap communication if they are told to cut their matmuls into "
           "pieces or to use the fused kernel, and by default they do neither.",
    .upstream = k_settings,
    .bad = "--tensor-model-parallel-size 2 --use-ascend-coc",
    .good = "--tensor-model-parallel-size 2 --use-ascend-coc --coc-parallel-num 2",
    .check = check_something_overlaps,
  },
};

const Registration k_registration({
  .id = feature::ascend_coc,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::use_ascend_coc); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::ascend_coc
