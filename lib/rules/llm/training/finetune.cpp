// Fine-tuning and DPO with posttrain_gpt.py: the stage, the starting weights, and batches of varying length.

#include "engine/context.hpp"
#include "engine/resolution.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "job/training_run.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::finetune {
namespace {

constexpr std::string_view k_launcher = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/launcher.py:get_trainer";

using training_run::posttrains;

/// The switch that pads a batch only as far as its longest sample needs.
BoolFlag short_padding_switch(const Reader& c) {
  return c.has_flag(flag::no_pad_to_seq_lengths) ? flag::no_pad_to_seq_lengths : flag::variable_seq_lengths;
}

/// Megatron resets --variable-seq-lengths, so this reads what was parsed.
bool pads_to_longest_sample(Reader& c) {
  return c.parsed(short_padding_switch(c)).is_truthy();
}

bool lengths_vary(Reader& c) {
  if (!c.is_since(release::llm(2, 3))) {
    return pads_to_longest_sample(c);
  }
  return c.on(flag::no_pad_to_seq_lengths) ||
         (c.on(flag::reset_attention_mask) && uses_cp_algo(c, "megatron_cp_algo") &&
          c.is(flag::attention_mask_type, "causal"));
}

/// The number of equal pieces into which the parallel layout cuts a sequence.
Int pieces_of_sequence(Reader& c) {
  const Int within_rank = c.on(flag::sequence_parallel) ? c[flag::tensor_model_parallel_size] : 1;
  // The ring gives each rank two pieces, to balance causal attention.
  const bool needs_halving = uses_cp_algo(c, "megatron_cp_algo") && c.is(flag::attention_mask_type, "causal") &&
                             within_rank % 2 != 0;
  return c[flag::context_parallel_size] * within_rank * (needs_halving ? 2 : 1);
}

void check_positions(Context& c) {
  if (!posttrains(c) || !c.is_one_of(flag::stage, {"sft", "dpo"}) || !architecture::builds_gpt(c) ||
      !c.is(flag::position_embedding_type, "learned_absolute")) {
    return;
  }
  if (!c.on(c.is_since(release::llm(2, 3)) ? flag::reset_attention_mask : flag::reset_position_ids)) {
    c.report(flag::stage, "{} cannot train a model with learned positions{}", c.shown(flag::stage),
             c.is_given(flag::position_embedding_type) ? "" : ", which are the default")
      .also(flag::position_embedding_type)
      .missing(flag::position_embedding_type)
      .fix(flag::position_embedding_type, "rope");
  }
}

constexpr Rule k_padding_multiple{
  .name = "padding-multiple-does-not-split",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::forward,
  .since = release::llm(2, 3),
  .when = "at the first batch whose length does not divide",
  .why =
    "A batch is padded only to a multiple of --pad-to-multiple-of, and sequence and context parallelism then "
    "cut it into equal pieces.",
  .upstream = "MindSpeed-LLM:mindspeed_llm/legacy/data/data_samplers.py:build_pretraining_data_loader",
  .bad = "--no-pad-to-seq-lengths --tensor-model-parallel-size 4 --sequence-parallel --pad-to-multiple-of 2",
  .good = "--no-pad-to-seq-lengths --tensor-model-parallel-size 4 --sequence-parallel --pad-to-multiple-of 4",
  .check =
    [](Context& c) {
      if (!pads_to_longest_sample(c) || c.on(flag::reset_attention_mask)) {
        return;
      }
      if (const Int pieces = pieces_of_sequence(c); c[flag::pad_to_multiple_of] % pieces != 0) {
        c.report(short_padding_switch(c), "batches are padded to a multiple of {}, but cut into {} pieces",
                 c[flag::pad_to_multiple_of], pieces)
          .also(flag::pad_to_multiple_of)
          .fix_to_multiple(flag::pad_to_multiple_of, pieces);
      }
    },
};

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = {flag::log_throughput},
    .because = "the FLOPs of a step cannot be worked out when its length varies",
    .apply =
      [](Context& c) {
        if (pads_to_longest_sample(c)) {
          c.set(flag::log_throughput, false);
        }
      },
  },
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::variable_seq_lengths},
    .because = "MindSpeed-LLM sets it from whether the lengths of batches vary",
    .apply = [](Context& c) { c.set(flag::variable_seq_lengths, lengths_vary(c)); },
  },
  Rule{
    .name = "variable-seq-lengths-ignored",
    .severity = Severity::warning,
    .since = release::llm(2, 3),
    .why = "Megatron resets this flag, and MindSpeed-LLM pads every sample to --seq-length unless it is told "
           "otherwise by a newer one.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/finetune/finetune.py:post_validate_args",
    .bad = "--variable-seq-lengths",
    .good = "--no-pad-to-seq-lengths",
    .check =
      [](Context& c) {
        if (c.is_given(flag::variable_seq_lengths) && !c.on(flag::variable_seq_lengths)) {
          c.report(flag::variable_seq_lengths, "--variable-seq-lengths is ignored: every batch has the full length")
            .missing(flag::no_pad_to_seq_lengths)
            .fix({Edit(flag::variable_seq_lengths, Value()), Edit(flag::no_pad_to_seq_lengths, true)});
        }
      },
  },
  k_padding_multiple,
  variant_of(
    k_padding_multiple,
    {
      .before = release::llm(2, 3),
      .bad = "--variable-seq-lengths --tensor-model-parallel-size 4 --sequence-parallel --pad-to-multiple-of 2",
      .good = "--variable-seq-lengths --tensor-model-parallel-size 4 --sequence-parallel --pad-to-multiple-of 4",
    }),
  Rule{
    .name = "posttraining-stage-unsupported",
    .moment = Moment::train,
    .when = "before the model is built",
    .why = "posttrain_gpt.py picks its trainer by the stage, and calls None if there is none. The ray stages "
           "belong to another script.",
    .upstream = k_launcher,
    .bad = "posttrain_gpt.py",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        if (!posttrains(c)) {
          return;
        }
        c.require_given(flag::stage);
        if (c.has(flag::stage) && c[flag::stage].starts_with("ray_")) {
          c.report(flag::stage, "posttrain_gpt.py cannot run {}", c.shown(flag::stage)).help("use sft or dpo");
        }
      },
  },
  Rule{
    .name = "posttraining-with-learned-positions",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "Unless samples are packed, the trainers give the model no position ids, and a learned embedding needs them.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/sft/sft_trainer.py:get_batch",
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check = check_positions,
  },
  Rule{
    .name = "stage-with-pretraining-entry",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "from the first step",
    .why = "Only posttrain_gpt.py picks a trainer by the stage. pretrain_gpt.py runs plain pretraining.",
    .upstream = k_launcher,
    .bad = "pretrain_gpt.py --stage sft",
    .good = "pretrain_gpt.py",
    .check =
      [](Context& c) {
        if (c.is_entry_given() && c.entry() == "pretrain_gpt.py" && c.has(flag::stage) &&
            !c.on(flag::is_instruction_dataset) && !c.on(flag::is_pairwise_dataset)) {
          c.report(flag::stage, "pretrain_gpt.py pretrains whatever the stage").help("launch posttrain_gpt.py");
        }
      },
  },
  Rule{
    .name = "finetuning-without-weights",
    .severity = Severity::warning,
    .moment = Moment::train,
    .when = "from the first step",
    .why = "With no checkpoint the model starts from random weights. LoRA then freezes them, and DPO takes them as "
           "its reference.",
    .upstream = "Megatron-LM:megatron/training/training.py:setup_model_and_optimizer",
    .bad = "--lora-target-modules linear_qkv",
    .good = "--lora-target-modules linear_qkv --load base",
    .check =
      [](Context& c) {
        const bool uses_lora = c.on(flag::lora_target_modules);
        // With --finetune, Megatron's own rule says the same.
        if ((uses_lora || (posttrains(c) && c.has(flag::stage))) && !c.resolution().job->is_partial &&
            !c.on(flag::finetune) && !c.has(flag::load) && !c.has(flag::pretrained_checkpoint)) {
          c.report(uses_lora ? Flag(flag::lora_target_modules) : Flag(flag::stage),
                   "without --load the job fine-tunes random weights")
            .missing(flag::load)
            .help("add --load with the base model's checkpoint");
        }
      },
  },
  Rule{
    .name = "finetuning-with-async-save",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::saving,
    .since = release::llm(26, 1),
    .when = "at the first checkpoint",
    .why = "The manual supports asynchronous checkpoints for pretraining only, and nothing checks it.",
    .upstream = "MindSpeed-LLM:docs/zh/pytorch/features/mcore/async_save_torch_dist.md",
    .bad = "--lora-target-modules linear_qkv --load base --save out --save-interval 50 --async-save",
    .good = "--lora-target-modules linear_qkv --load base --save out --save-interval 50",
    .check =
      [](Context& c) {
        if (c.on(flag::async_save) && c.is(flag::ckpt_format, "torch_dist") &&
            (c.on(flag::lora_target_modules) || posttrains(c))) {
          c.report(flag::async_save, "--async-save is not supported for fine-tuning").fix_by_removing(flag::async_save);
        }
      },
  },
};

const Registration k_registration({.id = feature::finetune, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::finetune
