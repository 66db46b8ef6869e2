// --reset-attention-mask on Ascend: documents packed into one sequence do not attend to each other.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "rules/mindspeed/basic/early_parse.hpp"
#include "rules/mindspeed/basic/engine_attention.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::reset_attention_mask {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/transformer/flash_attention/reset_attention_mask_feature.py:validate_args";
constexpr std::string_view k_llm_patcher =
  "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/flash_attention/"
  "reset_attention_mask_feature.py:register_patches";
constexpr std::string_view k_attention_forward = "megatron.core.transformer.attention.Attention.forward";
constexpr std::string_view k_te_attention = "megatron.core.extensions.transformer_engine.TEDotProductAttention";

constexpr PatchRow k_shared[] = {
  {"megatron.core.datasets.gpt_dataset._get_ltor_masks_and_position_ids", "_get_ltor_masks_and_position_ids"},
  {"megatron.training.utils.get_batch_on_this_tp_rank", "get_batch_on_this_tp_rank"},
  {k_attention_forward, "attention_forward"},
  {"megatron.core.models.common.embeddings.rotary_pos_embedding._apply_rotary_pos_emb_thd", "apply_rotary_pos_emb_thd"},
  {"megatron.core.models.common.embeddings.rotary_pos_embedding.RotaryEmbedding.forward", "rotary_forward"},
  {"megatron.core.models.common.embeddings.rotary_pos_embedding.RotaryEmbedding.get_rotary_seq_len",
   "Eod_get_rotary_seq_len"},
};

constexpr PatchRow k_pipeline_transfers[] = {
  {"megatron.core.pipeline_parallel.p2p_communication._p2p_ops", "_p2p_ops_eod"},
  {"megatron.core.pipeline_parallel.p2p_communication._batched_p2p_ops", "_p2p_ops_eod"},
};

constexpr PatchRow k_context_parallel[] = {
  {"megatron.core.transformer.dot_product_attention.DotProductAttention", "MindSpeedCPDotProductAttention"},
  {"megatron.core.parallel_state.get_context_parallel_group_for_send_recv_overlap",
   "get_context_parallel_group_for_send_recv_overlap"},
  {"megatron.training.utils.get_batch_on_this_cp_rank", "get_batch_on_this_cp_rank"},
  {"megatron.core.models.common.embeddings.rotary_pos_embedding.get_pos_emb_on_this_cp_rank",
   "get_pos_emb_on_this_cp_rank"},
};

/// All that MindSpeed-LLM 2.2 installs, and only for a ring. Elsewhere its own attention finds the documents.
constexpr PatchRow k_ring_only[] = {
  {"megatron.core.models.common.embeddings.rotary_pos_embedding._apply_rotary_pos_emb_thd", "apply_rotary_pos_emb_thd"},
  {"megatron.core.models.common.embeddings.rotary_pos_embedding.RotaryEmbedding.get_rotary_seq_len",
   "get_rotary_seq_len"},
  {k_attention_forward, "attention_forward"},
  k_context_parallel[0],
  {k_te_attention, "MindSpeedCPDotProductAttention"},
};

bool has_ring(Reader& c) {
  return uses_cp_algo(c, "megatron_cp_algo") || uses_cp_algo(c, "hybrid_cp_algo");
}

void patch_shared(Context& c) {
  if (c.is_since(release::mindspeed(2, 3))) {
    c.patch("megatron.core.datasets.gpt_dataset.GPTDataset.__getitem__", "eod_gptdataset_getitem");
  }
  c.patch(k_shared);
}

void patch_mindspeed(Context& c) {
  patch_shared(c);
  c.patch(k_pipeline_transfers);
  if (c.on(flag::multi_latent_attention)) {
    c.patch("megatron.core.transformer.multi_latent_attention.MLASelfAttention", "MindSpeedMLASelfAttention");
  }
}

void patch_llm(Context& c) {
  patch_shared(c);
  c.patch("mindspeed.core.fusions.fused_rope.apply_rotary_pos_emb_bshd", "apply_rotary_pos_emb_bshd");
  if (c[flag::context_parallel_size] <= 1) {
    return;
  }
  c.patch(k_pipeline_transfers);
  c.patch(k_context_parallel);
  if (!c.is_since(release::llm(26, 0)) || c.is(flag::transformer_impl, "transformer_engine")) {
    c.patch(k_te_attention, c.is(flag::context_parallel_algo, "kvallgather_cp_algo")
                              ? "MindSpeedTEDotProductAttention"
                              : "MindSpeedCPDotProductAttention");
  }
}

void check_attention_takes_documents(Context& c) {
  if (c.is_installed(feature::reset_attention_mask) && architecture::is_known_model(c) && uses_unfused_attention(c)) {
    c.report(flag::reset_attention_mask, "--reset-attention-mask needs --use-flash-attn on Ascend")
      .missing(flag::use_flash_attn)
      .fix(flag::use_flash_attn, true);
  }
}

constexpr Rule k_causal_without_ring{
  .name = "packed-causal-cp-without-ring",
  .stacks = k_mindspeed,
  .since = release::mindspeed(2, 3),
  .before = release::mindspeed(26, 0),
  .why = "In this release only the plain ring knows how to deal out the tokens of packed documents in causal order.",
  .upstream = k_validator,
  .bad =
    "--reset-attention-mask --variable-seq-lengths --context-parallel-size 2 "
    "--context-parallel-algo ulysses_cp_algo",
  .good = "--reset-position-ids --context-parallel-size 2 --attention-mask-type general",
  .check =
    [](Context& c) {
      if (c.on(flag::reset_attention_mask) && c[flag::context_parallel_size] > 1 &&
          c.is(flag::attention_mask_type, "causal") && !c.is(flag::context_parallel_algo, "megatron_cp_algo")) {
        c.report(flag::context_parallel_algo,
                 "--reset-attention-mask with a causal mask needs --context-parallel-algo megatron_cp_algo, not {}",
                 c[flag::context_parallel_algo])
          .missing(flag::attention_mask_type)
          .fix(flag::context_parallel_algo, "megatron_cp_algo")
          .fix(flag::attention_mask_type, "general");
      }
    },
};

constexpr Rule k_without_flash_attention{
  .name = "packed-documents-without-flash-attention",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why =
    "The document boundaries reach attention as a list of lengths instead of a mask, and Megatron's unfused "
    "attention refuses such a list.",
  .upstream = "Megatron-LM:megatron/core/transformer/dot_product_attention.py:DotProductAttention.forward",
  .bad = "--reset-attention-mask",
  .good = "--reset-attention-mask --use-flash-attn",
  .check = check_attention_takes_documents,
};

constexpr Rule k_unsupported_algorithm{
  .name = "packed-causal-with-unsupported-cp-algo",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .since = release::mindspeed(26, 0),
  .why =
    "Documents are padded and their lengths scaled for the plain ring only. The hybrid and adaptive algorithms "
    "then take the ring's way of dealing out tokens, with lengths that point beyond the batch or a ring size "
    "that was never set.",
  .upstream =
    "MindSpeed:mindspeed/core/context_parallel/get_batch_utils.py:"
    "_get_batch_on_this_cp_rank_in_megatron_cp_eod_padding",
  .bad =
    "--reset-attention-mask --variable-seq-lengths --context-parallel-size 4 "
    "--context-parallel-algo hybrid_cp_algo --ulysses-degree-in-cp 2",
  .good =
    "--reset-attention-mask --context-parallel-size 4 --context-parallel-algo hybrid_cp_algo "
    "--ulysses-degree-in-cp 2 --attention-mask-type general",
  .check =
    [](Context& c) {
      if (c.is_installed(feature::reset_attention_mask) && c[flag::context_parallel_size] > 1 &&
          c.is(flag::attention_mask_type, "causal") && c.entry() == "pretrain_gpt.py" &&
          c.is_one_of(flag::context_parallel_algo, {"hybrid_cp_algo", "adaptive_cp_algo", "hybrid_adaptive_cp_algo"})) {
        c.report(flag::context_parallel_algo, "{} cannot split the packed documents of a causal --reset-attention-mask",
                 c.shown(flag::context_parallel_algo))
          .also(flag::reset_attention_mask)
          .missing(flag::attention_mask_type)
          .fix(flag::context_parallel_algo, "megatron_cp_algo")
          .fix(flag::attention_mask_type, "general");
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.stacks = k_mindspeed, .apply = patch_mindspeed},
  Patches{.stacks = k_llm, .since = release::llm(2, 3), .apply = patch_llm},
  Patches{
    .stacks = k_llm,
    .before = release::llm(2, 3),
    .apply =
      [](Context& c) {
        if (has_ring(c)) {
          c.patch(k_ring_only);
        }
      },
  },
  k_causal_without_ring,
  variant_of(
    k_causal_without_ring,
    {
      .before = release::mindspeed(2, 3),
      .upstream = "MindSpeed:mindspeed/features_manager/context_parallel/context_parallel_feature.py:validate_args",
      .upstream_names = "reset_attention_mask",
    }),
  Rule{
    .name = "packed-documents-without-stated-cp-size",
    .moment = Moment::patch,
    .stacks = k_llm,
    .before = release::llm(2, 3),
    .why = "While patches are chosen, a flag of Megatron's exists only if it was written as two words. This feature "
           "reads the size without a default, which is an AttributeError.",
    .upstream = k_llm_patcher,
    .bad = "--reset-attention-mask",
    .good = "--reset-attention-mask --context-parallel-size 1",
    .check =
      [](Context& c) {
        if (!c.is_installed(feature::reset_attention_mask)) {
          return;
        }
        if (!c.is_given(flag::context_parallel_size)) {
          c.report(flag::reset_attention_mask,
                   "--reset-attention-mask crashes unless --context-parallel-size is written")
            .missing(flag::context_parallel_size)
            .fix(flag::context_parallel_size, 1)
            .help("add --context-parallel-size 1");
        } else if (is_joined_to_value(c, flag::context_parallel_size)) {
          c.report(flag::context_parallel_size, "--reset-attention-mask crashes if the size follows an equals sign")
            .help(fmt::format("write {}", c.shown(flag::context_parallel_size)));
        }
      },
  },
  Rule{
    .name = "packed-causal-cp-without-variable-lengths",
    .stacks = k_mindspeed,
    .since = release::mindspeed(2, 3),
    .why = "Each document is padded so that it splits evenly across the context-parallel ranks, which gives every "
           "microbatch its own length. The pipeline must be told to expect that.",
    .upstream = k_validator,
    .bad = "--context-parallel-size 2 --reset-attention-mask",
    .good = "--context-parallel-size 2 --reset-attention-mask --attention-mask-type general",
    .check =
      [](Context& c) {
        if (c.on(flag::reset_attention_mask) && c[flag::context_parallel_size] > 1 &&
            c.is(flag::attention_mask_type, "causal") && !c.on(flag::variable_seq_lengths)) {
          c.report(flag::reset_attention_mask,
                   "--reset-attention-mask with {} and a causal mask needs --variable-seq-lengths",
                   c.shown(flag::context_parallel_size))
            .missing(flag::variable_seq_lengths)
            .fix(flag::variable_seq_lengths, true)
            .fix(flag::attention_mask_type, "general");
        }
      },
  },
  Rule{
    .name = "packed-ulysses-without-cp-attention",
    .moment = Moment::model,
    .stacks = k_llm,
    .before = release::llm(2, 3),
    .why = "Context parallelism leaves the attention to this feature, which installs one for the ring algorithms only. "
           "Megatron's own attention is then built, and refuses to split a sequence.",
    .upstream = k_llm_patcher,
    .bad = "--reset-attention-mask --context-parallel-size 2 --context-parallel-algo ulysses_cp_algo "
           "--attention-mask-type general",
    .good = "--reset-position-ids --use-flash-attn --context-parallel-size 2 --context-parallel-algo ulysses_cp_algo "
            "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::reset_attention_mask) && uses_cp_algo(c, "ulysses_cp_algo") &&
            architecture::layer_spec(c) == architecture::Spec::stock) {
          c.require_one_of(flag::reset_attention_mask, flag::context_parallel_algo,
                           {"megatron_cp_algo", "hybrid_cp_algo"});
        }
      },
  },
  Rule{
    .name = "packed-ring-without-document-lengths",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .before = release::llm(2, 3),
    .why = "The ring's model asks for the lengths of the documents. Pre-training works those out only if the mask is "
           "not reset, and the loader that would send them is never installed.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/models/gpt/gpt_model.py:gpt_forward_wrapper",
    .bad = "--reset-attention-mask --context-parallel-size 2 --attention-mask-type general",
    .good = "--reset-position-ids --use-flash-attn --context-parallel-size 2 --attention-mask-type general",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::reset_attention_mask) && has_ring(c) && c.entry() == "pretrain_gpt.py") {
          c.report(flag::reset_attention_mask, "--reset-attention-mask fails in pre-training with {}",
                   c.shown(flag::context_parallel_size))
            .also(flag::context_parallel_size)
            .help("use --reset-position-ids instead, or a later release");
        }
      },
  },
  k_without_flash_attention,
  variant_of(k_without_flash_attention, {.stacks = k_llm, .since = release::llm(2, 3)}),
  k_unsupported_algorithm,
  variant_of(k_unsupported_algorithm, {.stacks = k_llm, .since = release::llm(2, 3)}),
};

const Registration k_registration({
  .id = feature::reset_attention_mask,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::reset_attention_mask); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::reset_attention_mask
