// The files of instruction and pairwise datasets: one indexed dataset for each field of a sample.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "input/stored/damage.hpp"
#include "job/training_data.hpp"
#include "rules/megatron/training/dataset_files.hpp"

namespace trainplan::features::sample_files {
namespace {

using stored::shown_path;
using training_data::Dataset;
using training_data::Part;
using Datasets = std::shared_ptr<const std::vector<Dataset>>;

constexpr std::string_view k_search =
  "MindSpeed-LLM:mindspeed_llm/tasks/preprocess/mtf_dataset.py:get_packed_indexed_dataset";

/// Null unless the job reads samples, and their files were looked for.
Datasets fields_of(Reader& c) {
  if (!c.checks_paths() || !training_data::reads_samples(c)) {
    return nullptr;
  }
  const std::vector<training_data::Source> sources = training_data::sources_of(c);
  return sources.empty() ? nullptr : sources.front().datasets;
}

std::string_view without_field(std::string_view path) {
  path = dataset_files::without_file_ending(path);
  const std::size_t tail = path.rfind("_packed_");
  const bool has_tail = tail != std::string_view::npos && path.ends_with("_document") &&
                        !contains(path.substr(tail), "/");
  return has_tail ? path.substr(0, tail) : path;
}

void check_prefix(Context& c) {
  if (!c.is_known(flag::data_path) || !c.on(flag::data_path)) {
    return;
  }
  const std::vector<std::string_view> words = c[flag::data_path];
  if (without_field(words.front()) == words.front() || !training_data::reads_samples(c)) {
    return;
  }
  if (const Datasets fields = fields_of(c); fields && !fields->empty()) {
    return;
  }
  Value::List mended(words.begin(), words.end());
  mended.front() = without_field(words.front());
  c.report(flag::data_path, "--data-path takes a prefix, so the job would look for {}",
           shown_path(stored::packed_prefix(std::string(words.front()), "*")))
    .help("give what --output-prefix was when the data was preprocessed")
    .fix(flag::data_path, mended)
    .invalidates(flag::data_path);
}

/// The stack makes an attention mask of its own, unless documents are to be kept apart.
std::vector<std::string> fields_needed(Reader& c) {
  if (c.on(flag::is_pairwise_dataset)) {
    return {"chosen_input_ids", "chosen_labels", "rejected_input_ids"};
  }
  std::vector<std::string> fields{"input_ids"};
  if (c.is(flag::stage, "sft")) {
    fields.emplace_back("labels");
  }
  if (c.on(flag::cut_max_seqlen) ||
      c.on(c.is_since(release::llm(2, 3)) ? flag::reset_attention_mask : flag::reset_position_ids)) {
    fields.emplace_back("attention_mask");
  }
  return fields;
}

void check_fields(Context& c) {
  const Datasets fields = fields_of(c);
  if (!fields) {
    return;
  }
  const std::string prefix(c[flag::data_path].front());
  const auto has = [&](const std::string& field) {
    return std::ranges::count(*fields, stored::packed_prefix(prefix, field), &Dataset::prefix) > 0;
  };
  const std::vector<std::string> needed = fields_needed(c);
  const auto absent = std::ranges::find_if_not(needed, has);
  if (absent == needed.end()) {
    return;
  }
  const bool holds_text = c.files().is_regular_file(prefix + ".idx") ||
                          c.files().is_regular_file(prefix + "_text_document.idx");
  const bool holds_other_kind = has(c.on(flag::is_pairwise_dataset) ? "input_ids" : "chosen_input_ids");
  c.report(flag::data_path, "there is no dataset file {}", shown_path(stored::packed_prefix(prefix, *absent) + ".idx"))
    .help(holds_other_kind ? "instructions and pairs have different fields: preprocess the data with the other handler"
          : fields->empty() && holds_text
            ? "this prefix has text for pretraining: preprocess it with a handler for samples"
          : fields->empty() ? "give what --output-prefix was when the data was preprocessed"
                            : "preprocess the data again");
}

void check_counts(Context& c) {
  const Datasets fields = fields_of(c);
  if (!fields) {
    return;
  }
  const auto odd = std::ranges::adjacent_find(*fields, [](const Dataset& one, const Dataset& next) {
    return one.index.is_sound() && next.index.is_sound() && one.index.documents != next.index.documents;
  });
  if (odd != fields->end()) {
    c.report(flag::data_path, "{} has {}, but {} has {}", shown_path(odd->prefix),
             counted(odd->index.documents, "sample"), shown_path(file_name_of(odd[1].prefix)), odd[1].index.documents)
      .help("remove all files of this prefix, and preprocess the data again");
  }
}

void check_split(Context& c) {
  const Datasets fields = fields_of(c);
  if (!fields || fields->empty()) {
    return;
  }
  const Dataset& dataset = fields->front();
  for (const Part part : training_data::k_parts) {
    const bool trains = part == training_data::training;
    // The default split has a test set that nobody asked for.
    if (dataset.slices[part] && dataset.slices[part]->documents == 0 &&
        (part != training_data::test || c.is_given(flag::split)) &&
        (trains ? runs(c, During::training) : c[flag::eval_iters] > 0)) {
      c.report(c.is_given(flag::split) ? Flag(flag::split) : Flag(flag::data_path),
               "the {} set gets none of the {}, so {}", name_of(part), counted(dataset.index.documents, "sample"),
               trains ? "no step is taken" : "it is never evaluated")
        .also(flag::split)
        .help("give that set a larger share in --split");
      return;
    }
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "sample-path-with-file-ending",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "Instructions and pairs are found by adding _packed_*_document to --data-path. A path that has such an "
           "ending already matches nothing, and the job stops with a bare IndexError.",
    .upstream = k_search,
    .bad =
      "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path chat_packed_input_ids_document "
      "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path chat --tokenizer-type PretrainedFromHF "
            "--tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check = check_prefix,
  },
  Rule{
    .name = "sample-files-not-found",
    .moment = Moment::train,
    .during = During::datasets,
    .when = "when the datasets are built, or in the first step",
    .why = "Each field of a sample is a dataset PREFIX_packed_FIELD_document. Instructions need input_ids and labels, "
           "and pairs need the chosen and the rejected ids. This is checked only with --check-paths.",
    .upstream = k_search,
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path corpus --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path chat --tokenizer-type PretrainedFromHF "
            "--tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check = check_fields,
  },
  Rule{
    .name = "sample-fields-differ-in-length",
    .moment = Moment::train,
    .during = During::datasets,
    .why = "Every field that has the prefix is opened, also one that an earlier preprocessing left behind, and all "
           "must have the same number of samples. This is checked only with --check-paths.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/preprocess/mtf_dataset.py:MTFDataset.__init__",
    .bad = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path mixed --tokenizer-type PretrainedFromHF "
           "--tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good = "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path chat --tokenizer-type PretrainedFromHF "
            "--tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check = check_counts,
  },
  Rule{
    .name = "sample-set-skipped",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::datasets,
    .why = "A share that rounds to no sample builds no dataset, and the job skips that part without a word. This is "
           "checked only with --check-paths.",
    .upstream =
      "MindSpeed-LLM:mindspeed_llm/tasks/preprocess/decoder_packed_mtf_dataset.py:_build_train_valid_test_datasets",
    .bad =
      "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path chat --split 999,1,0 --eval-iters 1 "
      "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .good =
      "posttrain_gpt.py --stage sft --is-instruction-dataset --data-path chat --split 90,10,0 --eval-iters 1 "
      "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path . --position-embedding-type rope without --mock-data",
    .check = check_split,
  },
};

const Registration k_registration(part::sample_files, k_steps);

}  // namespace
}  // namespace trainplan::features::sample_files
