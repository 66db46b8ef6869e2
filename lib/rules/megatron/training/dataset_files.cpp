// The files of indexed datasets: their names, their integrity, and their token ids.

#include "rules/megatron/training/dataset_files.hpp"

#include <algorithm>

#include "base/number.hpp"
#include "engine/context.hpp"
#include "input/stored/damage.hpp"
#include "job/training_data.hpp"
#include "rules/megatron/training/vocabulary.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::dataset_files {
namespace {

using stored::shown_path;
using training_data::Dataset;
using training_data::Slice;
using training_data::Source;
using State = stored::DatasetIndex::State;

constexpr std::string_view k_open = "Megatron-LM:megatron/core/datasets/indexed_dataset.py:IndexedDataset.initialize";
constexpr std::string_view k_read = "Megatron-LM:megatron/core/datasets/indexed_dataset.py:_IndexReader.__init__";

/// Reports the first dataset of each source that `matches`, since a blend may have thousands.
void for_first(Context& c, const auto& matches, const auto& report) {
  for (const Source& source : training_data::sources_of(c)) {
    const auto is_found = [&](const Dataset& dataset) { return matches(source, dataset); };
    if (const auto first = std::ranges::find_if(*source.datasets, is_found); first != source.datasets->end()) {
      Finding& finding = report(source, *first);
      if (const auto count = std::ranges::count_if(*source.datasets, is_found); count > 1) {
        finding.note(fmt::format("{} of the {} datasets have such a fault", count, source.datasets->size()));
      }
    }
  }
}

void check_endings(Context& c) {
  for (const TextsFlag flag : {flag::data_path, flag::train_data_path, flag::valid_data_path, flag::test_data_path}) {
    if (!c.is_known(flag) || !c.has(flag)) {
      continue;
    }
    const auto names_file = [&](std::string_view word) {
      return without_file_ending(word) != word &&
             !(c.checks_paths() && c.files().is_regular_file(std::string(word) + ".idx"));
    };
    const std::vector<std::string_view> words = c[flag];
    const auto first = std::ranges::find_if(words, names_file);
    if (first == words.end() || !training_data::reads_texts(c)) {
      continue;
    }
    Value::List mended;
    for (const std::string_view word : words) {
      // A pattern such as data/* gives both files of each dataset.
      const std::string_view prefix = names_file(word) ? without_file_ending(word) : word;
      if (mended.empty() || mended.back().text() != prefix || parse_python_float(prefix)) {
        mended.emplace_back(prefix);
      }
    }
    c.report(flag, "{} takes a prefix, so the job would look for {}", c.spelling(flag),
             shown_path(fmt::format("{}.idx", *first)))
      .help("give the prefix without .bin or .idx")
      .fix(flag, mended)
      .invalidates(flag);
  }
}

void check_blend_files(Context& c) {
  if (!c.checks_paths() || !training_data::reads_texts(c)) {
    return;
  }
  for (const TextFlag flag : {flag::data_args_path, flag::per_split_data_args_path}) {
    if (const auto file = training_data::blend_file_of(c, flag); file && !file->fault.empty()) {
      c.report(flag, "{} cannot be used: {}", shown_path(c[flag]), file->fault);
    }
  }
}

void check_presence(Context& c) {
  if (!c.checks_paths()) {
    return;
  }
  for (const TextFlag flag : {flag::data_args_path, flag::per_split_data_args_path}) {
    if (!c.is_stack(k_llm) && c.has(flag) && training_data::reads_texts(c) && !training_data::is_remote(c[flag]) &&
        !training_data::blend_file_of(c, flag)) {
      c.report(flag, "{} names {}, which is not a file", c.spelling(flag), shown_path(c[flag]));
    }
  }
  for_first(
    c, [](const Source&, const Dataset& dataset) { return dataset.index.state == State::missing; },
    [&](const Source& source, const Dataset& dataset) -> Finding& {
      Finding& finding = c.report(source.flag, "there is no dataset file {}", shown_path(dataset.index.file));
      if (c.files().is_regular_file(dataset.prefix + ".bin")) {
        finding.help("preprocess the data again: the index is written last, so that run did not finish");
      } else if (c.files().is_regular_file(dataset.prefix + "_text_document.idx")) {
        finding.help("add _text_document to the prefix");
      } else if (c.files().is_regular_file(stored::packed_prefix(dataset.prefix, "input_ids") + ".idx")) {
        finding.help(
          "this prefix has samples for fine-tuning, which need posttrain_gpt.py and --is-instruction-dataset");
      }
      return finding;
    });
}

void check_integrity(Context& c) {
  std::string unseen;
  for_first(
    c,
    [&](const Source&, const Dataset& dataset) {
      if (dataset.index.state == State::unseen && unseen.empty()) {
        unseen = dataset.index.file;
      }
      return dataset.index.state == State::damaged;
    },
    [&](const Source& source, const Dataset& dataset) -> Finding& {
      return c.report(source.flag, "{} cannot be used: {}", shown_path(dataset.index.file), dataset.index.fault)
        .help("copy both files of the dataset again, or preprocess it again");
    });
  if (!unseen.empty()) {
    throw Undecided{fmt::format("the content of {}, which is empty or cannot be read here", shown_path(unseen))};
  }
}

void check_spare_tokens(Context& c) {
  for_first(
    c, [](const Source&, const Dataset& dataset) { return dataset.index.bin_bytes > dataset.index.described_bytes; },
    [&](const Source& source, const Dataset& dataset) -> Finding& {
      return c
        .report(source.flag, "{} has {} bytes, but its index ends at byte {}", shown_path(dataset.prefix + ".bin"),
                dataset.index.bin_bytes, dataset.index.described_bytes)
        .help("take both files from the same run of the preprocessing");
    });
}

/// The other fields of a sample hold masks and the like.
bool holds_token_ids(const Source& source, const Dataset& dataset) {
  return dataset.index.is_sound() && (!source.holds_samples || dataset.prefix.ends_with("input_ids_document"));
}

/// The rows of the embedding. Empty where only the job's tokenizer knows them.
std::optional<Int> embedding_rows(Reader& c) {
  return c.has(flag::padded_vocabulary) ? std::optional(c[flag::padded_vocabulary]) : std::nullopt;
}

/// Whether ids without a row are so common that a step is sure to meet one, and nothing masks them.
bool overruns_embedding(Reader& c, const Source& source, const Dataset& dataset) {
  const std::optional<Slice>& trained = dataset.slices[training_data::training];
  const std::optional<Int> rows = embedding_rows(c);
  if (!rows || !trained || !holds_token_ids(source, dataset) || dataset.index.common_large_id < *rows) {
    return false;
  }
  // A tokenizer's own Python may add a few tokens that its files do not show.
  const Int doubt = c.has(flag::tokenizer_size) && !c.has(flag::padded_vocab_size) ? 1024 : 0;
  return dataset.index.common_large_id >= *rows + doubt && c[flag::tensor_model_parallel_size] == 1 &&
         runs(c, During::training);
}

Finding& report_large_id(Context& c, const Source& source, const Dataset& dataset) {
  return c
    .report(source.flag, "{} holds the token id {}, but the embedding has {} rows", shown_path(dataset.prefix + ".bin"),
            dataset.index.largest_id, c[flag::padded_vocabulary])
    .also(flag::tokenizer_type)
    .help("train with the tokenizer that preprocessed the data");
}

void check_large_ids(Context& c) {
  for_first(
    c, [&](const Source& source, const Dataset& dataset) { return overruns_embedding(c, source, dataset); },
    [&](const Source& source, const Dataset& dataset) -> Finding& { return report_large_id(c, source, dataset); });
}

void check_tokenizer_of_data(Context& c) {
  constexpr Int k_short_ids = 65'536;
  const auto has_large_id = [&](const Dataset& dataset) {
    return embedding_rows(c) && dataset.index.largest_id >= *embedding_rows(c);
  };
  for_first(
    c,
    [&](const Source& source, const Dataset& dataset) {
      return holds_token_ids(source, dataset) && !overruns_embedding(c, source, dataset) &&
             (has_large_id(dataset) ||
              (dataset.index.token_bytes <= 2 && vocabulary::token_count(c).value_or(0) > k_short_ids));
    },
    [&](const Source& source, const Dataset& dataset) -> Finding& {
      if (has_large_id(dataset)) {
        return report_large_id(c, source, dataset);
      }
      return c
        .report(source.flag, "{} stores ids in {} bits, which cannot hold the tokenizer's {} tokens",
                shown_path(dataset.prefix + ".bin"), 8 * dataset.index.token_bytes, *vocabulary::token_count(c))
        .also(flag::tokenizer_type)
        .help("preprocess the data again with this tokenizer");
    });
}

constexpr Rule k_blend_file_malformed{
  .name = "blend-file-malformed",
  .moment = Moment::train,
  .during = During::datasets,
  .stacks = k_megatron | k_mindspeed,
  .before = release::megatron(0, 18),
  .why =
    "The file of --data-args-path holds the words of --data-path. That of --per-split-data-args-path is a JSON "
    "object with the keys train, valid and test. This is checked only with --check-paths.",
  .upstream = "Megatron-LM:megatron/training/utils.py:get_blend_and_blend_per_split",
  .bad = "--per-split-data-args-path train-only.json without --mock-data",
  .good = "--per-split-data-args-path splits.json without --mock-data",
  .check = check_blend_files,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "data-path-with-file-ending",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "A dataset is named by the common prefix of its two files, to which the stack adds .idx and .bin.",
    .upstream = k_open,
    .bad = "--data-path corpus.bin --split 100,0,0 without --mock-data",
    .good = "--data-path corpus --split 100,0,0 without --mock-data",
    .check = check_endings,
  },
  k_blend_file_malformed,
  variant_of(k_blend_file_malformed,
             {.stacks = k_megatron | k_mindspeed,
              .since = release::megatron(0, 18),
              .upstream = "Megatron-LM:megatron/training/utils/common_utils.py:get_blend_and_blend_per_split"}),
  Rule{
    .name = "dataset-not-found",
    .moment = Moment::train,
    .during = During::datasets,
    .why =
      "A dataset is named by the common prefix of a .bin and an .idx file. This is checked only with --check-paths.",
    .upstream = k_open,
    .bad = "--data-path absent --split 100,0,0 without --mock-data",
    .good = "--mock-data",
    .check = check_presence,
  },
  Rule{
    .name = "dataset-damaged",
    .moment = Moment::train,
    .during = During::datasets,
    .when = "when the datasets are built, or when it reaches a lost token",
    .why = "The header of an .idx file gives its size, and its last entry gives that of the .bin file. A copy that was "
           "interrupted has less. This is checked only with --check-paths.",
    .upstream = k_read,
    .bad = "--data-path half-copied --split 100,0,0 without --mock-data",
    .good = "--data-path corpus --split 100,0,0 without --mock-data",
    .check = check_integrity,
  },
  Rule{
    .name = "dataset-longer-than-index",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::datasets,
    .why = "Preprocessing writes an index that ends where its .bin file does. An index from another run cuts the "
           "tokens at the wrong places, and leaves the rest unread. This is checked only with --check-paths.",
    .upstream = k_read,
    .bad = "--data-path old-index --split 100,0,0 without --mock-data",
    .good = "--data-path corpus --split 100,0,0 without --mock-data",
    .check = check_spare_tokens,
  },
  Rule{
    .name = "dataset-tokens-beyond-embedding",
    .moment = Moment::train,
    .during = During::training,
    .why = "Without tensor parallelism, an id that has no row in the embedding is an indexing fault on the device. The "
           "first 4 KiB of each .bin file are looked at, and only with --check-paths.",
    .upstream = "Megatron-LM:megatron/core/tensor_parallel/layers.py:VocabParallelEmbedding.forward",
    .bad = "--data-path large-ids --split 100,0,0 without --mock-data",
    .good = "--data-path large-ids --split 100,0,0 --vocab-size 152000 without --mock-data",
    .check = check_large_ids,
  },
  Rule{
    .name = "dataset-from-other-tokenizer",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::datasets,
    .why = "Preprocessing stores ids in 16 bits only for a small vocabulary, and writes no id beyond the vocabulary. "
           "With tensor parallelism, such an id silently gets an embedding of zeros. This is checked only with "
           "--check-paths.",
    .upstream = "Megatron-LM:megatron/core/datasets/indexed_dataset.py:DType.optimal_dtype",
    .bad = "--data-path corpus --split 100,0,0 --vocab-size 152000 without --mock-data",
    .good = "--data-path corpus --split 100,0,0 without --mock-data",
    .check = check_tokenizer_of_data,
  },
};

const Registration k_registration(part::dataset_files, k_steps);

}  // namespace
}  // namespace trainplan::features::dataset_files
