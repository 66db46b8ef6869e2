// MindSpeed-LLM's own GPT model and its parts, which every job installs.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"

namespace trainplan::features::model_basic {
namespace {

constexpr std::string_view k_spec_package = "mindspeed_llm.tasks.models.spec.";
constexpr std::string_view k_stock_specs[] = {
  "bailing_spec", "deepseek_spec",  "gemma2_spec", "grok_spec",      "hunyuan_spec",    "longcat_spec", "mamba_spec",
  "minicpm_spec", "phi35_moe_spec", "plm_spec",    "qwen2_moe_spec", "qwen3_next_spec", "qwen3_spec",
};

constexpr PatchRow k_patches[] = {
  {"megatron.training.global_vars.build_tokenizer", "build_tokenizer"},
  {"megatron.core.models.gpt.gpt_model.GPTModel", "GPTModel"},
  {"megatron.core.tensor_parallel.layers.VocabParallelEmbedding.forward", "vocab_parallel_embedding_forward"},
  {"megatron.core.tensor_parallel.layers.VocabParallelEmbedding.__init__", "vocab_embedding_init_func"},
};

constexpr Step k_model_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "spec-not-in-release",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "A spec that cannot be imported is only logged, and the job then stops while it builds layers from None. A "
           "fork may have added the module.",
    .upstream = "Megatron-LM:megatron/core/transformer/spec_utils.py:import_module",
    .bad = "--spec mindspeed_llm.tasks.models.spec.qwen_3_spec layer_spec",
    .good = "--spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec",
    .check =
      [](Context& c) {
        if (!c.on(flag::spec) || !c[flag::spec].front().starts_with(k_spec_package)) {
          return;
        }
        const std::string_view module = c[flag::spec].front().substr(k_spec_package.size());
        if (std::ranges::count(k_stock_specs, module) == 0) {
          Finding& finding = c.report(flag::spec, "this release has no spec '{}'", abridged(module));
          if (const std::string_view meant = nearest(module, k_stock_specs); !meant.empty()) {
            finding.help(fmt::format("did you mean {}?", meant));
          }
        }
      },
  },
};

constexpr Step k_module_steps[] = {
  Patches{.apply = [](Context& c) { c.patch("megatron.legacy.model.rms_norm.RMSNorm.forward", "rms_norm_forward"); }},
};

constexpr Step k_embedding_steps[] = {
  Patches{.apply =
            [](Context& c) {
              c.patch("megatron.core.models.common.embeddings.language_model_embedding.LanguageModelEmbedding.__init__",
                      "language_model_embedding_init_func");
            }},
};

const Registration k_model({.id = feature::model_basic, .is_installed = always, .steps = k_model_steps});
const Registration k_module({.id = feature::module, .is_installed = always, .steps = k_module_steps});
const Registration k_embedding({
  .id = feature::language_model_embedding,
  .is_installed = always,
  .steps = k_embedding_steps,
});

}  // namespace
}  // namespace trainplan::features::model_basic
