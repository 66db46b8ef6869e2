// MindSpeed-LLM's own GPT model and its parts, which every job installs.

#include <algorithm>
#include <vector>

#include "base/text.hpp"
#include "engine/context.hpp"

namespace trainplan::features::model_basic {
namespace {

constexpr std::string_view k_spec_package = "mindspeed_llm.tasks.models.spec.";

struct StockSpec {
  std::string_view module;
  Release since = release::llm(2, 2);
};

constexpr StockSpec k_stock_specs[] = {
  {"bailing_spec"},
  {"deepseek4_spec", release::llm(26, 1)},
  {"deepseek_spec"},
  {"gemma2_spec"},
  {"grok_spec"},
  {"hunyuan_spec"},
  {"longcat_spec", release::llm(26, 0)},
  {"mamba_spec"},
  {"minicpm_spec"},
  {"phi35_moe_spec"},
  {"plm_spec", release::llm(2, 3)},
  {"qwen2_moe_spec"},
  {"qwen3_next_spec"},
  {"qwen3_spec"},
};

void check_spec_module(Context& c, TextsFlag spec) {
  if (!c.on(spec) || !c[spec].front().starts_with(k_spec_package)) {
    return;
  }
  const std::string_view module = c[spec].front().substr(k_spec_package.size());
  const auto* found = std::ranges::find(k_stock_specs, module, &StockSpec::module);
  if (found != std::end(k_stock_specs) && c.is_since(found->since)) {
    return;
  }
  Finding& finding = c.report(spec, "this release has no spec '{}'", abridged(module));
  if (found != std::end(k_stock_specs)) {
    finding.help("use a later release of MindSpeed-LLM");
    return;
  }
  std::vector<std::string_view> present;
  for (const StockSpec& row : k_stock_specs) {
    if (c.is_since(row.since)) {
      present.push_back(row.module);
    }
  }
  if (const std::string_view meant = nearest(module, present); !meant.empty()) {
    finding.help(fmt::format("did you mean {}?", meant));
  }
}

constexpr PatchRow k_patches[] = {
  {"megatron.training.global_vars.build_tokenizer", "build_tokenizer"},
  {"megatron.core.models.gpt.gpt_model.GPTModel", "GPTModel"},
  {"megatron.core.tensor_parallel.layers.VocabParallelEmbedding.forward", "vocab_parallel_embedding_forward"},
  {"megatron.core.tensor_parallel.layers.VocabParallelEmbedding.__init__", "vocab_embedding_init_func"},
};

constexpr Step k_model_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Patches{.since = release::llm(26, 1),
          .apply =
            [](Context& c) {
              c.patch("megatron.core.dist_checkpointing.strategies.async_utils.TemporalAsyncCaller.schedule_async_call",
                      "temporal_async_caller_schedule_async_call");
            }},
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
        check_spec_module(c, flag::spec);
        check_spec_module(c, flag::mtp_spec);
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
