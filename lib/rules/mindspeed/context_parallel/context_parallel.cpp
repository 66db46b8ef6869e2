// --context-parallel-size on Ascend: the patches, and the rules of ring, hybrid and all-gather attention.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"
#include "rules/mindspeed/context_parallel/all_to_all.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::context_parallel {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/context_parallel/context_parallel_feature.py:validate_args";
constexpr std::string_view k_local_attention = "megatron.core.transformer.dot_product_attention.DotProductAttention";
constexpr std::string_view k_te_attention = "megatron.core.extensions.transformer_engine.TEDotProductAttention";

constexpr PatchRow k_sequence_split[] = {
  {"megatron.core.parallel_state.get_context_parallel_group_for_send_recv_overlap",
   "get_context_parallel_group_for_send_recv_overlap"},
  {"megatron.training.utils.get_batch_on_this_cp_rank", "get_batch_on_this_cp_rank"},
  {"megatron.core.models.common.embeddings.rotary_pos_embedding.get_pos_emb_on_this_cp_rank",
   "get_pos_emb_on_this_cp_rank"},
};

void patch_mindspeed(Context& c) {
  c.patch(k_local_attention, "MindSpeedCPDotProductAttention");
  const bool has_te_version = c.is_since(release::mindspeed(26, 0)) &&
                              c.is_one_of(flag::context_parallel_algo, {"kvallgather_cp_algo", "ulysses_cp_algo"});
  // Without context parallelism this collides on the stock release. TP-2D reports that, and the plan is as intended.
  const PatchRow te_row{k_te_attention,
                        has_te_version ? "MindSpeedTEDotProductAttention" : "MindSpeedCPDotProductAttention",
                        c[flag::context_parallel_size] == 1};
  c.patch({&te_row, 1});
  c.patch(k_sequence_split);
}

void patch_llm(Context& c) {
  // The packed-sequence feature then installs its own versions.
  if (c.on(flag::reset_attention_mask)) {
    return;
  }
  c.patch(k_sequence_split);
  c.patch(k_local_attention, "CPDotProductAttention");
  if (c.is(flag::context_parallel_algo, "kvallgather_cp_algo")) {
    c.patch("megatron.core.transformer.dot_product_attention.DotProductAttention.forward", "forward");
  }
  c.patch(k_te_attention, uses_engine_attention(c) ? "TECPDotProductAttention" : "CPDotProductAttention");
}

bool is_hybrid(Reader& c) {
  return uses_cp_algo(c, "hybrid_cp_algo");
}

bool has_ring(Reader& c) {
  return uses_cp_algo(c, "megatron_cp_algo") || is_hybrid(c);
}

void check_sequence_length(Context& c) {
  // Megatron has checked --seq-length itself, but before it takes the value from --encoder-seq-length.
  if (c.is_given(flag::seq_length) || c[flag::context_parallel_size] <= 1) {
    return;
  }
  const bool pairs_chunks = has_ring(c) ||
                            (uses_cp_algo(c, "kvallgather_cp_algo") && !c.on(flag::reset_attention_mask));
  const Int chunks = c[flag::context_parallel_size] * (pairs_chunks ? 2 : 1);
  if (c[flag::seq_length] % chunks != 0) {
    c.report(flag::encoder_seq_length, "a sequence of {} tokens cannot be cut into the {} chunks of {}",
             c[flag::seq_length], chunks, c.shown(flag::context_parallel_size))
      .fix_to_multiple(flag::encoder_seq_length, chunks);
  }
}

void check_window(Context& c) {
  if (c[flag::cp_window_size] == 1 || !has_ring(c)) {
    return;
  }
  const Int ring = c[flag::context_parallel_size] / (is_hybrid(c) ? c[flag::ulysses_degree_in_cp] : Int(1));
  if (const Int window = c[flag::cp_window_size]; window < 1 || window >= ring || ring % window != 0) {
    c.report(flag::cp_window_size, "--cp-window-size must be a divisor of the ring's {} ranks that is below {}, not {}",
             ring, ring, window)
      .fix_to_divisor(flag::cp_window_size, ring);
  }
}

void check_alibi(Context& c) {
  if (!c.is(flag::position_embedding_type, "alibi") || c[flag::context_parallel_size] <= 1) {
    return;
  }
  if (!c.is(flag::context_parallel_algo, "megatron_cp_algo")) {
    c.require_one_of(flag::position_embedding_type, flag::context_parallel_algo, {"megatron_cp_algo"});
    return;
  }
  c.require_equal(flag::position_embedding_type, flag::alibi_fusion_attn_type, 2);
  c.require_one_of(flag::position_embedding_type, flag::attention_mask_type, {"causal"});
}

bool loses_general_mask(Reader& c) {
  if (c.is_stack(k_llm)) {
    return uses_cp_algo(c, "megatron_cp_algo") && architecture::builds_gpt(c);
  }
  // The Transformer Engine attention, which Ulysses otherwise uses, fetches a mask by itself.
  return c.entry() == "pretrain_gpt.py" &&
         (has_ring(c) || (uses_cp_algo(c, "ulysses_cp_algo") && !uses_engine_attention(c)));
}

void check_general_mask(Context& c) {
  if (c.is(flag::attention_mask_type, "general") && !c.on(flag::reset_attention_mask) && loses_general_mask(c)) {
    c.report(flag::attention_mask_type,
             "--attention-mask-type general leaves context-parallel attention unmasked, so tokens attend to later ones")
      .fix_by_removing(flag::attention_mask_type);
  }
}

constexpr Rule k_general_mask{
  .name = "general-mask-lets-gpt-see-ahead",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why =
    "A general mask is one that the training script supplies, and the stock script supplies none. Attention is "
    "then unmasked, and the loss falls quickly because each token can read the next.",
  .upstream = "MindSpeed:mindspeed/model/transformer.py:get_attention_mask",
  .bad = "--context-parallel-size 2 --attention-mask-type general",
  .good = "--context-parallel-size 2",
  .check = check_general_mask,
};

constexpr Step k_steps[] = {
  Patches{.stacks = k_mindspeed, .apply = patch_mindspeed},
  Patches{.stacks = k_llm, .apply = patch_llm},
  Rule{
    .name = "encoder-sequence-not-divisible-by-cp",
    .why = "Every context-parallel rank takes an equal part of the sequence. The causal ring algorithms give it two "
           "chunks, an early and a late one, to even out the work.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 4 --encoder-seq-length 4092 without --seq-length",
    .good = "--context-parallel-size 4 --encoder-seq-length 4096 without --seq-length",
    .check = check_sequence_length,
  },
  Rule{
    .name = "alibi-with-unsupported-cp",
    .stacks = k_mindspeed,
    .why = "A rank that sees part of a sequence can add the ALiBi bias only where the kernel works it out from the "
           "positions: in causal ring attention with fusion type 2.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --position-embedding-type alibi",
    .good = "--context-parallel-size 2 --position-embedding-type alibi --alibi-fusion-attn-type 2",
    .check = check_alibi,
  },
  Rule{
    .name = "hybrid-cp-ulysses-degree-invalid",
    .why = "The hybrid algorithm arranges the context-parallel ranks as Ulysses groups on a ring, and the ring needs "
           "two groups or more.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 4 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 4",
    .good = "--context-parallel-size 4 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 2",
    .check =
      [](Context& c) {
        if (is_hybrid(c)) {
          check_ulysses_degree(c);
        }
      },
  },
  Rule{
    .name = "heads-not-divisible-by-hybrid-cp",
    .why = "Within a Ulysses group the ranks trade tokens for heads, so each needs a whole share of the heads that "
           "tensor parallelism has left.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 8 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 4 "
           "--num-attention-heads 2",
    .good = "--context-parallel-size 8 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 2 "
            "--num-attention-heads 2",
    .check =
      [](Context& c) {
        if (is_hybrid(c)) {
          require_heads_for_all_to_all(c, flag::ulysses_degree_in_cp);
        }
      },
  },
  Rule{
    .name = "cp-window-size-invalid",
    .why = "Double-ring attention cuts the ring into two or more equal inner rings of this size.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 4 --cp-window-size 4",
    .good = "--context-parallel-size 4 --cp-window-size 2",
    .check = check_window,
  },
  Rewrite{
    .sets = {flag::use_flash_attn},
    .because = "ring attention is built on the flash attention kernel",
    .apply = [](Context& c) { c.set(flag::use_flash_attn, c.on(flag::use_flash_attn) || has_ring(c)); },
  },
  Rule{
    .name = "kv-allgather-with-general-mask",
    .since = release::mindspeed(26, 0),
    .why = "After gathering the keys and values, each rank picks those that its queries may see by causal order alone.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --use-flash-attn "
           "--transformer-impl transformer_engine --attention-mask-type general",
    .good = "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --use-flash-attn "
            "--transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (uses_cp_algo(c, "kvallgather_cp_algo")) {
          c.require_one_of(flag::context_parallel_algo, flag::attention_mask_type, {"causal"});
        }
      },
  },
  Rule{
    .name = "cp-below-optimization-level-2",
    .moment = Moment::model,
    .why = "The attention that works across context-parallel ranks is a patch of level 2. Without it Megatron's own "
           "attention is built, which cannot do so on Ascend.",
    .upstream = "Megatron-LM:megatron/core/transformer/dot_product_attention.py:DotProductAttention.__init__",
    .bad = "--context-parallel-size 2 --optimization-level 1",
    .good = "--context-parallel-size 2 --optimization-level 2",
    .check =
      [](Context& c) {
        if (c[flag::optimization_level] < 2 && c[flag::context_parallel_size] > 1) {
          c.require_equal(flag::context_parallel_size, flag::optimization_level, 2);
        }
      },
  },
  Rule{
    .name = "kv-allgather-with-local-layers",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .since = release::mindspeed(26, 0),
    .why = "Only the Transformer Engine attention gathers keys and values. The local one has no branch for this "
           "algorithm, so the job trains with each rank blind to the others' tokens.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/dot_product_attention.py:CPDotProductAttentionImpl.forward",
    .bad = "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --use-flash-attn",
    .good = "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --use-flash-attn "
            "--transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        // MindSpeed-LLM's sparse attention does its own gathering.
        if (uses_cp_algo(c, "kvallgather_cp_algo") && c.is(flag::transformer_impl, "local") &&
            !c.on(flag::use_sparse_flash_attn)) {
          c.report(flag::transformer_impl,
                   "with --transformer-impl local, kvallgather_cp_algo gathers nothing: each of the {} ranks attends "
                   "to its own tokens only",
                   c[flag::context_parallel_size])
            .fix(flag::transformer_impl, "transformer_engine")
            .fix(flag::context_parallel_algo, "megatron_cp_algo");
        }
      },
  },
  Rule{
    .name = "hybrid-cp-with-transformer-engine",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .since = release::mindspeed(26, 0),
    .why = "MindSpeed wraps attention in the Ulysses all-to-all for the local layers only, and its Transformer Engine "
           "attention has no hybrid mode. The ring runs alone, so tokens held by the rest of a Ulysses group are never "
           "attended to.",
    .upstream = "MindSpeed:mindspeed/features_manager/context_parallel/context_parallel_feature.py:register_patches",
    .bad = "--context-parallel-size 4 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 2 "
           "--transformer-impl transformer_engine",
    .good = "--context-parallel-size 4 --context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 2",
    .check =
      [](Context& c) {
        if ((is_hybrid(c) || uses_cp_algo(c, "hybrid_adaptive_cp_algo")) &&
            c.is(flag::transformer_impl, "transformer_engine") && c[flag::ulysses_degree_in_cp] > 1) {
          c.report(flag::context_parallel_algo,
                   "with the Transformer Engine layers, {} leaves out its Ulysses half: each token sees 1/{} of the "
                   "sequence",
                   c.shown(flag::context_parallel_algo), c[flag::ulysses_degree_in_cp])
            .also(flag::transformer_impl)
            .fix(flag::transformer_impl, "local");
        }
      },
  },
  k_general_mask,
  variant_of(
    k_general_mask,
    {
      .stacks = k_llm,
      .since = release::llm(2, 3),
      .why = "Ring attention takes a general mask only as a list of blocks, and MindSpeed-LLM stacks the blocks "
             "into one tensor. Attention is then unmasked, and each token can read the next.",
      .upstream = "MindSpeed-LLM:mindspeed_llm/core/context_parallel/get_batch_utils.py:"
                  "_get_batch_on_this_cp_rank_in_megatron_cp_general",
      .bad = "--context-parallel-size 2 --use-flash-attn --attention-mask-type general",
      .good = "--context-parallel-size 2 --use-flash-attn",
    }),
};

const Registration k_registration({
  .id = feature::context_parallel,
  .is_installed =
    [](Reader& c) {
      return (c.is_stack(k_llm) ? c[flag::context_parallel_size] > 1 : wants_cp_attention(c)) &&
             c[flag::optimization_level] >= 2;
    },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::context_parallel
