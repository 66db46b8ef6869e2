// The kind of position embedding, and what each kind needs.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::position_embedding {
namespace {

/// From 26.0, MindSpeed-LLM hides MTP from all of Megatron's checks when there is context parallelism.
bool shows_mtp(Reader& c) {
  return c.on(flag::mtp_num_layers) && !(c.is_since(release::llm(26, 0)) && c[flag::context_parallel_size] > 1);
}

/// MindSpeed-LLM passes DeepSeek-V4's positions off as rope for the sake of MTP.
bool hides_deepseek4_positions(Reader& c) {
  return c.is(flag::position_embedding_type, "deepseek4") && shows_mtp(c);
}

void check_mtp_positions(Context& c) {
  if (!shows_mtp(c) || hides_deepseek4_positions(c)) {
    return;
  }
  c.require_one_of(flag::mtp_num_layers, flag::position_embedding_type, {"rope", "none"});
  // From this release the check comes before the old switch is translated.
  if (c.is_since(release::megatron(0, 17)) && c.on(flag::use_rotary_position_embeddings)) {
    if (const Value& given = c.parsed(flag::position_embedding_type);
        given != Value("rope") && given != Value("none")) {
      c.report(
         flag::use_rotary_position_embeddings,
         "--mtp-num-layers needs --position-embedding-type rope, and does not see --use-rotary-position-embeddings")
        .missing(flag::position_embedding_type)
        .fix(flag::position_embedding_type, "rope");
    }
  }
}

constexpr Rule k_mtp_with_context_parallel{
  .name = "mtp-with-context-parallel",
  .moment = Moment::arguments,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 14),
  .why =
    "Multi-token prediction shifts the labels along the sequence, and Megatron cannot shift them across "
    "context-parallel ranks.",
  .upstream = k_validate_args,
  .upstream_names = "mtp_num_layers",
  .bad =
    "--mtp-num-layers 1 --position-embedding-type rope --context-parallel-size 2 --transformer-impl "
    "transformer_engine --use-flash-attn",
  .good = "--mtp-num-layers 1 --position-embedding-type rope --transformer-impl transformer_engine --use-flash-attn",
  .check =
    [](Context& c) {
      if (c.on(flag::mtp_num_layers)) {
        c.require_equal(flag::mtp_num_layers, flag::context_parallel_size, 1);
      }
    },
};

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::position_embedding_type},
    .because = "--use-rotary-position-embeddings is the old way to ask for it",
    .apply =
      [](Context& c) {
        if (c.on(flag::use_rotary_position_embeddings)) {
          c.set(flag::position_embedding_type, "rope");
        }
      },
  },
  Rule{
    .name = "interleaved-rope-with-fusion",
    .moment = Moment::arguments,
    .before = release::megatron(0, 14),
    .why = "The fused kernel rotates the two halves of a head, not neighbouring pairs. Fusion is on by default.",
    .upstream = k_validate_args,
    .upstream_names = "rotary_interleaved",
    .bad = "--position-embedding-type rope --rotary-interleaved",
    .good = "--position-embedding-type rope --rotary-interleaved --no-rope-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::rotary_interleaved)) {
          c.require_off(flag::rotary_interleaved, flag::apply_rope_fusion);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::apply_rope_fusion},
    .because = "the positions are not rotary",
    .apply =
      [](Context& c) {
        if (!c.is(flag::position_embedding_type, "rope")) {
          c.set(flag::apply_rope_fusion, false);
        }
      },
  },
  Rule{
    .name = "no-position-embedding-without-rope",
    .moment = Moment::arguments,
    .why =
      "The flag survives only for old rotary scripts. Any other choice is made with --position-embedding-type alone.",
    .upstream = k_validate_args,
    .upstream_names = "add_position_embedding",
    .bad = "--no-position-embedding",
    .good = "--no-position-embedding --position-embedding-type rope",
    .check =
      [](Context& c) {
        if (!c.on(flag::add_position_embedding) && !c.is(flag::position_embedding_type, "rope") &&
            !hides_deepseek4_positions(c)) {
          c.report(flag::add_position_embedding,
                   "--no-position-embedding is accepted only with --position-embedding-type rope")
            .missing(flag::position_embedding_type)
            .fix_by_removing(flag::add_position_embedding);
        }
      },
  },
  Rule{
    .name = "relative-positions-without-transformer-engine",
    .moment = Moment::arguments,
    .why = "Relative positions are a bias on the attention scores, which the local attention does not take.",
    .upstream = k_validate_args,
    .upstream_names = "position_embedding_type",
    .bad = "--position-embedding-type relative",
    .good = "--position-embedding-type relative --transformer-impl transformer_engine --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.is(flag::position_embedding_type, "relative")) {
          c.require_one_of(flag::position_embedding_type, flag::transformer_impl, {"transformer_engine"});
        }
      },
  },
  Rule{
    .name = "mrope-section-missing",
    .moment = Moment::arguments,
    .why = "Multimodal RoPE shares a head's channels between time, height and width, and the shares have no default.",
    .upstream = k_validate_args,
    .upstream_names = "mrope_section",
    .bad = "--position-embedding-type mrope",
    .good = "--position-embedding-type mrope --mrope-section 8 12 12",
    .check =
      [](Context& c) {
        if (c.is(flag::position_embedding_type, "mrope") && !c.has(flag::mrope_section)) {
          c.require_on(flag::position_embedding_type, flag::mrope_section);
        }
      },
  },
  Rule{
    .name = "mtp-with-added-positions",
    .moment = Moment::arguments,
    .why = "Multi-token prediction embeds shifted tokens again, and supports only positions that are applied inside "
           "attention by RoPE, or none.",
    .upstream = k_validate_args,
    .upstream_names = "mtp_num_layers",
    .bad = "--mtp-num-layers 1 --transformer-impl transformer_engine --use-flash-attn",
    .good = "--mtp-num-layers 1 --position-embedding-type rope --transformer-impl transformer_engine --use-flash-attn",
    .check = check_mtp_positions,
  },
  k_mtp_with_context_parallel,
  variant_of(k_mtp_with_context_parallel, {.stacks = k_llm, .before = release::llm(26, 0)}),
};

const Registration k_registration({.id = feature::position_embedding, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::position_embedding
