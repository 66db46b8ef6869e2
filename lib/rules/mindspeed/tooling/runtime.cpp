// Small features that change how a job runs on the device, and have at most one rule each.

#include "engine/context.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::runtime {
namespace {

constexpr Step k_affinity_steps[] = {
  Patches{.apply =
            [](Context& c) {
              c.patch(
                "megatron.core.tensor_parallel.cross_entropy.VocabParallelCrossEntropy.calculate_predicted_logits",
                "calculate_predicted_logits");
            }},
};

constexpr Step k_auto_settings_steps[] = {
  Patches{.apply = [](Context& c) { c.patch("megatron.training.training.pretrain", "pretrain"); }},
  Rule{
    .name = "auto-settings-with-checkpoints",
    .why = "The search starts short trial runs under many layouts, none of which could share a checkpoint.",
    .upstream = "MindSpeed:mindspeed/features_manager/auto_settings/auto_settings_feature.py:validate_args",
    .bad = "--auto-settings --load out",
    .good = "--auto-settings",
    .check =
      [](Context& c) {
        if (c.on(flag::auto_settings)) {
          c.require_off(flag::auto_settings, flag::load);
          c.require_off(flag::auto_settings, flag::save);
        }
      },
  },
};

constexpr PatchRow k_quantizing_linear[] = {
  {"megatron.core.tensor_parallel.layers.LinearWithGradAccumulationAndAsyncCommunication.forward",
   "linear_with_grad_accumulation_and_async_w4a16_forward"},
  {"megatron.core.tensor_parallel.layers.LinearWithGradAccumulationAndAsyncCommunication.backward",
   "linear_with_grad_accumulation_and_async_w4a16_backward"},
};

/// The parse that chooses the patches has none of Megatron's defaults, so it sees only what was written.
bool quantizes_linear_layers(Reader& c) {
  return c.is_stack(k_llm) && c.is(flag::qat_scheme, "w4a16-mxfp4") && c.is_given(flag::transformer_impl) &&
         c.is(flag::transformer_impl, "local") && c.parsed(flag::sequence_parallel).is_truthy();
}

void check_qat_reaches_linear_layers(Context& c) {
  if (!c.has(flag::qat_scheme) || c[flag::qat_scheme].ends_with("-moe-only") ||
      c.is_installed(feature::qat_quant_engine)) {
    return;
  }
  Finding& finding = c.report(flag::qat_scheme, "--qat-scheme leaves the attention and dense MLP weights unquantized");
  if (c.is_stack(k_llm)) {
    finding.missing(flag::sequence_parallel).help("write both --transformer-impl local and --sequence-parallel");
  }
}

constexpr Rule k_qat_skips_layers{
  .name = "qat-scheme-skips-linear-layers",
  .severity = Severity::warning,
  .moment = Moment::patch,
  .stacks = k_mindspeed,
  .why =
    "The feature waits for an attribute that no flag sets, so its quantizing linear layer is never installed. "
    "Only the experts of --moe-grouped-gemm read the scheme themselves.",
  .upstream = "MindSpeed:mindspeed/features_manager/qat/qat_quant_engine.py:QATQuantEngineFeature",
  .bad = "--qat-scheme w4a16-mxfp4",
  .good = "--bf16",
  .check = check_qat_reaches_linear_layers,
};

constexpr Step k_qat_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_quantizing_linear); }},
  k_qat_skips_layers,
  variant_of(
    k_qat_skips_layers,
    {
      .stacks = k_llm,
      .why = "The quantizing linear layer is installed only for the local layers with sequence parallelism, and only "
             "if both are written out. Otherwise just the experts of --moe-grouped-gemm read the scheme.",
      .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/qat/qat_quant_engine.py:register_patches",
      .good = "--qat-scheme w4a16-mxfp4 --transformer-impl local --tensor-model-parallel-size 2 --sequence-parallel "
              "--no-gradient-accumulation-fusion",
    }),
  Rule{
    .name = "qat-with-accumulation-fusion",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .why = "The quantizing linear layer adds its gradient to the buffer of the quantized copy of its weight, which has "
           "none.",
    .upstream = "MindSpeed:mindspeed/core/qat/layers.py",
    .upstream_names = "main_grad",
    .bad = "--qat-scheme w4a16-mxfp4 --transformer-impl local --tensor-model-parallel-size 2 --sequence-parallel",
    .good = "--qat-scheme w4a16-mxfp4 --transformer-impl local --tensor-model-parallel-size 2 --sequence-parallel "
            "--no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (c.is(flag::qat_scheme, "w4a16-mxfp4") && c.on(flag::gradient_accumulation_fusion) &&
            c.is_installed(feature::qat_quant_engine) && !c.on(flag::lora_target_modules)) {
          c.report(flag::qat_scheme, "--qat-scheme needs --no-gradient-accumulation-fusion")
            .missing(flag::gradient_accumulation_fusion)
            .fix(flag::gradient_accumulation_fusion, false);
        }
      },
  },
};

/// For features that only a program can switch on: no flag sets the attribute that they wait for.
bool never(Reader& /*c*/) {
  return false;
}

const Registration k_affinity({
  .id = feature::affinity,
  .is_installed = [](Reader& c) { return c.is_stack(k_llm) || c[flag::optimization_level] >= 1; },
  .steps = k_affinity_steps,
});

const Registration k_deterministic({
  .id = feature::npu_deterministic,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::npu_deterministic); },
});

const Registration k_auto_settings({
  .id = feature::auto_settings,
  .is_installed = [](Reader& c) { return c.on(flag::auto_settings); },
  .steps = k_auto_settings_steps,
});

const Registration k_qat({.id = feature::qat_quant_engine,
                          .is_installed = quantizes_linear_layers,
                          .steps = k_qat_steps});

const Registration k_ckpt_acceleration({.id = feature::ckpt_acceleration, .is_installed = never});

}  // namespace
}  // namespace trainplan::features::runtime
