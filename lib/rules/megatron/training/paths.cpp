// The user's files, which are looked at only with --check-paths.

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/training_run.hpp"
#include "rules/megatron/training/tokenizer.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::paths {
namespace {

constexpr std::string_view k_load = "Megatron-LM:megatron/training/checkpointing.py:load_checkpoint";

bool is_remote(std::string_view path) {
  return path.starts_with("s3://") || path.starts_with("msc://");
}

/// The path that a flag names, if it is to be checked.
std::optional<std::string> path_of(Reader& c, TextFlag flag) {
  return c.checks_paths() && c.has(flag) && !is_remote(c[flag]) ? std::optional(std::string(c[flag])) : std::nullopt;
}

std::string shown_path(std::string_view path) {
  constexpr std::size_t k_longest_path = 200;
  return fmt::format("'{}'", abridged(path, k_longest_path));
}

void require_file(Context& c, TextFlag flag) {
  if (const auto path = path_of(c, flag); path && !c.files().is_regular_file(*path)) {
    c.report(flag, "{} names {}, which is not a file", c.spelling(flag), shown_path(*path));
  }
}

bool holds_checkpoint(Reader& c, TextFlag flag) {
  const auto path = path_of(c, flag);
  return path && c.files().is_regular_file(*path + "/latest_checkpointed_iteration.txt");
}

void check_tokenizer_files(Context& c) {
  if (!c.checks_paths()) {
    return;
  }
  // Megatron Core leaves these files to Hugging Face's loader, which may do without them.
  const bool opens_vocabulary = !c.is_since(tokenizer::k_core_only);
  if (opens_vocabulary &&
      c.is_one_of(flag::tokenizer_type, {"BertWordPieceLowerCase", "BertWordPieceCase", "GPT2BPETokenizer"})) {
    require_file(c, flag::vocab_file);
  }
  if (opens_vocabulary && c.is(flag::tokenizer_type, "GPT2BPETokenizer")) {
    require_file(c, flag::merge_file);
  }
  // The Hugging Face types are left out, because they also take the name of a model on the hub.
  if (c.is_one_of(flag::tokenizer_type,
                  {"SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer", "TikTokenizer"})) {
    require_file(c, flag::tokenizer_model);
  }
}

void check_config_files(Context& c) {
  require_file(c, flag::nccl_communicator_config_path);
  if (!c.has(flag::heterogeneous_layers_config_encoded_json)) {
    require_file(c, flag::heterogeneous_layers_config_path);
  }
  if (const auto project = path_of(c, flag::retro_project_dir);
      project && !c.files().is_regular_file(*project + "/config.json")) {
    c.report(flag::retro_project_dir, "there is no config.json in {}", shown_path(*project));
  }
}

void check_prefix(Context& c, Flag flag, const std::string& prefix) {
  // MindSpeed-LLM converts raw data by itself, and Megatron can read from object stores.
  const bool is_raw = c.is_stack(k_llm) && (c.files().is_regular_file(prefix) || c.files().is_folder(prefix));
  if (is_raw || is_remote(prefix)) {
    return;
  }
  for (const char* suffix : {".idx", ".bin"}) {
    if (!c.files().is_regular_file(prefix + suffix)) {
      Finding& finding = c.report(flag, "there is no dataset file {}", shown_path(prefix + suffix));
      if (prefix.ends_with(".bin") || prefix.ends_with(".idx")) {
        finding.help("give the prefix without .bin or .idx");
      } else if (c.files().is_regular_file(prefix + "_text_document.idx")) {
        finding.help("add _text_document to the prefix");
      }
      return;
    }
  }
}

void check_data_files(Context& c) {
  // The data of --sft is JSON lines, and has no index.
  if (!c.checks_paths() || !training_run::builds_gpt_datasets(c) || c.on(flag::sft)) {
    return;
  }
  if (!c.is_stack(k_llm)) {
    require_file(c, flag::data_args_path);
    require_file(c, flag::per_split_data_args_path);
  }
  for (const TextsFlag flag : {flag::data_path, flag::train_data_path, flag::valid_data_path, flag::test_data_path}) {
    if (!c.has(flag)) {
      continue;
    }
    for (const std::string_view prefix : training_run::blend_from(c[flag]).prefixes) {
      check_prefix(c, flag, std::string(trim(prefix)));
    }
  }
}

/// Whether --load names a place with nothing to load. Non-persistent checkpoints and --ckpt-step need no tracker
/// file there, and MindSpeed-LLM may convert a Hugging Face model first.
bool loads_nothing(Reader& c) {
  return path_of(c, flag::load) && !holds_checkpoint(c, flag::load) && !c.has(flag::non_persistent_ckpt_type) &&
         !c.on(flag::ckpt_step) && !c.on(flag::enable_hf2mg_convert);
}

void check_required_checkpoint(Context& c) {
  if (!c.checks_paths() || c.on(flag::moe_use_upcycling) || holds_checkpoint(c, flag::load) ||
      (c.has(flag::load) && is_remote(c[flag::load]))) {
    return;
  }
  if (c.has(flag::pretrained_checkpoint)) {
    if (path_of(c, flag::pretrained_checkpoint) && !holds_checkpoint(c, flag::pretrained_checkpoint)) {
      c.report(flag::pretrained_checkpoint, "there is no checkpoint in {}", shown_path(c[flag::pretrained_checkpoint]));
    }
  } else if (c.on(flag::exit_on_missing_checkpoint) && loads_nothing(c)) {
    c.report(flag::load, "there is no checkpoint in {}, so the job exits", shown_path(c[flag::load]));
  }
}

void check_optional_checkpoint(Context& c) {
  // Loading from where it saves is how a job resumes, and there is nothing to load the first time.
  if (loads_nothing(c) && !c.on(flag::exit_on_missing_checkpoint) && !c.has(flag::pretrained_checkpoint) &&
      !c.is(flag::save, c[flag::load])) {
    c.report(flag::load, "there is no checkpoint in {}, so the job starts from random weights",
             shown_path(c[flag::load]))
      .help("name the directory that holds latest_checkpointed_iteration.txt");
  }
}

constexpr Rule k_tokenizer_file_not_found{
  .name = "tokenizer-file-not-found",
  .moment = Moment::tokenizer,
  .before = release::megatron(0, 17),
  .why = "Every rank builds the tokenizer from its files. This is checked only with --check-paths.",
  .upstream = tokenizer::k_build,
  .bad = "--tokenizer-type Llama2Tokenizer --tokenizer-model absent.model",
  .good = "--mock-data",
  .check = check_tokenizer_files,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "config-file-not-found",
    .moment = Moment::groups,
    .why = "The stack opens these files while it starts. This is checked only with --check-paths.",
    .upstream = "Megatron-LM:megatron/core/parallel_state.py:initialize_model_parallel",
    .bad = "--nccl-communicator-config-path absent.yaml",
    .good = "--mock-data",
    .check = check_config_files,
  },
  k_tokenizer_file_not_found,
  variant_of(k_tokenizer_file_not_found, {.since = release::megatron(0, 17), .upstream = tokenizer::k_core_build}),
  Rule{
    .name = "dataset-not-found",
    .moment = Moment::train,
    .during = During::datasets,
    .why =
      "A dataset is named by the common prefix of a .bin and an .idx file. This is checked only with --check-paths.",
    .upstream = "Megatron-LM:megatron/core/datasets/indexed_dataset.py:IndexedDataset.initialize",
    .bad = "--data-path absent --split 100,0,0 without --mock-data",
    .good = "--mock-data",
    .check = check_data_files,
  },
  Rule{
    .name = "checkpoint-not-found",
    .moment = Moment::tokenizer,
    .when = "when the checkpoint is loaded",
    .why = "The job has been told not to go on without a checkpoint, and finds one by its "
           "latest_checkpointed_iteration.txt. This is checked only with --check-paths.",
    .upstream = k_load,
    .bad = "--pretrained-checkpoint absent",
    .good = "--mock-data",
    .check = check_required_checkpoint,
  },
  Rule{
    .name = "load-finds-no-checkpoint",
    .severity = Severity::warning,
    .moment = Moment::tokenizer,
    .why = "Megatron prints a warning among its start-up messages and goes on with random weights. This is checked "
           "only with --check-paths.",
    .upstream = k_load,
    .bad = "--load absent",
    .good = "--load absent --save absent --save-interval 50",
    .check = check_optional_checkpoint,
  },
};

const Registration k_registration({.id = feature::paths, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::paths
