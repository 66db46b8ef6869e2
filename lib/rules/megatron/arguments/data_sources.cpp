// Which flags name the data, as validation sees them.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::data_sources {
namespace {

constexpr Flag k_split_paths[] = {flag::train_data_path, flag::valid_data_path, flag::test_data_path};

void check_single_source(Context& c) {
  std::vector<Flag> sources;
  if (c.on(flag::mock_data)) {
    sources.push_back(flag::mock_data);
  }
  if (c.is_set(flag::data_path)) {
    sources.push_back(flag::data_path);
  }
  for (const Flag path : k_split_paths) {
    if (c.is_set(path)) {
      sources.push_back(path);
      break;
    }
  }
  if (sources.size() > 1) {
    c.report(sources[0], "{} and {} both say where the data comes from", c.spelling(sources[0]), c.spelling(sources[1]))
      .fix_by_removing(sources[0])
      .fix_by_removing(sources[1]);
  }
}

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::split},
    .because = "that is the default for --data-path",
    .apply =
      [](Context& c) {
        if (!c.has(flag::split) && c.has(flag::data_path)) {
          c.set(flag::split, "969, 30, 1");
        }
      },
  },
  Rule{
    .name = "data-path-with-data-args-path",
    .moment = Moment::arguments,
    .why = "The file of --data-args-path holds what would follow --data-path, so only one of them can be the blend.",
    .upstream = k_validate_args,
    .upstream_names = "data_args_path",
    .bad = "--data-path a --data-args-path blend.txt --split 100,0,0 without --mock-data",
    .good = "--data-args-path blend.txt --split 100,0,0 without --mock-data",
    .check =
      [](Context& c) {
        if (c.has(flag::data_args_path) && c.has(flag::data_path)) {
          c.report(flag::data_path, "--data-path cannot be used with --data-args-path")
            .fix_by_removing(flag::data_path);
        }
      },
  },
  Rule{
    .name = "split-paths-with-per-split-file",
    .moment = Moment::arguments,
    .why = "The file of --per-split-data-args-path holds the blends of all three splits, and cannot be mixed with "
           "flags for them.",
    .upstream = k_validate_args,
    .upstream_names = "per_split_data_args_path",
    .bad = "--train-data-path a --per-split-data-args-path blends.json without --mock-data",
    .good = "--per-split-data-args-path blends.json without --mock-data",
    .check =
      [](Context& c) {
        if (!c.has(flag::per_split_data_args_path)) {
          return;
        }
        for (const Flag path : k_split_paths) {
          if (c.has(path)) {
            c.report(path, "{} cannot be used with --per-split-data-args-path", c.spelling(path))
              .fix_by_removing(flag::per_split_data_args_path);
            return;
          }
        }
      },
  },
  Rule{
    .name = "several-data-sources",
    .moment = Moment::arguments,
    .why = "Data comes from one place: mock samples, one blend that is cut into splits, or a blend for each split.",
    .upstream = k_validate_args,
    .upstream_names = "mock_data",
    .bad = "--mock-data --data-path corpus",
    .good = "--data-path corpus --split 100,0,0 without --mock-data",
    .check = check_single_source,
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::dataloader_type},
    .because = "that is the default",
    .apply =
      [](Context& c) {
        if (!c.has(flag::dataloader_type)) {
          c.set(flag::dataloader_type, "single");
        }
      },
  },
  Rule{
    .name = "no-dataset-builder-threads",
    .moment = Moment::arguments,
    .why = "The datasets are built by a pool of this many threads.",
    .upstream = k_validate_args,
    .upstream_names = "num_dataset_builder_threads",
    .bad = "--num-dataset-builder-threads 0",
    .good = "--num-dataset-builder-threads 1",
    .check =
      [](Context& c) {
        if (c[flag::num_dataset_builder_threads] < 1) {
          c.report(flag::num_dataset_builder_threads, "{} must be at least 1",
                   c.shown(flag::num_dataset_builder_threads))
            .fix(flag::num_dataset_builder_threads, 1);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .stacks = k_llm,
    .sets = {flag::variable_seq_lengths},
    .because = "Megatron's validation clears it, and only MindSpeed's own feature restores it",
    .apply =
      [](Context& c) {
        if (c.on(flag::variable_seq_lengths) && !c.has_feature(feature::variable_seq_lengths)) {
          c.set(flag::variable_seq_lengths, false);
        }
      },
  },
  Rule{
    .name = "fill-in-the-middle-options-invalid",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "Fill-in-the-middle rearranges real text with the tokenizers of Megatron Core, and Megatron takes a rate of "
           "0 for a missing one.",
    .upstream = k_validate_args,
    .upstream_names = "fim_data",
    .bad = "--fim-data",
    .good = "--fim-data --data-path corpus --split 100,0,0 --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf "
            "without --mock-data",
    .check =
      [](Context& c) {
        if (!c.on(flag::fim_data)) {
          return;
        }
        c.require_off(flag::fim_data, flag::mock_data);
        c.require_off(flag::fim_data, flag::legacy_tokenizer);
        for (const RealFlag rate : {flag::fim_rate, flag::fim_spm_rate}) {
          if (!c.on(rate)) {
            c.report(rate, "--fim-data cannot be used with {}", c.shown(rate)).fix_by_removing(rate);
          }
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 19),
    .sets = {flag::create_attention_mask_in_dataloader},
    .because = "the mask between documents is made from their lengths",
    .apply =
      [](Context& c) {
        if (c.on(flag::dataloader_inter_document_masking)) {
          c.set(flag::create_attention_mask_in_dataloader, false);
        }
      },
  },
  Rule{
    .name = "fill-in-the-middle-with-null-tokenizer",
    .moment = Moment::train,
    .during = During::datasets,
    .since = release::megatron(0, 16),
    .why = "Fill-in-the-middle turns samples back into text, cuts that and tokenizes it with its markers. "
           "NullTokenizer takes only numbers.",
    .upstream = "Megatron-LM:megatron/training/datasets/fim_dataset.py:GPTFIMDataset.__init__",
    .bad = "--fim-data --data-path corpus --split 100,0,0 without --mock-data",
    .good = "--fim-data --data-path corpus --split 100,0,0 --tokenizer-type HuggingFaceTokenizer --tokenizer-model hf "
            "without --mock-data",
    .check =
      [](Context& c) {
        if (c.on(flag::fim_data) && c.is(flag::tokenizer_type, "NullTokenizer")) {
          c.report(flag::fim_data, "--fim-data needs a tokenizer for text, and NullTokenizer is none")
            .fix_by_removing(flag::fim_data);
        }
      },
  },
};

const Registration k_registration({.id = feature::data_sources, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::data_sources
