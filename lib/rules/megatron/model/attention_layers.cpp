// What fails, or is silently left out, in the attention layers.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::attention_layers {
namespace {

using architecture::layer_spec;
using architecture::Spec;

bool has_local_attention(Reader& c) {
  return c.is(flag::transformer_impl, "local") && layer_spec(c) == Spec::stock;
}

void check_latent_ranks(Context& c) {
  if (!c.on(flag::multi_latent_attention) || layer_spec(c) != Spec::stock || is_enabled_by(c, flag::unaligned_linear)) {
    return;
  }
  if (c.has(flag::q_lora_rank)) {
    c.require_multiple(flag::q_lora_rank, flag::tensor_model_parallel_size);
  }
  const Int ranks = c[flag::tensor_model_parallel_size];
  if (const Int width = c[flag::kv_lora_rank] + c[flag::qk_pos_emb_head_dim]; width % ranks != 0) {
    c.report(flag::kv_lora_rank, "the {} outputs of the key/value down projection cannot be split across {} ranks",
             width, ranks)
      .note("they are --kv-lora-rank plus --qk-pos-emb-head-dim")
      .fix_to_divisor(flag::tensor_model_parallel_size, width);
  }
}

void check_comm_type_per_layer(Context& c) {
  const std::vector<std::string_view> kinds = c[flag::cp_comm_type];
  if (kinds.size() == 1 || c[flag::context_parallel_size] == 1 || c[flag::num_layers] != kinds.size() ||
      !architecture::is_known_model(c) || std::ranges::count(noop_layers(c), kinds.size() - 1) > 0) {
    return;
  }
  c.report(flag::cp_comm_type, "a --cp-comm-type for each layer ends in an IndexError at the last layer")
    .fix(flag::cp_comm_type, Value(Value::List{Value(kinds.front())}));
}

void check_options_need_spec(Context& c) {
  for (const Flag option : {Flag(flag::multi_latent_attention), Flag(flag::qk_layernorm)}) {
    if (c.on(option) && layer_spec(c) == Spec::stock) {
      c.report(option, "{} has no effect without a --spec that builds it", c.spelling(option))
        .missing(flag::spec)
        .help(fmt::format("add --spec mindspeed_llm.tasks.models.spec.{} layer_spec, or the spec of your model",
                          c.on(flag::multi_latent_attention) ? "deepseek_spec" : "qwen3_spec"));
      return;
    }
  }
}

constexpr Rule k_mla_with_local_attention{
  .name = "mla-with-local-attention",
  .moment = Moment::model,
  .stacks = k_megatron,
  .why =
    "Latent attention has keys and values of different widths, which Megatron's own attention does not take. "
    "MindSpeed mends that at optimization level 2.",
  .upstream = "Megatron-LM:megatron/core/transformer/multi_latent_attention.py:MultiLatentAttention.__init__",
  .bad = "--multi-latent-attention",
  .good = "--multi-latent-attention --transformer-impl transformer_engine",
  .check =
    [](Context& c) {
      if (c.on(flag::multi_latent_attention) && has_local_attention(c)) {
        c.require_one_of(flag::multi_latent_attention, flag::transformer_impl, {"transformer_engine"});
      }
    },
};

/// Earlier releases have the fault with sequence parallelism too, and docs/limits.md says so.
constexpr Rule k_latent_without_sequence_parallel{
  .name = "latent-attention-without-sequence-parallel",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::training,
  .stacks = k_megatron,
  .since = release::megatron(0, 14),
  .when = "in every step",
  .why =
    "All heads share the rotary part of the key, and only sequence parallelism's gather sums its gradient over the "
    "tensor-parallel ranks. Without it each rank passes back the share of its own heads, and the ranks' copies of "
    "the weights drift apart.",
  .upstream =
    "Megatron-LM:megatron/core/transformer/multi_latent_attention.py:"
    "MLASelfAttention.get_query_key_value_tensors",
  .upstream_names = "k_pos_emb",
  .bad =
    "--multi-latent-attention --position-embedding-type rope --no-rope-fusion --transformer-impl transformer_engine "
    "--tensor-model-parallel-size 2",
  .good =
    "--multi-latent-attention --position-embedding-type rope --no-rope-fusion --transformer-impl transformer_engine "
    "--tensor-model-parallel-size 2 --sequence-parallel",
  .check =
    [](Context& c) {
      if (c[flag::tensor_model_parallel_size] > 1 && !c.on(flag::sequence_parallel) &&
          architecture::has_latent_attention(c) && architecture::is_known_model(c) && !is_enabled_by(c, flag::tp_2d)) {
        c.report(flag::tensor_model_parallel_size,
                 "without --sequence-parallel, latent attention loses part of its gradient on each of the {} ranks",
                 c[flag::tensor_model_parallel_size])
          .missing(flag::sequence_parallel)
          .fix(flag::sequence_parallel, true);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "context-parallel-with-local-attention",
    .moment = Moment::model,
    .stacks = k_megatron,
    .why = "Megatron's own attention sees only the tokens of its rank. The exchange of keys and values between ranks "
           "is part of Transformer Engine.",
    .upstream = "Megatron-LM:megatron/core/transformer/dot_product_attention.py:DotProductAttention.__init__",
    .bad = "--context-parallel-size 2",
    .good = "--context-parallel-size 2 --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c[flag::context_parallel_size] > 1 && has_local_attention(c)) {
          c.require_one_of(flag::context_parallel_size, flag::transformer_impl, {"transformer_engine"});
        }
      },
  },
  k_mla_with_local_attention,
  variant_of(k_mla_with_local_attention,
             {
               .stacks = k_mindspeed,
               .bad = "--multi-latent-attention --optimization-level 1",
               .good = "--multi-latent-attention --optimization-level 2",
               .check =
                 [](Context& c) {
                   if (c.on(flag::multi_latent_attention) && has_local_attention(c)) {
                     c.require_at_least(flag::multi_latent_attention, flag::optimization_level, 2);
                   }
                 },
             }),
  Rule{
    .name = "mla-rank-not-divisible-by-tp",
    .moment = Moment::model,
    // MindSpeed-LLM keeps a whole down projection on every rank.
    .stacks = k_megatron | k_mindspeed,
    .before = release::megatron(0, 14),
    .why = "The down projections of latent attention are split by their outputs across the tensor-parallel ranks.",
    .upstream = "Megatron-LM:megatron/core/transformer/multi_latent_attention.py:MLASelfAttention.__init__",
    .bad =
      "--use-flash-attn --transformer-impl transformer_engine --multi-latent-attention --tensor-model-parallel-size 4 "
      "--q-lora-rank 510",
    .good =
      "--use-flash-attn --transformer-impl transformer_engine --multi-latent-attention --tensor-model-parallel-size 4 "
      "--q-lora-rank 512",
    .check = check_latent_ranks,
  },
  Rule{
    .name = "cp-comm-type-per-layer",
    .moment = Moment::model,
    .before = release::megatron(0, 17),
    .why = "Validation wants one entry for each layer, but layers count from 1 when they look theirs up, so the last "
           "reads past the end of the list.",
    .upstream = "Megatron-LM:megatron/core/transformer/transformer_layer.py:TransformerLayer.__init__",
    .bad = "--transformer-impl transformer_engine --context-parallel-size 2 --num-layers 2 --cp-comm-type p2p a2a",
    .good = "--transformer-impl transformer_engine --context-parallel-size 2 --num-layers 2 --cp-comm-type p2p",
    .check = check_comm_type_per_layer,
  },
  Rule{
    .name = "spec-without-context-parallel",
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "With context parallelism a layer passes cp_comm_type to its attention, and the attention classes of the "
           "Hunyuan and Phi-3.5 specs have no such argument.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/attention.py:SelfAttentionWithDenseBias",
    .bad =
      "--use-flash-attn --spec mindspeed_llm.tasks.models.spec.phi35_moe_spec layer_spec --context-parallel-size 2",
    .good = "--use-flash-attn --spec mindspeed_llm.tasks.models.spec.phi35_moe_spec layer_spec",
    .check =
      [](Context& c) {
        if (c[flag::context_parallel_size] > 1 &&
            (layer_spec(c) == Spec::hunyuan || layer_spec(c) == Spec::phi35_moe)) {
          c.report(flag::context_parallel_size, "the attention of this --spec cannot be built with context parallelism")
            .fix(flag::context_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "attention-option-without-spec",
    .severity = Severity::warning,
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "MindSpeed-LLM's scripts build the default layer without passing these options on, so the job trains "
           "plain attention.",
    .upstream = "MindSpeed-LLM:pretrain_gpt.py:model_provider",
    .bad = "--use-flash-attn --qk-layernorm",
    .good = "--use-flash-attn --qk-layernorm --spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec",
    .check = check_options_need_spec,
  },
  Rule{
    .name = "heads-not-divisible-by-query-groups",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Each key/value head serves the same number of query heads, and the projection's output is cut up so.",
    .upstream = "Megatron-LM:megatron/core/transformer/attention.py:SelfAttention.get_query_key_value_tensors",
    .bad = "--group-query-attention --num-query-groups 6",
    .good = "--group-query-attention --num-query-groups 8",
    .check =
      [](Context& c) {
        if (c.on(flag::group_query_attention) && architecture::is_known_model(c) &&
            !architecture::has_latent_attention(c)) {
          c.require_multiple(flag::num_attention_heads, flag::num_query_groups);
        }
      },
  },
  Rule{
    .name = "rotary-with-odd-head-size",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Rotary embeddings turn a head's channels in pairs, so their table is one channel wider than an odd head.",
    .upstream = "Megatron-LM:megatron/core/models/common/embeddings/rope_utils.py:apply_rotary_pos_emb",
    .bad = "--position-embedding-type rope --kv-channels 63",
    .good = "--position-embedding-type rope --kv-channels 64",
    .check =
      [](Context& c) {
        if (c.is(flag::position_embedding_type, "rope") && c[flag::rotary_percent] >= 1 && !c.on(flag::use_glm_rope) &&
            layer_spec(c) == Spec::stock && !c.on(flag::multi_latent_attention) && c[flag::kv_channels] % 2 != 0) {
          c.report(flag::kv_channels, "rotary embeddings cannot turn heads of {} channels", c[flag::kv_channels])
            .fix_to_multiple(flag::kv_channels, 2);
        }
      },
  },
  Rule{
    .name = "mrope-with-text-positions",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_megatron | k_mindspeed,
    .why = "Multimodal RoPE takes three positions for each token, and the GPT datasets give one.",
    .upstream = "Megatron-LM:megatron/core/models/common/embeddings/rotary_pos_embedding.py:"
                "MultimodalRotaryEmbedding.forward",
    .bad = "pretrain_gpt.py --position-embedding-type mrope --mrope-section 8 12 12",
    .good = "pretrain_gpt.py --position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.is(flag::position_embedding_type, "mrope") && c.is_entry_given() && c.entry() == "pretrain_gpt.py" &&
            architecture::builds_gpt(c) && !c.on(flag::multi_latent_attention)) {
          c.report(flag::position_embedding_type, "--position-embedding-type mrope cannot be used with {}", c.entry())
            .fix(flag::position_embedding_type, "rope");
        }
      },
  },
  k_latent_without_sequence_parallel,
  variant_of(
    k_latent_without_sequence_parallel,
    {
      .stacks = k_llm,
      .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/multi_latent_attention.py:"
                  "CustomMLASelfAttention.forward",
      .bad =
        "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
        "--position-embedding-type rope --normalization RMSNorm --use-flash-attn --kv-lora-rank 64 "
        "--kv-channels 32 --qk-head-dim 64 --qk-pos-emb-head-dim 32 --v-head-dim 64 --tensor-model-parallel-size 2",
      .good =
        "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
        "--position-embedding-type rope --normalization RMSNorm --use-flash-attn --kv-lora-rank 64 "
        "--kv-channels 32 --qk-head-dim 64 --qk-pos-emb-head-dim 32 --v-head-dim 64 --tensor-model-parallel-size 2 "
        "--sequence-parallel",
    }),
};

const Registration k_registration(part::attention_layers, k_steps);

}  // namespace
}  // namespace trainplan::features::attention_layers
