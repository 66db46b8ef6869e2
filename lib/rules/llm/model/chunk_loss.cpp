// --loss-compute-mode chunk: the logits and the loss are computed a piece of the sequence at a time.

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::chunk_loss {
namespace {

constexpr std::string_view k_forward = "MindSpeed-LLM:mindspeed_llm/core/models/gpt/gpt_model.py:GPTModel.forward";

bool is_asked_for(Reader& c) {
  return c.is(flag::loss_compute_mode, "chunk");
}

bool is_used(Reader& c) {
  return is_asked_for(c) && architecture::holds_all_logits(c) && architecture::builds_gpt(c);
}

constexpr Step k_steps[] = {
  Rule{
    .name = "chunk-loss-ignored",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .when = "from the first step",
    .why = "The chunked loss needs the whole vocabulary and sequence on one device. Otherwise the model falls back on "
           "the full logits, without a word.",
    .upstream = k_forward,
    .bad = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --tensor-model-parallel-size 2",
    .good = "--loss-compute-mode chunk --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (is_asked_for(c) && !architecture::holds_all_logits(c)) {
          c.report(flag::loss_compute_mode, "the loss is not chunked under tensor or context parallelism")
            .fix_by_removing(flag::loss_compute_mode);
        }
      },
  },
  Rule{
    .name = "chunk-loss-with-tied-embeddings",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The chunked loss reads the output layer's own weight. On a stage that also holds the embedding, a tied "
           "output layer has none.",
    .upstream = k_forward,
    .bad = "--loss-compute-mode chunk",
    .good = "--loss-compute-mode chunk --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (is_used(c) && c[flag::pipeline_model_parallel_size] == 1) {
          c.require_on(flag::loss_compute_mode, flag::untie_embeddings_and_output_weights);
        }
      },
  },
  Rule{
    .name = "loss-chunk-size-not-positive",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The labels are split into pieces of this many tokens.",
    .upstream = k_forward,
    .bad = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --loss-chunk-size 0",
    .good = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --loss-chunk-size 512",
    .check =
      [](Context& c) {
        if (is_used(c)) {
          c.require_at_least(flag::loss_compute_mode, flag::loss_chunk_size, 1);
        }
      },
  },
  Rule{
    .name = "sequence-not-divisible-by-loss-chunk",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The labels get one token of padding before they are cut into pieces, so a short last piece has one label "
           "more than it has logits.",
    .upstream = k_forward,
    .bad = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --loss-chunk-size 1000",
    .good = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --loss-chunk-size 512",
    .check =
      [](Context& c) {
        if (is_used(c) && c[flag::loss_chunk_size] > 0 && !c.on(flag::no_pad_to_seq_lengths)) {
          c.require_multiple(flag::seq_length, flag::loss_chunk_size);
        }
      },
  },
  Rule{
    .name = "chunk-loss-skips-logit-scaling",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .when = "from the first step",
    .why = "The chunked loss multiplies by the output weight itself, and leaves out what the model does to the logits "
           "afterwards.",
    .upstream = k_forward,
    .bad = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --output-logit-softcapping 30",
    .good = "--untie-embeddings-and-output-weights --output-logit-softcapping 30",
    .check =
      [](Context& c) {
        for (const Flag scaling : {flag::output_multiplier_scale, flag::output_logit_softcapping}) {
          if (is_used(c) && c.on(scaling)) {
            c.report(scaling, "{} is ignored because of --loss-compute-mode chunk", c.shown(scaling))
              .fix_by_removing(flag::loss_compute_mode);
          }
        }
      },
  },
  Rule{
    .name = "chunk-loss-drops-output-gradient",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "in every step",
    .why = "The prediction layers use the output layer too, and its fused kernel marks the weight's gradient as added "
           "already. The chunked loss returns its own gradient in the ordinary way, and that is then thrown away.",
    .upstream = k_forward,
    .bad = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --position-embedding-type rope "
           "--mtp-num-layers 1",
    .good = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --position-embedding-type rope "
            "--mtp-num-layers 1 --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (is_used(c) && c.on(flag::mtp_num_layers) && c.on(flag::gradient_accumulation_fusion) &&
            c.on(flag::untie_embeddings_and_output_weights)) {
          c.report(flag::loss_compute_mode,
                   "with --mtp-num-layers and a chunked loss, the output layer learns nothing from the main loss")
            .also(flag::mtp_num_layers)
            .fix(flag::gradient_accumulation_fusion, false);
        }
      },
  },
  Rule{
    .name = "chunk-loss-with-instruction-data",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .when = "from the first step",
    .why = "An instruction sample's labels line up with its tokens, and the model shifts them by one. The chunked loss "
           "does not, so the model learns to repeat its input.",
    .upstream = k_forward,
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . --position-embedding-type rope --untie-embeddings-and-output-weights "
           "--loss-compute-mode chunk without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope "
            "--untie-embeddings-and-output-weights without --mock-data",
    .check =
      [](Context& c) {
        if (is_used(c) && c.on(flag::is_instruction_dataset) && c.is(flag::stage, "sft")) {
          c.report(flag::loss_compute_mode,
                   "on instruction data, the chunked loss asks for each token itself and not for the next one")
            .also(flag::is_instruction_dataset)
            .fix_by_removing(flag::loss_compute_mode);
        }
      },
  },
  Rule{
    .name = "chunk-loss-ignores-eod-mask",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .when = "from the first step",
    .why = "The chunked loss is one mean over all tokens, so the mask that is applied afterwards leaves none out.",
    .upstream = k_forward,
    .bad = "--loss-compute-mode chunk --untie-embeddings-and-output-weights --eod-mask-loss",
    .good = "--loss-compute-mode chunk --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (is_used(c) && c.on(flag::eod_mask_loss)) {
          c.report(flag::eod_mask_loss, "--eod-mask-loss is ignored because of --loss-compute-mode chunk")
            .also(flag::loss_compute_mode)
            .fix_by_removing(flag::loss_compute_mode);
        }
      },
  },
  Rule{
    .name = "chunk-loss-with-unpadded-samples",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 0),
    .when = "the job stops at the first batch of another length",
    .why = "The labels are made one longer than the sequence. That goes unnoticed only if the extra one starts a chunk "
           "of its own, and a batch that is not padded can end anywhere.",
    .upstream = k_forward,
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . --position-embedding-type rope --untie-embeddings-and-output-weights "
           "--no-pad-to-seq-lengths --loss-compute-mode chunk --loss-chunk-size 64 without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope "
            "--untie-embeddings-and-output-weights --no-pad-to-seq-lengths without --mock-data",
    .check =
      [](Context& c) {
        if (is_used(c) && c.on(flag::no_pad_to_seq_lengths) && c.on(flag::is_instruction_dataset) &&
            c.is(flag::stage, "sft") && c[flag::pad_to_multiple_of] % c[flag::loss_chunk_size] != 0) {
          c.report(flag::loss_compute_mode, "the chunked loss needs every batch to be a multiple of {} tokens long",
                   c[flag::loss_chunk_size])
            .also(flag::no_pad_to_seq_lengths)
            .fix_by_removing(flag::loss_compute_mode);
        }
      },
  },
};

const Registration k_registration({.id = feature::chunk_loss, .is_installed = is_asked_for, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::chunk_loss
