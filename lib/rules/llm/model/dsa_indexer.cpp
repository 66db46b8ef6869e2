// --enable-dsa-indexer: MindSpeed-LLM's sparse attention, in which an indexer picks the keys for each query.

#include <algorithm>
#include <vector>

#include "base/limits.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/mindspeed/pipeline/layer_lists.hpp"

namespace trainplan::features::dsa_indexer {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/multi_latent_attention/dsa_indexer_feature.py:"
  "validate_args";
constexpr std::string_view k_sharing =
  "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/multi_latent_attention.py:resolve_dsa_indexer_build_config";

/// Whether the latent attention of MindSpeed-LLM's DeepSeek spec may take its keys from an earlier layer's indexer.
bool may_share_indexer(Reader& c) {
  return c.on(flag::enable_dsa_indexer) && architecture::layer_spec(c) == architecture::Spec::deepseek;
}

/// The number of layers on each stage, as the attention works it out. Empty where it goes by virtual stages.
std::vector<Int> layers_by_stage(Reader& c) {
  if (c.has(flag::virtual_pipeline_model_parallel_size) || c.has(flag::schedules_method) ||
      c.has(flag::pipeline_model_parallel_layout)) {
    return {};
  }
  if (c.on(flag::num_layer_list)) {
    return parse_layer_counts(c[flag::num_layer_list]).value_or(std::vector<Int>{});
  }
  const Int stages = std::clamp(c[flag::pipeline_model_parallel_size], Int(1), Int(limits::k_layers));
  std::vector<Int> counts(static_cast<std::size_t>(stages.value()), c[flag::num_layers] / stages);
  return counts;
}

void check_stages_start_with_indexer(Context& c) {
  if (!may_share_indexer(c) || c[flag::index_topk_freq] <= 1) {
    return;
  }
  const std::vector<Int> noop = c.integers(flag::noop_layers);
  Int start = 0;
  Int stage = 0;
  for (const Int count : layers_by_stage(c)) {
    Int first = start;
    start += count;
    while (first < start && std::ranges::count(noop, first) > 0) {
      ++first;
    }
    const Int past_offset = std::max(first + 1 - c[flag::index_skip_topk_offset], Int(0));
    if (first < start && past_offset % c[flag::index_topk_freq] != 0) {
      c.report(flag::index_topk_freq, "pipeline stage {} starts with layer {}, which has no indexer under {}", stage,
               first, c.shown(flag::index_topk_freq))
        .help("use --num-layer-list to start every stage at a layer with an indexer");
      return;
    }
    ++stage;
  }
}

constexpr Step k_steps[] = {
  Rewrite{
    .since = release::llm(26, 1),
    .sets = {flag::use_fused_lightning_indexer, flag::use_fused_lightning_indexer_loss},
    .because = "the fused indexer and its fused loss only work together",
    .apply =
      [](Context& c) {
        if (c.on(flag::use_fused_lightning_indexer) || c.on(flag::use_fused_lightning_indexer_loss)) {
          c.set(flag::use_fused_lightning_indexer, true);
          c.set(flag::use_fused_lightning_indexer_loss, true);
        }
      },
  },
  Rule{
    .name = "dsa-indexer-without-companions",
    .why =
      "The indexer reads latent attention's query projection, and hands its choice to the flash attention kernel. In "
      "26.0 it also insists on YaRN.",
    .upstream = k_validator,
    .bad = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope",
    .good = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
            "--rope-scaling-type yarn --rope-scaling-original-max-position-embeddings 2048",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_dsa_indexer)) {
          c.require_on(flag::enable_dsa_indexer, flag::multi_latent_attention);
          c.require_on(flag::enable_dsa_indexer, flag::use_flash_attn);
          if (c.is_since(release::llm(26, 0)) && !c.is_since(release::llm(26, 1))) {
            c.require_one_of(flag::enable_dsa_indexer, flag::rope_scaling_type, {"yarn"});
          }
        }
      },
  },
  Rule{
    .name = "dsa-indexer-with-unsupported-cp-algo",
    .since = release::llm(26, 0),
    .why = "The indexer ranks all keys of a sequence at once, and a ring never has them in one place.",
    .upstream = k_validator,
    .bad = "--enable-dsa-indexer --context-parallel-size 2",
    .good = "--enable-dsa-indexer --context-parallel-size 2 --context-parallel-algo ulysses_cp_algo "
            "--position-embedding-type rope --multi-latent-attention --rope-scaling-type yarn "
            "--rope-scaling-original-max-position-embeddings 2048",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_dsa_indexer) && c[flag::context_parallel_size] > 1) {
          c.require_one_of(flag::enable_dsa_indexer, flag::context_parallel_algo,
                           {"ulysses_cp_algo", "kvallgather_cp_algo"});
        }
      },
  },
  Rule{
    .name = "dsa-indexer-with-packed-documents",
    .since = release::llm(26, 0),
    .before = release::llm(26, 1),
    .why = "The indexer takes batches of equal sequences, and knows nothing of document boundaries within them.",
    .upstream = k_validator,
    .bad = "--enable-dsa-indexer --reset-position-ids",
    .good = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
            "--rope-scaling-type yarn --rope-scaling-original-max-position-embeddings 2048",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_dsa_indexer)) {
          c.require_off(flag::enable_dsa_indexer, flag::reset_attention_mask);
          c.require_off(flag::enable_dsa_indexer, flag::reset_position_ids);
        }
      },
  },
  Rule{
    .name = "dsa-packed-documents-without-fused-kernels",
    .since = release::llm(26, 1),
    .why = "Only the fused indexer and the sparse attention kernel know of document boundaries.",
    .upstream = k_validator,
    .bad = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
           "--reset-attention-mask",
    .good = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
            "--reset-attention-mask --use-fused-lightning-indexer --use-sparse-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_dsa_indexer) && c.on(flag::reset_attention_mask)) {
          c.require_on(flag::reset_attention_mask, flag::use_fused_lightning_indexer);
          c.require_on(flag::reset_attention_mask, flag::use_sparse_flash_attn);
        }
      },
  },
  Rule{
    .name = "dsa-indexer-frequency-zero",
    .moment = Moment::model,
    .since = release::llm(26, 1),
    .why = "A layer has an indexer of its own if its number is a multiple of the frequency, which is 1 for all layers.",
    .upstream = k_sharing,
    .bad =
      "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention --spec "
      "mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --index-topk-freq 0 --q-lora-rank 256 --qk-layernorm",
    .good = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
            "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --q-lora-rank 256 --qk-layernorm",
    .check =
      [](Context& c) {
        if (may_share_indexer(c) && c[flag::index_topk_freq] == 0) {
          c.require_at_least(flag::enable_dsa_indexer, flag::index_topk_freq, 1);
        }
      },
  },
  Rule{
    .name = "stage-starts-without-dsa-indexer",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .why = "A layer with no indexer reuses the keys that the last one on its own device picked. They are not sent "
           "along the pipeline.",
    .upstream = k_sharing,
    .bad = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
           "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --q-lora-rank 256 --qk-layernorm "
           "--index-topk-freq 4 --pipeline-model-parallel-size 2",
    .good = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention "
            "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --q-lora-rank 256 --qk-layernorm "
            "--index-topk-freq 4 --pipeline-model-parallel-size 2 --num-layer-list 5,3",
    .check = check_stages_start_with_indexer,
  },
  Rule{
    .name = "dsa-indexer-without-query-rank",
    .moment = Moment::model,
    .why = "The indexer projects its queries from latent attention's compressed ones, which exist only with a rank for "
           "them.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/dsa_indexer.py:DSAIndexer.__init__",
    .bad = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention --spec "
           "mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --rope-scaling-type yarn "
           "--rope-scaling-original-max-position-embeddings 2048 --qk-layernorm",
    .good = "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention --spec "
            "mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --rope-scaling-type yarn "
            "--rope-scaling-original-max-position-embeddings 2048 --qk-layernorm --q-lora-rank 256",
    .check =
      [](Context& c) {
        if (may_share_indexer(c) && !c.has(flag::q_lora_rank)) {
          c.require_on(flag::enable_dsa_indexer, flag::q_lora_rank);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::dsa_indexer,
  .is_installed = [](Reader& c) { return c.on(flag::enable_dsa_indexer); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::dsa_indexer
