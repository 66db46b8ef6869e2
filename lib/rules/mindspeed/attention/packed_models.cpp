// Parts of a model that cannot take the packed documents of --reset-attention-mask.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "job/layer_roles.hpp"
#include "job/schedule.hpp"
#include "job/training_run.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::packed_models {
namespace {

constexpr std::string_view k_latent_attention =
  "MindSpeed:mindspeed/core/transformer/flash_attention/reset_attention_mask/adaptor.py:"
  "MindSpeedMLASelfAttention.get_query_key_value_tensors";

bool packs(Reader& c) {
  return c.is_installed(feature::reset_attention_mask) && architecture::is_known_model(c);
}

bool packs_for_mtp(Reader& c) {
  return c.value_or(flag::mtp_num_layers, 0) > 0 && packs(c);
}

bool splits_packed_latents(Reader& c) {
  return packs(c) && c[flag::context_parallel_size] > 1 && architecture::has_latent_attention(c);
}

void report_short_table(Context& c) {
  c.report(flag::context_parallel_size, "with packed documents and {}, latent attention knows only {} positions",
           c.shown(flag::context_parallel_size), c[flag::seq_length] / c[flag::context_parallel_size])
    .fix(flag::context_parallel_size, 1);
}

void check_algorithm_takes_latents(Context& c) {
  if (!splits_packed_latents(c) || c.on(flag::enable_dsa_indexer)) {
    return;
  }
  const bool is_general_ring = c.is(flag::attention_mask_type, "general") &&
                               c.is_one_of(flag::context_parallel_algo, {"megatron_cp_algo", "hybrid_cp_algo"});
  if (is_general_ring || c.is(flag::context_parallel_algo, "kvallgather_cp_algo")) {
    c.report(flag::context_parallel_algo, "with latent attention, {} cannot split packed documents",
             c.shown(flag::context_parallel_algo))
      .also(flag::reset_attention_mask)
      .fix(flag::context_parallel_algo, "ulysses_cp_algo");
  }
}

void check_mtp_throughput_log(Context& c) {
  if (c.on(flag::log_throughput) && packs_for_mtp(c) && !c.has(flag::schedules_method) &&
      !training_run::posttrains(c) && c[flag::fix_sub_seq_length] != c[flag::seq_length]) {
    c.report(flag::log_throughput, "--log-throughput cannot count packed documents under multi-token prediction")
      .fix_by_removing(flag::log_throughput);
  }
}

bool packs_samples(Reader& c) {
  return packs(c) && training_run::posttrains(c) && c.is(flag::stage, "sft") && c.on(flag::is_instruction_dataset);
}

void check_middle_stages_have_positions(Context& c) {
  // Under context parallelism the positions travel with the activations.
  if (c.on(flag::reset_position_ids) && packs_samples(c) && c.is(flag::position_embedding_type, "rope") &&
      c[flag::context_parallel_size] == 1 && schedule_kind(c) != Schedule::Kind::dualpipev &&
      c[flag::pipeline_model_parallel_size] * c.value_or(flag::virtual_pipeline_model_parallel_size, 1) > 2 &&
      c[flag::pipeline_model_parallel_size] > 1) {
    c.report(flag::reset_position_ids,
             "in fine-tuning, the middle of the pipeline never gets the positions of --reset-position-ids")
      .also(flag::pipeline_model_parallel_size)
      .fix_by_removing(flag::reset_position_ids);
  }
}

constexpr Rule k_samples_with_mtp{
  .name = "packed-samples-with-mtp",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_llm,
  .since = release::llm(26, 0),
  .why =
    "Each prediction layer has document boundaries of its own. The fine-tuning data is handled as if there were "
    "one list of them, which is a TypeError.",
  .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/preprocess/decoder_packed_mtf_dataset.py:__getitem__",
  .bad =
    "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF "
    "--tokenizer-name-or-path . --use-flash-attn --position-embedding-type rope --mtp-num-layers 1 "
    "--reset-attention-mask without --mock-data",
  .good =
    "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF "
    "--tokenizer-name-or-path . --use-flash-attn --position-embedding-type rope --mtp-num-layers 1 without --mock-data",
  .check =
    [](Context& c) {
      if (packs_for_mtp(c) && packs_samples(c)) {
        c.report(flag::mtp_num_layers, "multi-token prediction cannot be fine-tuned on packed samples")
          .also(flag::reset_attention_mask)
          .fix_by_removing(flag::mtp_num_layers);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "packed-documents-with-megatron-mtp",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "MindSpeed hands every layer the document boundaries, and Megatron's prediction layer asserts that it gets "
           "none. MindSpeed-LLM has a prediction layer that takes them.",
    .upstream = "Megatron-LM:megatron/core/transformer/multi_token_prediction.py:MultiTokenPredictionLayer.forward",
    .upstream_names = "packed_seq_params",
    .bad = "--use-flash-attn --position-embedding-type rope --mtp-num-layers 1 --reset-attention-mask",
    .good = "--use-flash-attn --position-embedding-type rope --mtp-num-layers 1",
    .check =
      [](Context& c) {
        if (packs_for_mtp(c)) {
          c.require_off(flag::mtp_num_layers, flag::reset_attention_mask);
        }
      },
  },
  k_samples_with_mtp,
  variant_of(k_samples_with_mtp,
             {
               .stacks = k_llm,
               .since = release::llm(2, 3),
               .before = release::llm(26, 0),
               .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/sft/sft_trainer.py:get_batch",
             }),
  Rule{
    .name = "packed-mtp-with-throughput-log",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .since = release::llm(2, 3),
    .when = "at the first log after a sample that holds two documents",
    .why = "The log works out attention's share of the FLOPs from one list of document boundaries. With prediction "
           "layers it is given a list for each, and ends up with vectors that it cannot average.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/utils.py:get_attn_ratio",
    .bad = "--use-flash-attn --position-embedding-type rope --mtp-num-layers 1 --reset-attention-mask --log-throughput",
    .good = "--use-flash-attn --position-embedding-type rope --mtp-num-layers 1 --reset-attention-mask",
    .check = check_mtp_throughput_log,
  },
  Rule{
    .name = "packed-documents-with-other-mla-flag",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "Packed documents bring a latent attention of their own, but look only for Megatron's flag. Megatron's "
           "attention then hands the patched rotary embedding lengths where it expects positions.",
    .upstream = "MindSpeed:mindspeed/features_manager/transformer/flash_attention/reset_attention_mask_feature.py:"
                "register_patches",
    .bad = "--use-flash-attn --position-embedding-type rope --reset-attention-mask --multi-head-latent-attention "
           "--qk-rope-head-dim 64 --qk-nope-head-dim 128",
    .good = "--use-flash-attn --position-embedding-type rope --reset-attention-mask --multi-latent-attention",
    .check =
      [](Context& c) {
        if (c.on(flag::multi_head_latent_attention) && packs(c) &&
            !c.parsed(flag::multi_latent_attention).is_truthy()) {
          c.report(flag::multi_head_latent_attention, "--reset-attention-mask needs --multi-latent-attention as well")
            .missing(flag::multi_latent_attention)
            .fix(flag::multi_latent_attention, true);
        }
      },
  },
  Rule{
    .name = "packed-latent-attention-with-cp",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "Latent attention cuts its rotary table down to one rank's share of the sequence, and packed documents "
           "then look up positions in the whole sequence.",
    .upstream = k_latent_attention,
    .bad = "--use-flash-attn --position-embedding-type rope --multi-latent-attention --reset-attention-mask "
           "--attention-mask-type general --context-parallel-size 2",
    .good = "--use-flash-attn --position-embedding-type rope --multi-latent-attention --reset-attention-mask "
            "--attention-mask-type general",
    .check =
      [](Context& c) {
        if (splits_packed_latents(c) && !c.on(flag::reset_position_ids)) {
          report_short_table(c);
        }
      },
  },
  Rule{
    .name = "packed-latent-attention-limits-documents",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .when = "the job stops at the first document that is longer",
    .why = "Latent attention cuts its rotary table down to one rank's share of the sequence. With "
           "--reset-position-ids that is enough only while no document is longer than the share.",
    .upstream = k_latent_attention,
    .bad = "--use-flash-attn --position-embedding-type rope --multi-latent-attention --reset-attention-mask "
           "--attention-mask-type general --reset-position-ids --context-parallel-size 2",
    .good = "--use-flash-attn --position-embedding-type rope --multi-latent-attention --reset-attention-mask "
            "--attention-mask-type general --reset-position-ids",
    .check =
      [](Context& c) {
        if (splits_packed_latents(c) && c.on(flag::reset_position_ids)) {
          report_short_table(c);
        }
      },
  },
  Rule{
    .name = "packed-latent-attention-with-other-cp-algo",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(2, 3),
    .why = "All algorithms but Ulysses expect packed tokens in one flat list. Ordinary attention is patched to flatten "
           "its batch, and latent attention is not.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/multi_latent_attention.py:"
                "CustomMLASelfAttention.forward",
    .bad = "--use-flash-attn --position-embedding-type rope --multi-latent-attention --reset-attention-mask "
           "--attention-mask-type general --context-parallel-size 2 --spec "
           "mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec",
    .good = "--use-flash-attn --position-embedding-type rope --multi-latent-attention --reset-attention-mask "
            "--attention-mask-type general --context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --spec "
            "mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec",
    .check = check_algorithm_takes_latents,
  },
  Rule{
    .name = "packed-documents-with-glm-rope",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(2, 3),
    .why = "GLM's rotation needs a table of sines and cosines. Packed documents bring a table of their own, which "
           "always holds angles.",
    .upstream = "MindSpeed:mindspeed/core/transformer/flash_attention/reset_attention_mask/adaptor.py:rotary_forward",
    .bad = "--use-flash-attn --position-embedding-type rope --use-glm-rope --reset-attention-mask",
    .good = "--use-flash-attn --position-embedding-type rope --use-glm-rope",
    .check =
      [](Context& c) {
        if (c.on(flag::use_glm_rope) && packs(c) && c.is(flag::position_embedding_type, "rope")) {
          c.require_off(flag::use_glm_rope, flag::reset_attention_mask);
        }
      },
  },
  Rule{
    .name = "packed-sample-positions-with-middle-stages",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(2, 3),
    .why = "Only the model's first and last chunk keep the positions of their batch. The rotary embedding of any other "
           "looks for them and finds None.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/sft/sft_trainer.py:get_batch",
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . --use-flash-attn --position-embedding-type rope --reset-attention-mask "
           "--reset-position-ids --pipeline-model-parallel-size 4 without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --use-flash-attn --position-embedding-type rope "
            "--reset-attention-mask --pipeline-model-parallel-size 4 without --mock-data",
    .check = check_middle_stages_have_positions,
  },
  Rule{
    .name = "packed-samples-with-causal-ring",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "The list of a batch's document boundaries is filled up with -1. The padding for a causal ring takes those "
           "for boundaries, and meets a document of negative length.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/sft/sft_trainer.py:get_batch",
    .upstream_names = "pad_data",
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . --use-flash-attn --position-embedding-type rope --reset-attention-mask "
           "--context-parallel-size 2 --context-parallel-algo megatron_cp_algo without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --use-flash-attn --position-embedding-type rope "
            "--reset-attention-mask --context-parallel-size 2 --context-parallel-algo megatron_cp_algo "
            "--attention-mask-type general without --mock-data",
    .check =
      [](Context& c) {
        if (packs_samples(c) && uses_cp_algo(c, "megatron_cp_algo") && c.is(flag::attention_mask_type, "causal")) {
          c.report(flag::reset_attention_mask, "a causal ring cannot split packed fine-tuning samples")
            .also(flag::context_parallel_algo)
            .missing(flag::attention_mask_type)
            .fix(flag::attention_mask_type, "general")
            .fix(flag::context_parallel_algo, "ulysses_cp_algo");
        }
      },
  },
  Rule{
    .name = "varying-lengths-with-allgather-dispatcher",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(2, 3),
    .when = "at the first batches whose lengths differ",
    .why = "A causal ring pads each document, and --no-pad-to-seq-lengths pads nothing, so the data-parallel ranks "
           "have different numbers of tokens. The allgather dispatcher takes them to be equal.",
    .upstream =
      "Megatron-LM:megatron/core/transformer/moe/token_dispatcher.py:MoEAllGatherTokenDispatcher.token_permutation",
    .bad = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 4 --context-parallel-size 2 "
           "--use-flash-attn --reset-attention-mask --moe-token-dispatcher-type allgather",
    .good = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 4 --context-parallel-size 2 "
            "--use-flash-attn --reset-attention-mask --moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (!c.on(flag::variable_seq_lengths) || !c.is(flag::moe_token_dispatcher_type, "allgather") ||
            !architecture::has_moe_layers(c) || !(packs(c) || c.on(flag::is_instruction_dataset))) {
          return;
        }
        const Int gathering = c[flag::expert_model_parallel_size] * architecture::expert_tensor_parallel_size(c);
        if (c[flag::tensor_model_parallel_size] * c[flag::context_parallel_size] % gathering != 0) {
          c.report(flag::expert_model_parallel_size,
                   "the allgather dispatcher cannot gather batches of different lengths")
            .missing(flag::moe_token_dispatcher_type)
            .fix(flag::moe_token_dispatcher_type, "alltoall");
        }
      },
  },
  Rule{
    .name = "packed-latent-attention-with-recompute",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "The latent attention for packed documents recomputes its up projection with a module that it never "
           "imported, which is a NameError.",
    .upstream = k_latent_attention,
    .bad = "--use-flash-attn --position-embedding-type rope --multi-latent-attention --reset-attention-mask "
           "--recompute-granularity selective --recompute-modules mla_up_proj",
    .good = "--use-flash-attn --position-embedding-type rope --multi-latent-attention --reset-attention-mask "
            "--recompute-granularity selective",
    .check =
      [](Context& c) {
        if (recomputes_module(c, "mla_up_proj") && packs(c) && c.parsed(flag::multi_latent_attention).is_truthy()) {
          c.report(flag::recompute_modules, "with --reset-attention-mask, mla_up_proj cannot be recomputed")
            .fix_by_removing(flag::recompute_modules);
        }
      },
  },
  Rule{
    .name = "packed-documents-with-local-kv-allgather",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(26, 0),
    .why = "The local attention has no branch for this algorithm and falls into that of Ulysses, which reshapes packed "
           "documents by a head size that was never set.",
    .upstream = "MindSpeed:mindspeed/core/context_parallel/dot_product_attention.py:CPDotProductAttentionImpl.forward",
    .bad = "--context-parallel-size 2 --context-parallel-algo kvallgather_cp_algo --use-flash-attn "
           "--position-embedding-type rope --reset-attention-mask --variable-seq-lengths",
    .good = "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-flash-attn "
            "--position-embedding-type rope --reset-attention-mask --variable-seq-lengths",
    .check =
      [](Context& c) {
        if (packs(c) && uses_cp_algo(c, "kvallgather_cp_algo") && c.is(flag::transformer_impl, "local") &&
            !architecture::has_latent_attention(c)) {
          c.report(flag::context_parallel_algo,
                   "with --transformer-impl local, kvallgather_cp_algo cannot take packed documents")
            .also(flag::reset_attention_mask)
            .fix(flag::context_parallel_algo, "ulysses_cp_algo");
        }
      },
  },
};

const Registration k_registration(part::packed_models, k_steps);

}  // namespace
}  // namespace trainplan::features::packed_models
