// Which dataset each of MindSpeed-LLM's entry scripts builds, and what that dataset needs.

#include "engine/context.hpp"
#include "engine/resolution.hpp"
#include "job/training_run.hpp"

namespace trainplan::features::dataset {
namespace {

constexpr std::string_view k_instruction_builder =
  "MindSpeed-LLM:mindspeed_llm/tasks/preprocess/decoder_packed_mtf_dataset.py:build_train_valid_test_datasets";

constexpr PatchRow k_patches[] = {
  {"megatron.core.datasets.gpt_dataset.GPTDataset._build_document_sample_shuffle_indices",
   "_build_document_sample_shuffle_indices"},
  {"megatron.core.datasets.blended_megatron_dataset_builder.BlendedMegatronDatasetBuilder.build_generic_dataset",
   "build_generic_dataset"},
};

/// The switch that asks for samples with labels of their own, rather than a stream of documents.
std::optional<Flag> sample_switch(Reader& c) {
  for (const Flag candidate : {flag::is_instruction_dataset, flag::is_pairwise_dataset}) {
    if (c.on(candidate)) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::optional<Flag> posttraining_sample_switch(Reader& c) {
  return training_run::posttrains(c) ? sample_switch(c) : std::nullopt;
}

void check_trains_on_mock_data(Context& c) {
  if (!training_run::pretrains_on_text(c) || c.on(flag::mock_data) || c.resolution().job->is_partial) {
    return;
  }
  for (const Flag path : {flag::data_path, flag::train_data_path, flag::valid_data_path, flag::test_data_path}) {
    if (c.is_set(path)) {
      return;
    }
  }
  for (const Flag file : {flag::data_args_path, flag::per_split_data_args_path}) {
    if (c.has(file)) {
      c.report(file, "{} is not read, so the job trains on made-up tokens", c.spelling(file))
        .missing(flag::data_path)
        .help("give the blend with --data-path");
      return;
    }
  }
  c.report(flag::data_path, "no data is named, so the job trains on made-up tokens")
    .missing(flag::data_path)
    .help("add --data-path, or --mock-data if that is meant");
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "training-on-mock-data",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::datasets,
    .when = "when the datasets are built",
    .why = "MindSpeed-LLM's entry scripts fall back on synthetic data when no path reaches them, as after an empty "
           "shell variable. They never look at Megatron's files of data arguments.",
    .upstream = "MindSpeed-LLM:pretrain_gpt.py:train_valid_test_datasets_provider",
    .bad = "without --mock-data",
    .good = "--data-path corpus --split 100,0,0 without --mock-data",
    .check = check_trains_on_mock_data,
  },
  Rule{
    .name = "samples-with-pretraining-entry",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The pretraining scripts always build a stream of documents, while the switch makes the loader pad it as if "
           "it held samples, by a field that documents lack.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/legacy/data/data_samplers.py:build_pretraining_data_loader",
    .bad = "pretrain_gpt.py --is-instruction-dataset",
    .good = "pretrain_gpt.py",
    .check =
      [](Context& c) {
        if (const auto asked = c.is_entry_given() && training_run::pretrains_on_text(c) ? sample_switch(c)
                                                                                        : std::nullopt) {
          c.report(*asked, "{} cannot be used with {}", c.spelling(*asked), c.entry())
            .help("fine-tune with posttrain_gpt.py and --stage sft or --stage dpo");
        }
      },
  },
  Rule{
    .name = "posttraining-without-samples",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Without one of the two switches the script builds the pretraining dataset, whose batches lack the fields "
           "that the trainers read.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/utils.py:train_valid_test_datasets_provider",
    .bad = "posttrain_gpt.py --stage sft --position-embedding-type rope",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        if (training_run::posttrains(c) && c.is_one_of(flag::stage, {"sft", "dpo"}) && !sample_switch(c)) {
          c.require_on(flag::stage,
                       c.is(flag::stage, "sft") ? flag::is_instruction_dataset : flag::is_pairwise_dataset);
        }
      },
  },
  Rule{
    .name = "dpo-without-pairs",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .when = "in the first step",
    .why =
      "DPO takes the first half of a microbatch as chosen answers and the second half as rejected ones. On "
      "instruction samples it stops at a wrong shape, or compares samples that have nothing to do with each other.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/posttrain/dpo/dpo_trainer.py:DPOTrainer._compute_log_probs",
    .bad = "posttrain_gpt.py --stage dpo --is-instruction-dataset --data-path pairs --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good = "posttrain_gpt.py --stage dpo --is-pairwise-dataset --data-path pairs --tokenizer-type PretrainedFromHF "
            "--tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        if (posttraining_sample_switch(c) && c.is(flag::stage, "dpo")) {
          c.require_on(flag::stage, flag::is_pairwise_dataset);
        }
      },
  },
  Rule{
    .name = "samples-without-data-path",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "Instruction and pairwise datasets are read from --data-path alone. They have no mock form and no path for "
           "each split.",
    .upstream = k_instruction_builder,
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --position-embedding-type rope",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        const auto asked = posttraining_sample_switch(c);
        const Job& job = *c.resolution().job;
        // In a split job only the edge, which holds the first stage, builds the datasets.
        const bool may_be_cloud = job.launch->cluster.nodes > 1 && job.launch->cluster.node_rank != 0;
        if (asked && !job.is_partial && !c.is_set(flag::data_path) &&
            !(may_be_cloud && c.on(flag::layerwise_disaggregated_training))) {
          c.report(*asked, "{} needs --data-path", c.spelling(*asked)).missing(flag::data_path);
        }
      },
  },
  Rule{
    .name = "samples-with-megatron-tokenizer",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "Samples are padded through Hugging Face's tokenizer interface, which Megatron's own tokenizers do not "
           "have.",
    .upstream = k_instruction_builder,
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --position-embedding-type rope "
           "without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        // With a prompt type the job has stopped at the same cause already.
        const auto asked = posttraining_sample_switch(c);
        if (!asked || !c.has(flag::tokenizer_type) || c.has(flag::prompt_type)) {
          return;
        }
        if (c.is_since(release::llm(2, 3))) {
          c.require_one_of(*asked, flag::tokenizer_type,
                           {"PretrainedFromHF", "MagistralTokenizer", "GPTSentencePieceTokenizer"});
        } else {
          c.require_one_of(*asked, flag::tokenizer_type, {"PretrainedFromHF", "GPTSentencePieceTokenizer"});
        }
      },
  },
  Rule{
    .name = "sample-datasets-not-blended",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::datasets,
    .when = "when the datasets are built",
    .why = "An instruction or pairwise dataset is built from the first word of --data-path, and the rest is dropped.",
    .upstream = k_instruction_builder,
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca dolly --tokenizer-type "
           "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path alpaca --tokenizer-type "
            "PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check =
      [](Context& c) {
        if (posttraining_sample_switch(c) && c.has(flag::data_path) && c[flag::data_path].size() > 1) {
          c.report(flag::data_path, "only the first of the {} words of --data-path is read", c[flag::data_path].size())
            .help("merge the datasets when you preprocess them");
        }
      },
  },
};

const Registration k_dataset({.id = feature::dataset, .is_installed = always, .steps = k_steps});
const Registration k_preprocess({.id = feature::dataset_preprocess, .is_installed = always});

}  // namespace
}  // namespace trainplan::features::dataset
