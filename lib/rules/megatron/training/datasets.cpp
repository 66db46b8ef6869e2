// How the data flags become training, validation and test datasets.

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/training_data.hpp"
#include "job/training_run.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::datasets {
namespace {

using training_data::shares_of;
using training_run::blend_from;
using training_run::builds_gpt_datasets;

constexpr std::string_view k_dataset_config =
  "Megatron-LM:megatron/core/datasets/blended_megatron_dataset_config.py:BlendedMegatronDatasetConfig.__post_init__";
constexpr std::string_view k_data_loader =
  "Megatron-LM:megatron/training/datasets/data_samplers.py:build_pretraining_data_loader";
constexpr TextsFlag k_blend_flags[] = {flag::data_path, flag::train_data_path, flag::valid_data_path,
                                       flag::test_data_path};
/// The mock documents count up from 1, and the longest has this many tokens.
constexpr Int k_mock_document_length = 4095;

bool has_split_paths(Reader& c) {
  return c.has(flag::train_data_path) || c.has(flag::valid_data_path) || c.has(flag::test_data_path);
}

/// MindSpeed-LLM's entry scripts read neither of the two files of blends.
bool has_blend(Reader& c) {
  return c.has(flag::data_path) || (!c.is_stack(k_llm) && c.has(flag::data_args_path));
}

bool has_blend_per_split(Reader& c) {
  return has_split_paths(c) || (!c.is_stack(k_llm) && c.has(flag::per_split_data_args_path));
}

void check_blend(Context& c, TextsFlag flag) {
  const std::vector<std::string_view> words = c[flag];
  const training_run::Blend blend = blend_from(words);
  if (words.empty()) {
    c.report(flag, "{} names no dataset", c.spelling(flag)).help("check that its variable is set").invalidates(flag);
  } else if (blend.weights.empty()) {
    const auto number = std::ranges::find_if(words, [](auto word) { return parse_python_float(word).has_value(); });
    if (words.size() > 1 && number != words.end()) {
      c.report(
         flag,
         "the weight {} would be opened as a dataset, because the words are not all pairs of a weight and a prefix",
         abridged(*number))
        .help("write a weight before every prefix, or before none")
        .invalidates(flag);
    }
  } else if (flag == flag::data_path || blend.weights.size() > 1) {
    if (!std::ranges::all_of(blend.weights, [](double weight) { return weight > 0; }) &&
        std::ranges::max(blend.weights) >= 0) {
      c.report(flag, "every weight in {} must be above 0", c.spelling(flag))
        .help("leave a dataset out instead of giving it no weight")
        .invalidates(flag);
    }
  }
}

void check_blends(Context& c) {
  for (const TextsFlag flag : k_blend_flags) {
    // Beside one blend, the paths of the splits are either refused by validation or never read.
    if (c.has(flag) && builds_gpt_datasets(c) && (flag == flag::data_path || !has_blend(c))) {
      check_blend(c, flag);
    }
  }
}

void check_split_presence(Context& c) {
  if (!builds_gpt_datasets(c) || c.on(flag::mock_data)) {
    return;
  }
  if (has_blend(c)) {
    if (!c.has(flag::split)) {
      training_run::expect_in_input(c, flag::split);
      c.report(flag::data_args_path, "--data-args-path needs --split")
        .missing(flag::split)
        .fix(flag::split, "969,30,1");
    }
  } else if (has_blend_per_split(c) && c.has(flag::split)) {
    c.report(flag::split, "--split cannot be used when each split has data of its own").fix_by_removing(flag::split);
  }
}

/// The flag that asks for a blended validation or test set, which is built with exactly as many samples as are needed.
std::optional<Flag> blended_evaluation_set(Reader& c) {
  if (c.on(flag::data_path)) {
    if (c[flag::data_path].size() < 2) {
      return std::nullopt;
    }
    const std::vector<double> shares = shares_of(c[flag::split]);
    return !shares.empty() && shares[1] + shares[2] > 0 ? std::optional<Flag>(flag::split) : std::nullopt;
  }
  for (const TextsFlag flag : {flag::valid_data_path, flag::test_data_path}) {
    if (c.has(flag) && blend_from(c[flag]).prefixes.size() > 1) {
      return flag;
    }
  }
  return std::nullopt;
}

void check_empty_evaluation_set(Context& c) {
  if (c[flag::eval_iters] != 0 || !builds_gpt_datasets(c) || c.is(flag::dataloader_type, "external") ||
      c.on(flag::full_validation) || c.on(flag::multiple_validation_sets)) {
    return;
  }
  if (const std::optional<Flag> cause = blended_evaluation_set(c)) {
    Finding& finding = c.report(
      flag::eval_iters, "with --eval-iters 0, {} asks for a blended evaluation set of no samples", c.spelling(*cause));
    if (*cause == flag::split) {
      finding.fix(flag::split, "100,0,0");
    }
    finding.fix(flag::eval_iters, 1);
  }
}

constexpr Rule k_empty_evaluation_set{
  .name = "empty-blended-evaluation-set",
  .moment = Moment::train,
  .during = During::datasets,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 16),
  .when = "when the data loaders are built",
  .why =
    "A blend holds exactly the samples that are asked of it, and the sampler refuses an empty dataset even if "
    "it will never be read.",
  .upstream = "Megatron-LM:megatron/legacy/data/data_samplers.py:MegatronPretrainingSampler.__init__",
  .bad = "--data-path 0.5 a 0.5 b --split 98,2,0 --eval-iters 0 without --mock-data",
  .good = "--data-path 0.5 a 0.5 b --split 100,0,0 --eval-iters 0 without --mock-data",
  .check = check_empty_evaluation_set,
};

constexpr Rule k_workers_negative{
  .name = "data-workers-negative",
  .moment = Moment::train,
  .during = During::datasets,
  .before = release::megatron(0, 16),
  .when = "when the data loaders are built",
  .why = "PyTorch's data loader takes a number of worker processes, and 0 to load in the main one.",
  .upstream = "Megatron-LM:megatron/legacy/data/data_samplers.py:build_pretraining_data_loader",
  .bad = "--num-workers -1",
  .good = "--num-workers 0",
  .check =
    [](Context& c) {
      if (c[flag::num_workers] < 0 && !c.on(flag::perform_rl_step) && !c.is(flag::dataloader_type, "external")) {
        c.report(flag::num_workers, "{} must be 0 or more", c.shown(flag::num_workers))
          .fix_by_removing(flag::num_workers);
      }
    },
};

constexpr Rule k_external_dataloader{
  .name = "external-dataloader-with-stock-entry",
  .moment = Moment::train,
  .during = During::datasets,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 16),
  .when = "when the data loaders are built",
  .why = "The type is for entry scripts that supply their own iterators, and the stock ones supply datasets.",
  .upstream = "Megatron-LM:megatron/legacy/data/data_samplers.py:build_pretraining_data_loader",
  .bad = "pretrain_gpt.py --dataloader-type external",
  .good = "pretrain_gpt.py --dataloader-type cyclic",
  .check =
    [](Context& c) {
      if (c.is(flag::dataloader_type, "external") && c.is_entry_given() && builds_gpt_datasets(c)) {
        c.report(flag::dataloader_type, "--dataloader-type external cannot be used with {}", c.entry())
          .fix_by_removing(flag::dataloader_type);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "data-source-missing",
    .moment = Moment::train,
    .during = During::datasets,
    .stacks = k_megatron | k_mindspeed,
    .why = "Without data the builder switches to mock mode, but the entry script still hands it the real dataset "
           "class, which has no file to open.",
    .upstream = "Megatron-LM:megatron/core/datasets/blended_megatron_dataset_builder.py:_build_blended_dataset_splits",
    .bad = "without --mock-data",
    .good = "--data-path corpus --split 100,0,0 without --mock-data",
    .check =
      [](Context& c) {
        if (!c.on(flag::mock_data) && builds_gpt_datasets(c) && !has_blend(c) && !has_blend_per_split(c)) {
          training_run::expect_in_input(c, flag::data_path);
          c.report(flag::data_path, "there is no data: give --data-path, a path for each split, or --mock-data")
            .missing(flag::data_path)
            .also(flag::mock_data);
        }
      },
  },
  Rule{
    .name = "mock-data-with-blend-file",
    .moment = Moment::train,
    .during = During::datasets,
    .stacks = k_megatron | k_mindspeed,
    .why = "Validation overlooks the two files when it counts data sources, and the mock dataset then refuses a config "
           "that names real data.",
    .upstream = "Megatron-LM:megatron/core/datasets/gpt_dataset.py:MockGPTDataset.__init__",
    .bad = "--mock-data --data-args-path blend.txt --split 100,0,0",
    .good = "--data-args-path blend.txt --split 100,0,0 without --mock-data",
    .check =
      [](Context& c) {
        for (const Flag file : {flag::data_args_path, flag::per_split_data_args_path}) {
          if (c.has(file) && builds_gpt_datasets(c) && !c.on(flag::sft)) {
            c.require_off(file, flag::mock_data);
          }
        }
      },
  },
  Rule{
    .name = "data-blend-malformed",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "A blend is a list of prefixes, or of pairs of a positive weight and a prefix. Any other list is taken for "
           "prefixes alone.",
    .upstream = "Megatron-LM:megatron/core/datasets/utils.py:get_blend_from_list",
    .bad = "--data-path 0.7 a b --split 100,0,0 without --mock-data",
    .good = "--data-path 0.7 a 0.3 b --split 100,0,0 without --mock-data",
    .check = check_blends,
  },
  Rule{
    .name = "split-does-not-fit-data",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "--split cuts one blend into three. It has a default only for --data-path, and must be absent when the "
           "splits have their own data.",
    .upstream = k_dataset_config,
    .bad = "--train-data-path a --split 100,0,0 without --mock-data",
    .good = "--train-data-path a without --mock-data",
    .check = check_split_presence,
  },
  Rule{
    .name = "split-malformed",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "The split is at most three shares, for training, validation and test, and each is divided by their sum.",
    .upstream = "Megatron-LM:megatron/core/datasets/blended_megatron_dataset_config.py:parse_and_normalize_split",
    .bad = "--data-path a --split 90,5,3,2 without --mock-data",
    .good = "--data-path a --split 90,5,5 without --mock-data",
    .check =
      [](Context& c) {
        if (c.has(flag::split) && has_blend(c) && builds_gpt_datasets(c) && shares_of(c[flag::split]).empty()) {
          c.report(flag::split, "{} is not one to three numbers with a sum above 0", c.shown(flag::split))
            .invalidates(flag::split);
        }
      },
  },
  Rule{
    .name = "no-training-data",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "Without a training set the stack skips training without a word, and goes on to evaluate.",
    .upstream = "Megatron-LM:megatron/training/training.py:build_train_valid_test_data_loaders",
    .bad = "--data-path a --split 0,100,0 without --mock-data",
    .good = "--data-path a --split 0,100,0 --skip-train without --mock-data",
    .check =
      [](Context& c) {
        if (!builds_gpt_datasets(c)) {
          return;
        }
        if (has_blend(c)) {
          if (c.has(flag::split) && !shares_of(c[flag::split]).empty() && shares_of(c[flag::split]).front() == 0) {
            c.report(flag::split, "{} gives no data to training, so no step is taken", c.shown(flag::split));
          }
        } else if (has_split_paths(c) && !c.has(flag::train_data_path) && !c.on(flag::mock_data)) {
          training_run::expect_in_input(c, flag::train_data_path);
          c.report(flag::train_data_path, "there is no --train-data-path, so no step is taken")
            .missing(flag::train_data_path);
        }
      },
  },
  k_empty_evaluation_set,
  variant_of(
    k_empty_evaluation_set,
    {.stacks = k_megatron | k_mindspeed,
     .since = release::megatron(0, 16),
     .upstream = "Megatron-LM:megatron/training/datasets/data_samplers.py:MegatronPretrainingSampler.__init__"}),
  Rule{
    .name = "mock-tokens-beyond-vocabulary",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .before = release::megatron(0, 16),
    .why = "Mock documents use token ids up to 4094 whatever the tokenizer. Without tensor parallelism, an id with no "
           "row in the embedding is an indexing fault on the device.",
    .upstream = "Megatron-LM:megatron/core/datasets/gpt_dataset.py:MockGPTLowLevelDataset",
    .bad = "--vocab-size 1000",
    .good = "--vocab-size 4096",
    .check =
      [](Context& c) {
        if (c.on(flag::mock_data) && c.has(flag::padded_vocabulary) &&
            c[flag::padded_vocabulary] < k_mock_document_length && c[flag::tensor_model_parallel_size] == 1 &&
            builds_gpt_datasets(c)) {
          c.report(flag::mock_data, "mock data needs a vocabulary of {}, but the embedding has {} rows",
                   k_mock_document_length, c[flag::padded_vocabulary])
            .fix(flag::vocab_size, 4096);
        }
      },
  },
  k_workers_negative,
  variant_of(k_workers_negative, {.since = release::megatron(0, 16), .upstream = k_data_loader}),
  k_external_dataloader,
  variant_of(k_external_dataloader,
             {.stacks = k_megatron | k_mindspeed, .since = release::megatron(0, 16), .upstream = k_data_loader}),
  Rule{
    .name = "index-cache-options-incomplete",
    .moment = Moment::train,
    .during = During::datasets,
    .since = release::megatron(0, 16),
    .why = "These flags trust index files that an earlier run left in the cache. Loading them unchecked also needs "
           "each split to have data of its own.",
    .upstream = k_dataset_config,
    .bad = "--dataloader-defer-npy-index-mmap",
    .good = "--dataloader-defer-npy-index-mmap --data-cache-path cache",
    .check =
      [](Context& c) {
        for (const Flag option : {flag::dataloader_fast_cache_load, flag::dataloader_defer_npy_index_mmap}) {
          if (c.on(option) && builds_gpt_datasets(c) && !c.has(flag::data_cache_path)) {
            c.require_on(option, flag::data_cache_path);
          }
        }
        if (c.on(flag::dataloader_fast_cache_load) && builds_gpt_datasets(c) && has_blend(c)) {
          c.require_off(flag::dataloader_fast_cache_load,
                        c.has(flag::data_path) ? Flag(flag::data_path) : Flag(flag::data_args_path));
        }
      },
  },
};

const Registration k_registration({.id = feature::datasets, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::datasets
