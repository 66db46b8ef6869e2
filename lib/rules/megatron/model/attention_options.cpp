// Options of attention that pass the start-up checks of the later releases, and then fail.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::attention_options {
namespace {

bool has_stock_layers(Reader& c) {
  return architecture::layer_spec(c) == architecture::Spec::stock && !c.has(flag::experimental_attention_variant);
}

bool has_stock_latent_attention(Reader& c) {
  return c.on(flag::multi_latent_attention) && has_stock_layers(c);
}

void check_window_pattern(Context& c) {
  constexpr Flag k_pattern = flag::window_attn_skip_freq;
  if (!c.on(flag::window_size) || !c.has(k_pattern) || !has_stock_layers(c)) {
    return;
  }
  const Value& pattern = c.value(k_pattern);
  if (pattern.type() == Value::Type::list && c[flag::num_layers] > pattern.list().size()) {
    c.report(k_pattern, "--window-attn-skip-freq has {} entries for {} layers", pattern.list().size(),
             c[flag::num_layers])
      .help("give a 1 (window) or a 0 (full attention) for every layer");
  } else if (pattern == Value(0)) {
    c.report(k_pattern, "--window-attn-skip-freq cannot be a period of 0").fix_by_removing(k_pattern);
  }
}

void check_fused_down_projection(Context& c) {
  if (!c.on(flag::mla_down_proj_fusion) || !has_stock_latent_attention(c) ||
      !architecture::uses_transformer_engine(c)) {
    return;
  }
  if (!c.has(flag::q_lora_rank)) {
    c.require_on(flag::mla_down_proj_fusion, flag::q_lora_rank);
    return;
  }
  const Int ranks = c[flag::tensor_model_parallel_size];
  if (const Int width = c[flag::q_lora_rank] + c[flag::kv_lora_rank] + c[flag::qk_pos_emb_head_dim];
      width % ranks != 0) {
    c.report(flag::mla_down_proj_fusion, "the {} outputs of the fused down projection cannot be split across {} ranks",
             width, ranks)
      .note("they are --q-lora-rank plus --kv-lora-rank plus --qk-pos-emb-head-dim")
      .fix_by_removing(flag::mla_down_proj_fusion);
  }
}

/// ModelOpt's builder for GPT-OSS supplies the settings itself.
void check_yarn_positions(Context& c) {
  if (!c.is(flag::position_embedding_type, "yarn") || c.entry() != "pretrain_gpt.py" || !architecture::builds_gpt(c) ||
      c.on(flag::enable_gpt_oss)) {
    return;
  }
  if (c.on(flag::multi_latent_attention)) {
    c.report(flag::position_embedding_type, "--position-embedding-type yarn cannot be used with latent attention")
      .note("latent attention takes YaRN from --rope-type")
      .fix(flag::position_embedding_type, "rope");
  } else if (!c.is_since(release::megatron(0, 19))) {
    c.report(flag::position_embedding_type, "--position-embedding-type yarn stops this release with an AttributeError")
      .help("set the config's yarn_ attributes in the entry script, or use Megatron-LM 0.19");
  }
}

constexpr Rule k_mla_with_l2_norm{
  .name = "mla-with-qk-l2-norm",
  .moment = Moment::model,
  .since = release::megatron(0, 13),
  .before = release::megatron(0, 17),
  .why = "Latent attention normalises its compressed vectors and not its heads, and has no L2 form of that.",
  .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_layer_with_transformer_engine_spec",
  .upstream_names = "qk_l2_norm",
  .bad = "--transformer-impl transformer_engine --multi-latent-attention --qk-l2-norm",
  .good = "--transformer-impl transformer_engine --multi-latent-attention --qk-layernorm",
  .check =
    [](Context& c) {
      if (c.on(flag::qk_l2_norm) && has_stock_latent_attention(c) && architecture::uses_transformer_engine(c)) {
        c.require_off(flag::multi_latent_attention, flag::qk_l2_norm);
      }
    },
};

constexpr Step k_steps[] = {
  k_mla_with_l2_norm,
  variant_of(
    k_mla_with_l2_norm,
    {
      .since = release::megatron(0, 17),
      .upstream =
        "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_layer_with_transformer_engine_submodules",
      .upstream_names = "qk_l2_norm",
    }),
  Rule{
    .name = "window-pattern-invalid",
    .moment = Moment::model,
    .since = release::megatron(0, 15),
    .why = "Each layer looks itself up in the list, or divides its number by the period.",
    .upstream = "Megatron-LM:megatron/core/transformer/utils.py:is_layer_window_attention",
    .bad = "--window-size 128,0 --window-attn-skip-freq [1,0]",
    .good = "--window-size 128,0 --window-attn-skip-freq [1,0]*4",
    .check = check_window_pattern,
  },
  Rule{
    .name = "fused-down-projection-wrong-shape",
    .moment = Moment::model,
    .since = release::megatron(0, 17),
    .why = "The fusion joins the down projection of the queries, which exists only with --q-lora-rank, to that of the "
           "keys and values, and splits the result across the tensor-parallel ranks.",
    .upstream = "Megatron-LM:megatron/core/transformer/multi_latent_attention.py:FusedMLASelfAttention.__init__",
    .upstream_names = "q_lora_rank",
    .bad = "--transformer-impl transformer_engine --multi-latent-attention --mla-down-proj-fusion",
    .good = "--transformer-impl transformer_engine --multi-latent-attention --mla-down-proj-fusion --q-lora-rank 512",
    .check = check_fused_down_projection,
  },
  Rule{
    .name = "yarn-positions-not-configured",
    .moment = Moment::model,
    .since = release::megatron(0, 18),
    .why = "The model reads YaRN's settings from attributes that the config class lacks. Only Megatron-LM 0.19 adds "
           "them, and only for plain attention.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .upstream_names = "YarnRotaryEmbedding",
    .bad = "--transformer-impl transformer_engine --multi-latent-attention --position-embedding-type yarn",
    .good = "--transformer-impl transformer_engine --multi-latent-attention --position-embedding-type rope",
    .check = check_yarn_positions,
  },
  Rule{
    .name = "cached-latents-in-training",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 14),
    .why = "The cache is for inference, and folds the up projection into other weights so that it cannot be trained.",
    .upstream = "Megatron-LM:megatron/core/transformer/multi_latent_attention.py:MultiLatentAttention.forward",
    .upstream_names = "cache_mla_latents",
    .bad = "--transformer-impl transformer_engine --multi-latent-attention --cache-mla-latents",
    .good = "--transformer-impl transformer_engine --multi-latent-attention",
    .check =
      [](Context& c) {
        if (c.on(flag::cache_mla_latents) && has_stock_latent_attention(c)) {
          c.report(flag::cache_mla_latents, "--cache-mla-latents cannot be used for training")
            .fix_by_removing(flag::cache_mla_latents);
        }
      },
  },
  Rule{
    .name = "output-gate-with-shared-query-groups",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 17),
    .why = "Ranks that share a key/value head each take their own part of its queries, but this release leaves each of "
           "them the whole gate.",
    .upstream = "Megatron-LM:megatron/core/transformer/attention.py:SelfAttention.get_query_key_value_tensors",
    .bad = "--attention-output-gate --group-query-attention --num-query-groups 2 --tensor-model-parallel-size 4",
    .good = "--attention-output-gate --group-query-attention --num-query-groups 2 --tensor-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.on(flag::attention_output_gate) && c.on(flag::group_query_attention) && architecture::builds_gpt(c) &&
            !c.has(flag::spec) && c[flag::num_query_groups] < c[flag::tensor_model_parallel_size]) {
          c.report(
             flag::tensor_model_parallel_size,
             "--attention-output-gate needs a query group for each of the {} tensor-parallel ranks, and there are {}",
             c[flag::tensor_model_parallel_size], c[flag::num_query_groups])
            .fix_to_divisor(flag::tensor_model_parallel_size, c[flag::num_query_groups]);
        }
      },
  },
  Rule{
    .name = "attention-logits-with-local-attention",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 16),
    .when = "after the first step",
    .why = "Only Transformer Engine's attention keeps the largest logit of each head.",
    .upstream = "Megatron-LM:megatron/core/optimizer/qk_clip.py:clip_qk",
    .bad = "--qk-clip",
    .good = "--qk-clip --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        for (const BoolFlag option : {flag::qk_clip, flag::log_max_attention_logit}) {
          if (c.on(option) && c.is(flag::transformer_impl, "local") && has_stock_layers(c)) {
            c.require_one_of(option, flag::transformer_impl, {"transformer_engine"});
            return;
          }
        }
      },
  },
};

const Registration k_registration(part::attention_options, k_steps);

}  // namespace
}  // namespace trainplan::features::attention_options
