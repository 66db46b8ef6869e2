// DeepSeek's sparse attention, in which an indexer picks the keys that each token attends to.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "rules/megatron/model/citations.hpp"

namespace trainplan::features::sparse_attention {
namespace {

using cited::k_post_init;

constexpr TextFlag k_variant = flag::experimental_attention_variant;
constexpr Release k_first_built = release::megatron(0, 18);
constexpr Release k_rewritten = release::megatron(0, 19);

bool is_in_hybrid_pattern(Reader& c) {
  return c.is_since(k_first_built) && c.has(flag::hybrid_layer_pattern) && contains(c[flag::hybrid_layer_pattern], "D");
}

bool is_on(Reader& c) {
  return c.is(k_variant, "dsa") || is_in_hybrid_pattern(c);
}

Flag switch_flag(Reader& c) {
  if (c.is(k_variant, "dsa")) {
    return k_variant;
  }
  return c.is_given(flag::hybrid_override_pattern) ? flag::hybrid_override_pattern : flag::hybrid_layer_pattern;
}

bool builds_layers(Reader& c) {
  return is_on(c) && architecture::builds_gpt(c) && !c.has(flag::spec) && architecture::uses_transformer_engine(c);
}

void check_context_parallel(Context& c) {
  if (!is_on(c) || c[flag::context_parallel_size] == 1) {
    return;
  }
  if (!c.is_since(k_rewritten)) {
    c.require_equal(switch_flag(c), flag::context_parallel_size, 1);
    return;
  }
  const auto gathers = [](std::string_view kind) { return to_lower(replace_all(kind, "_", "")) == "allgather"; };
  if (!std::ranges::all_of(c[flag::cp_comm_type], gathers)) {
    c.report(flag::cp_comm_type, "sparse attention with context parallelism needs --cp-comm-type all_gather")
      .missing(flag::cp_comm_type)
      .fix(flag::cp_comm_type, Value(Value::List{Value("all_gather")}));
  }
}

void check_options(Context& c) {
  if (!is_on(c)) {
    return;
  }
  c.require_off(switch_flag(c), flag::apply_rope_fusion);
  if (c.is_since(k_rewritten)) {
    c.require_off(switch_flag(c), flag::add_bias_linear);
    c.require_at_least(switch_flag(c), flag::dsa_indexer_topk_freq, 1);
    c.require_at_least(switch_flag(c), flag::dsa_indexer_skip_topk_offset, 0);
  }
}

void check_indexer_sizes(Context& c) {
  if (!builds_layers(c)) {
    return;
  }
  for (const IntFlag size : {flag::dsa_indexer_n_heads, flag::dsa_indexer_head_dim}) {
    if (!c.has(size)) {
      c.require_on(switch_flag(c), size);
    }
  }
}

void check_shared_indices(Context& c) {
  if (!builds_layers(c) || c[flag::dsa_indexer_topk_freq] <= 1) {
    return;
  }
  const Int period = c[flag::dsa_indexer_topk_freq];
  // Upstream counts layers from 1 here.
  const Int offset = std::max(c[flag::dsa_indexer_skip_topk_offset], Int(1));
  for (const std::vector<ChunkLayers>& stage : place_layers(c)) {
    for (const ChunkLayers& chunk : stage) {
      const Int first = chunk.first + 1;
      if (chunk.count > 0 && first > offset && (first - offset) % period != 0) {
        c.report(flag::dsa_indexer_topk_freq,
                 "layer {} starts a pipeline stage, but reuses the keys that layer {} picked on another", first,
                 first - (first - offset) % period)
          .note("layers count from 1 here")
          .help("split the layers so that every stage starts with one that runs the indexer");
        return;
      }
    }
  }
}

void check_indexer_settings(Context& c) {
  if (!builds_layers(c)) {
    return;
  }
  if (!c.has(flag::dsa_indexer_topk)) {
    c.require_on(switch_flag(c), flag::dsa_indexer_topk);
  }
  if (!c.is_since(k_rewritten) && !c.has(flag::dsa_indexer_loss_coeff) && runs(c, During::training)) {
    c.require_on(switch_flag(c), flag::dsa_indexer_loss_coeff);
  }
}

void need_kernels(Context& c) {
  if (is_on(c) && !c.is(flag::dsa_kernel_backend, "none")) {
    c.need_from_machine(c.is(flag::dsa_kernel_backend, "tilelang") ? "tilelang" : "flash_mla");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "sparse-attention-with-context-parallel",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "The indexer scores every key of the sequence. Megatron-LM 0.19 can gather them, and older releases cannot.",
    .upstream = k_post_init,
    .upstream_names = "experimental_attention_variant",
    .bad = "--transformer-impl transformer_engine --experimental-attention-variant dsa --context-parallel-size 2",
    .good = "--transformer-impl transformer_engine --context-parallel-size 2",
    .check = check_context_parallel,
  },
  Rule{
    .name = "sparse-attention-unsupported-option",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "Sparse attention has no fused RoPE, which is on by default. From Megatron-LM 0.19 it also has no biases, "
           "and the period and offset with which layers share an indexer must make sense.",
    .upstream = k_post_init,
    .upstream_names = "experimental_attention_variant",
    .bad = "--transformer-impl transformer_engine --experimental-attention-variant dsa --position-embedding-type rope",
    .good = "--transformer-impl transformer_engine --position-embedding-type rope",
    .check = check_options,
  },
  Rule{
    .name = "sparse-attention-not-built",
    .moment = Moment::model,
    .since = release::megatron(0, 16),
    .before = k_first_built,
    .why = "The parser takes the word `dsa`, but the GPT script's layers have only the gated delta net as a variant.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/experimental_attention_variant_module_specs.py:"
                "get_experimental_attention_variant_module_spec",
    .bad = "--transformer-impl transformer_engine --multi-latent-attention --experimental-attention-variant dsa",
    .good = "--transformer-impl transformer_engine --multi-latent-attention",
    .check =
      [](Context& c) {
        if (builds_layers(c)) {
          c.report(k_variant, "{} stops this release with a ValueError", c.shown(k_variant))
            .note("Megatron-LM 0.18 is the first release that builds these layers without a --spec")
            .fix_by_removing(k_variant);
        }
      },
  },
  Rule{
    .name = "sparse-attention-without-mla",
    .moment = Moment::model,
    .since = k_first_built,
    .why = "The indexer works on the compressed queries of latent attention.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/experimental_attention_variant_module_specs.py:"
                "get_dsa_module_spec_for_backend",
    .upstream_names = "multi_latent_attention",
    .bad = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
           "--dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 --dsa-indexer-topk 2048",
    .good = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
            "--dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 --dsa-indexer-topk 2048 --multi-latent-attention "
            "--dsa-indexer-loss-coeff 0.01",
    .check =
      [](Context& c) {
        if (builds_layers(c)) {
          c.require_on(switch_flag(c), flag::multi_latent_attention);
        }
      },
  },
  Rule{
    .name = "sparse-attention-with-qk-l2-norm",
    .moment = Moment::model,
    .since = k_first_built,
    .why = "Sparse attention is built on latent attention, which has no L2 norm for its queries and keys.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/experimental_attention_variant_module_specs.py:"
                "get_dsa_module_spec_for_backend",
    .upstream_names = "qk_l2_norm",
    .bad = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
           "--multi-latent-attention --dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 --dsa-indexer-topk 2048 "
           "--dsa-indexer-loss-coeff 0.01 --qk-l2-norm",
    .good = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
            "--multi-latent-attention --dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 --dsa-indexer-topk 2048 "
            "--dsa-indexer-loss-coeff 0.01",
    .check =
      [](Context& c) {
        if (builds_layers(c)) {
          c.require_off(switch_flag(c), flag::qk_l2_norm);
        }
      },
  },
  Rule{
    .name = "indexer-size-missing",
    .moment = Moment::model,
    .since = k_first_built,
    .why = "The number and the width of the indexer's heads have no defaults.",
    .upstream = "Megatron-LM:megatron/core/transformer/experimental_attention_variant/dsa.py:DSAIndexer.__init__",
    .upstream_names = "index_n_heads index_head_dim",
    .bad = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
           "--multi-latent-attention --dsa-indexer-topk 2048",
    .good = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
            "--multi-latent-attention --dsa-indexer-topk 2048 --dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 "
            "--dsa-indexer-loss-coeff 0.01",
    .check = check_indexer_sizes,
  },
  Rule{
    .name = "indexer-shared-across-stages",
    .moment = Moment::model,
    .since = k_rewritten,
    .why = "A layer can reuse the keys that an earlier layer's indexer picked, but they are not sent between stages.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/experimental_attention_variant_module_specs.py:"
                "_validate_dsa_index_share_pipeline_split",
    .bad = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
           "--multi-latent-attention --dsa-indexer-topk 2048 --dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 "
           "--pipeline-model-parallel-size 2 --dsa-indexer-topk-freq 3",
    .good = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
            "--multi-latent-attention --dsa-indexer-topk 2048 --dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 "
            "--pipeline-model-parallel-size 2 --dsa-indexer-topk-freq 4",
    .check = check_shared_indices,
  },
  Rule{
    .name = "indexer-setting-missing",
    .moment = Moment::train,
    .during = During::forward,
    .since = k_first_built,
    .why = "The number of keys that the indexer picks has no default. In Megatron-LM 0.18 the weight of its loss has "
           "none either.",
    .upstream = "Megatron-LM:megatron/core/transformer/experimental_attention_variant/dsa.py:DSAttention.forward",
    .upstream_names = "index_topk indexer_loss_coeff",
    .bad = "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
           "--multi-latent-attention --dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 --dsa-indexer-loss-coeff 0.01",
    .good =
      "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
      "--multi-latent-attention --dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 --dsa-indexer-loss-coeff 0.01 "
      "--dsa-indexer-topk 2048",
    .check = check_indexer_settings,
  },
  Rewrite{
    .moment = Moment::config,
    .since = k_rewritten,
    .apply = need_kernels,
  },
};

const Registration k_registration({.id = feature::sparse_attention, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::sparse_attention
