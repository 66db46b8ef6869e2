// MindSpeed-LLM's layer builder, which chooses dense or expert layers by --first-k-dense-replace.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::transformer_block {
namespace {

constexpr IntFlag k_dense = flag::first_k_dense_replace;
constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/transformer_block.py:validate_args";
constexpr std::string_view k_builder =
  "MindSpeed-LLM:mindspeed_llm/core/transformer/transformer_block.py:_transformer_block_build_layers";

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.transformer_block.TransformerBlock._build_layers", "_transformer_block_build_layers"},
  {"megatron.core.transformer.transformer_block.TransformerBlock.forward", "transformer_block_forward"},
};

bool builds_experts(Reader& c) {
  return c.on(flag::num_experts) && !c.on(flag::use_legacy_models);
}

bool asks_for_dense_layers(const Value& pattern) {
  return pattern.type() == Value::Type::list ? !std::ranges::all_of(pattern.list(), &Value::is_truthy)
                                             : pattern.type() == Value::Type::integer && pattern.integer() > 1;
}

void check_dense_count(Context& c) {
  if (!c.on(k_dense)) {
    return;
  }
  const Int stages = c[flag::pipeline_model_parallel_size];
  if (const Int limit = c[flag::num_layers] / stages; c[k_dense] >= limit) {
    c.report(k_dense, "{} dense layers leave no expert layer among the {} of {}", c[k_dense], limit,
             stages > 1 ? "the first pipeline stage" : "the model")
      .fix_to_divisor(flag::pipeline_model_parallel_size, c[flag::num_layers])
      .fix(k_dense, limit - 1);
  }
}

constexpr Step k_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch(k_patches);
        if (c.on(flag::share_kvstates)) {
          c.patch("megatron.core.transformer.transformer_block.TransformerBlock._checkpointed_forward",
                  "share_kvstates_checkpointed_forward_func");
        }
      },
  },
  Rule{
    .name = "first-k-dense-fills-stage",
    .why = "Every pipeline stage must hold an expert layer. The validator measures a stage as --num-layers over PP, "
           "whatever the real split is.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --pipeline-model-parallel-size 2 --first-k-dense-replace 4",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --pipeline-model-parallel-size 2 "
            "--first-k-dense-replace 3",
    .check = check_dense_count,
  },
  Rule{
    .name = "grouped-gemm-with-mc2",
    .why = "MC2 fuses communication into the ordinary linear layers, and MindSpeed-LLM refuses it beside grouped "
           "experts.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--tensor-model-parallel-size 2 --sequence-parallel --use-ascend-mc2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--tensor-model-parallel-size 2 --sequence-parallel",
    .check =
      [](Context& c) {
        if (c.on(flag::use_ascend_mc2) && c.has(flag::num_experts)) {
          c.require_off(flag::use_ascend_mc2, flag::moe_grouped_gemm);
        }
      },
  },
  Rule{
    .name = "moe-layer-pattern-with-first-k-dense",
    .moment = Moment::model,
    .why = "MindSpeed-LLM takes the layer number modulo the frequency, so Megatron's list form raises a TypeError.",
    .upstream = k_builder,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --first-k-dense-replace 1 --moe-layer-freq [0]+[1]*7",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --first-k-dense-replace 1 --moe-layer-freq 1",
    .check =
      [](Context& c) {
        if (c.on(k_dense) && builds_experts(c) && c.on(flag::moe_layer_freq) &&
            c.value(flag::moe_layer_freq).type() == Value::Type::list) {
          c.report(flag::moe_layer_freq, "--moe-layer-freq must be a number, not a list, with --first-k-dense-replace")
            .fix(flag::moe_layer_freq, 1);
        }
      },
  },
  Rule{
    .name = "moe-layer-freq-without-first-k-dense",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "MindSpeed-LLM reads the frequency only when --first-k-dense-replace is not 0.",
    .upstream = k_builder,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-layer-freq 2",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-layer-freq 2 --first-k-dense-replace 1",
    .check =
      [](Context& c) {
        if (c.is_given(flag::moe_layer_freq) && builds_experts(c) && !c.on(k_dense) &&
            asks_for_dense_layers(c.value(flag::moe_layer_freq))) {
          c.report(flag::moe_layer_freq, "--moe-layer-freq is ignored, and every layer gets experts")
            .missing(k_dense)
            .help(
              "give a number as the frequency, and --first-k-dense-replace with the count of leading dense layers, "
              "or -1 for none");
        }
      },
  },
  Rule{
    .name = "first-k-dense-without-moe-layer-freq",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "A frequency of 0 skips the whole choice between dense and expert layers.",
    .upstream = k_builder,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --first-k-dense-replace 1 --moe-layer-freq 0",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --first-k-dense-replace 1 --moe-layer-freq 1",
    .check =
      [](Context& c) {
        if (c.value_or(k_dense, 0) > 0 && builds_experts(c) && !c.on(flag::moe_layer_freq)) {
          c.report(flag::moe_layer_freq, "--first-k-dense-replace is ignored, and every layer gets experts")
            .fix(flag::moe_layer_freq, 1);
        }
      },
  },
  Rule{
    .name = "layernorm-with-sequence-parallel",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "from the first step",
    .why =
      "MindSpeed-LLM builds PyTorch's plain LayerNorm, which lacks the mark that has its gradients summed over the "
      "tensor-parallel ranks. Each rank trains its copy on its own part of the sequence, and the copies drift "
      "apart. With Transformer Engine layers, that still holds for the final norm. RMSNorm has the mark.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/custom_layers/transformer_engine.py:PTNorm",
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel",
    .good = "--tensor-model-parallel-size 2 --sequence-parallel --normalization RMSNorm",
    .check =
      [](Context& c) {
        // LoRA freezes the norms.
        if (c.on(flag::sequence_parallel) && c.is(flag::normalization, "LayerNorm") &&
            !c.on(flag::lora_target_modules) && architecture::is_known_model(c)) {
          c.report(flag::sequence_parallel,
                   "with --sequence-parallel, the {} copies of a LayerNorm get different gradients and drift apart",
                   c[flag::tensor_model_parallel_size])
            .also(flag::normalization)
            .fix_by_removing(flag::sequence_parallel)
            .help("train a model that has LayerNorm without sequence parallelism");
        }
      },
  },
};

const Registration k_registration({.id = feature::transformer_block, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::transformer_block
