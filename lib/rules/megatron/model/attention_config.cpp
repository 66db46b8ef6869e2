// The start-up checks on the options of attention.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/two_flag_checks.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::attention_config {
namespace {

using architecture::runs_stock_config_checks;
using cited::k_post_init;

constexpr std::string_view k_mla_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:MLATransformerConfig.__post_init__";

void check_clip_settings(Context& c) {
  if (!c.on(flag::qk_clip)) {
    return;
  }
  if (const double share = c[flag::qk_clip_alpha]; share <= 0 || share >= 1) {
    c.report(flag::qk_clip_alpha, "{} must be above 0 and below 1", c.shown(flag::qk_clip_alpha))
      .fix_by_removing(flag::qk_clip_alpha);
  }
  if (c[flag::qk_clip_threshold] <= 0) {
    c.report(flag::qk_clip_threshold, "{} must be above 0", c.shown(flag::qk_clip_threshold))
      .fix_by_removing(flag::qk_clip_threshold);
  }
}

void check_rope_pattern(Context& c) {
  if (!c.on(flag::no_rope_freq)) {
    return;
  }
  const Value& pattern = c.value(flag::no_rope_freq);
  const Int layers = c[flag::num_layers];
  if (pattern.type() == Value::Type::integer && layers % pattern.integer() != 0) {
    c.report(flag::no_rope_freq, "{} layers are not a multiple of {}", layers, c.shown(flag::no_rope_freq))
      .help("give a period that divides the layers, or a list with a 1 for each layer without RoPE");
  } else if (pattern.type() == Value::Type::list && layers != pattern.list().size()) {
    c.report(flag::no_rope_freq, "--no-rope-freq has {} entries for {} layers", pattern.list().size(), layers)
      .help("give a 1 (no RoPE) or a 0 (RoPE) for every layer");
  }
}

void check_batch_invariance(Context& c) {
  constexpr BoolFlag k_mode = flag::batch_invariant_mode;
  if (!c.on(k_mode)) {
    return;
  }
  c.require_one_of(k_mode, flag::attention_backend, {"flash"});
  if (!c.is_since(release::megatron(0, 19))) {
    return;
  }
  c.require_at_least(k_mode, flag::flash_attention_version, 3);
  c.require_equal(k_mode, flag::context_parallel_size, 1);
  if (c.on(flag::attention_dropout)) {
    c.report(flag::attention_dropout, "--batch-invariant-mode needs --attention-dropout 0, not {}",
             c[flag::attention_dropout])
      .missing(flag::attention_dropout)
      .fix(flag::attention_dropout, 0.0);
  }
}

constexpr Rule k_mla_with_rope_fusion{
  .name = "mla-with-rope-fusion",
  .moment = Moment::config,
  // Both Ascend stacks hide the fusion from this check.
  .stacks = k_megatron,
  .before = release::megatron(0, 13),
  .why = "Latent attention rotates only a part of each head, which the fused kernel, on by default, cannot do.",
  .upstream = k_post_init,
  .upstream_names = "apply_rope_fusion",
  .bad = "--transformer-impl transformer_engine --multi-latent-attention --position-embedding-type rope",
  .good =
    "--transformer-impl transformer_engine --multi-latent-attention --position-embedding-type rope "
    "--no-rope-fusion",
  .check =
    [](Context& c) {
      if (c.on(flag::multi_latent_attention)) {
        c.require_off(flag::multi_latent_attention, flag::apply_rope_fusion);
      }
    },
};

constexpr Rule k_yarn_without_mla{
  .name = "yarn-rope-type-without-mla",
  .moment = Moment::config,
  .since = release::megatron(0, 14),
  .before = cited::k_from_args_moved,
  .why = "Only latent attention reads --rope-type. The positions of other models follow --position-embedding-type.",
  .upstream = cited::k_from_args,
  .upstream_names = "rope_type",
  .bad = "--transformer-impl transformer_engine --rope-type yarn",
  .good = "--transformer-impl transformer_engine --rope-type yarn --multi-latent-attention",
  .check =
    [](Context& c) {
      if (c.is(flag::rope_type, "yarn")) {
        c.require_on(flag::rope_type, flag::multi_latent_attention);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "qk-clip-out-of-range",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "The threshold is the largest logit allowed, and alpha is the queries' share of the correction.",
    .upstream = k_validate_args,
    .upstream_names = "qk_clip",
    .bad = "--transformer-impl transformer_engine --qk-clip --qk-clip-alpha 1",
    .good = "--transformer-impl transformer_engine --qk-clip --qk-clip-alpha 0.5",
    .check = check_clip_settings,
  },
  Rule{
    .name = "mla-with-query-groups",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "Latent attention makes keys and values for every head from one shared vector, so it has no groups.",
    .upstream = k_validate_args,
    .upstream_names = "group_query_attention",
    .bad = "--transformer-impl transformer_engine --multi-latent-attention --group-query-attention",
    .good = "--transformer-impl transformer_engine --multi-latent-attention",
    .check = excludes<flag::multi_latent_attention, flag::group_query_attention>,
  },
  Rule{
    .name = "down-projection-fusion-without-mla",
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .why = "Only latent attention has the two down projections that the flag joins.",
    .upstream = k_validate_args,
    .upstream_names = "mla_down_proj_fusion",
    .bad = "--transformer-impl transformer_engine --mla-down-proj-fusion",
    .good = "--transformer-impl transformer_engine --mla-down-proj-fusion --multi-latent-attention --q-lora-rank 512",
    .check = needs<flag::mla_down_proj_fusion, flag::multi_latent_attention>,
  },
  k_yarn_without_mla,
  cited::in_argument_utils(k_yarn_without_mla),
  k_mla_with_rope_fusion,
  variant_of(k_mla_with_rope_fusion,
             {
               .since = release::megatron(0, 14),
               .why = "Fusion is on by default, and the fused kernel for latent attention exists only for YaRN.",
               .upstream = k_mla_post_init,
               .upstream_names = "rope_type",
               .bad = "--transformer-impl transformer_engine --multi-latent-attention --position-embedding-type rope "
                      "--rope-type rope",
               .good = "--transformer-impl transformer_engine --multi-latent-attention --position-embedding-type rope",
               .check =
                 [](Context& c) {
                   if (c.on(flag::multi_latent_attention) && c.is(flag::rope_type, "rope")) {
                     c.require_off(flag::multi_latent_attention, flag::apply_rope_fusion);
                   }
                 },
             }),
  Rule{
    .name = "mla-with-interleaved-rotary",
    .moment = Moment::config,
    .why = "Latent attention lays out the rotary part of each head in its own way.",
    .upstream = k_post_init,
    .upstream_names = "rotary_interleaved",
    .bad = "--use-flash-attn --transformer-impl transformer_engine --multi-latent-attention --rotary-interleaved",
    .good = "--use-flash-attn --transformer-impl transformer_engine --multi-latent-attention",
    .check =
      [](Context& c) {
        if (c.on(flag::multi_latent_attention) && runs_stock_config_checks(c)) {
          c.require_off(flag::multi_latent_attention, flag::rotary_interleaved);
        }
      },
  },
  Rule{
    .name = "cached-latents-with-rope-fusion",
    .moment = Moment::config,
    .since = release::megatron(0, 14),
    .why = "The fused kernel, on by default, rotates whole keys, which a cache of latents never makes.",
    .upstream = k_mla_post_init,
    .upstream_names = "cache_mla_latents",
    .bad = "--transformer-impl transformer_engine --multi-latent-attention --position-embedding-type rope "
           "--cache-mla-latents",
    .good = "--transformer-impl transformer_engine --multi-latent-attention --position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.on(flag::cache_mla_latents) && c.on(flag::multi_latent_attention)) {
          c.require_off(flag::cache_mla_latents, flag::apply_rope_fusion);
        }
      },
  },
  Rule{
    .name = "mla-with-output-gate",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "The gate comes out of the joint projection of queries, keys and values, which latent attention lacks.",
    .upstream = k_mla_post_init,
    .upstream_names = "attention_output_gate",
    .bad = "--transformer-impl transformer_engine --multi-latent-attention --attention-output-gate",
    .good = "--transformer-impl transformer_engine --attention-output-gate",
    .check = excludes<flag::multi_latent_attention, flag::attention_output_gate>,
  },
  Rule{
    .name = "no-rope-pattern-invalid",
    .moment = Moment::config,
    .since = release::megatron(0, 13),
    .why = "The flag is either a period that divides the layers, or a list with an entry for every layer.",
    .upstream = k_post_init,
    .upstream_names = "no_rope_freq",
    .bad = "--position-embedding-type rope --no-rope-freq 3",
    .good = "--position-embedding-type rope --no-rope-freq 4",
    .check = check_rope_pattern,
  },
  Rule{
    .name = "no-rope-pattern-with-flash-decode",
    .moment = Moment::config,
    .since = release::megatron(0, 13),
    .why = "The decoding kernel applies RoPE itself, in every layer.",
    .upstream = k_post_init,
    .upstream_names = "no_rope_freq",
    .bad = "--position-embedding-type rope --no-rope-freq 4 --flash-decode",
    .good = "--position-embedding-type rope --no-rope-freq 4",
    .check = excludes<flag::no_rope_freq, flag::flash_decode>,
  },
  Rule{
    .name = "batch-invariance-unsupported-option",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "Only flash attention can be made to give a sequence the same result in any batch. Megatron-LM 0.19 also "
           "wants its version 3 or 4, with no dropout and no context parallelism.",
    .upstream = k_post_init,
    .upstream_names = "batch_invariant_mode",
    .bad = "--transformer-impl transformer_engine --batch-invariant-mode",
    .good = "--transformer-impl transformer_engine --attention-backend flash",
    .check = check_batch_invariance,
  },
};

const Registration k_registration(part::attention_config, k_steps);

}  // namespace
}  // namespace trainplan::features::attention_config
