// Small features that change how a job runs on the device, and have at most one rule each.

#include "engine/context.hpp"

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

constexpr Step k_qat_steps[] = {
  Rule{
    .name = "qat-scheme-skips-linear-layers",
    .severity = Severity::warning,
    .moment = Moment::patch,
    .why = "The feature waits for an attribute that no flag sets, so its quantizing linear layer is never installed. "
           "Only the experts of --moe-grouped-gemm read the scheme themselves.",
    .upstream = "MindSpeed:mindspeed/features_manager/qat/qat_quant_engine.py:QATQuantEngineFeature",
    .bad = "--qat-scheme w4a16-mxfp4",
    .good = "--bf16",
    .check =
      [](Context& c) {
        if (c.has(flag::qat_scheme)) {
          c.report(flag::qat_scheme, "--qat-scheme leaves the attention and dense MLP weights unquantized");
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

const Registration k_qat({.id = feature::qat_quant_engine, .is_installed = never, .steps = k_qat_steps});

const Registration k_ckpt_acceleration({.id = feature::ckpt_acceleration, .is_installed = never});

}  // namespace
}  // namespace trainplan::features::runtime
