// With --check-paths: whether the files that flags name are there.

#include "engine/context.hpp"
#include "input/stored/damage.hpp"
#include "job/training_data.hpp"
#include "rules/megatron/training/loaded_checkpoint.hpp"
#include "rules/megatron/training/tokenizer.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::paths {
namespace {

using loaded_checkpoint::has_tracker;
using loaded_checkpoint::k_load;
using stored::shown_path;
using training_data::is_remote;

/// The path that a flag names, if it is to be checked.
std::optional<std::string> path_of(Reader& c, TextFlag flag) {
  return c.checks_paths() && c.has(flag) && !is_remote(c[flag]) ? std::optional(std::string(c[flag])) : std::nullopt;
}

void require_file(Context& c, TextFlag flag) {
  if (const auto path = path_of(c, flag); path && !c.files().is_regular_file(*path)) {
    c.report(flag, "{} names {}, which is not a file", c.spelling(flag), shown_path(*path));
  }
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

/// Whether --load names a place with nothing to load. Non-persistent checkpoints and --ckpt-step need no tracker
/// file there, and MindSpeed-LLM may convert a Hugging Face model first.
bool loads_nothing(Reader& c) {
  return path_of(c, flag::load) && !has_tracker(c, flag::load) && !c.has(flag::non_persistent_ckpt_type) &&
         !c.on(flag::ckpt_step) && !c.on(flag::enable_hf2mg_convert);
}

void check_required_checkpoint(Context& c) {
  if (!c.checks_paths() || c.on(flag::moe_use_upcycling) || has_tracker(c, flag::load) ||
      (c.has(flag::load) && is_remote(c[flag::load]))) {
    return;
  }
  if (c.has(flag::pretrained_checkpoint)) {
    if (path_of(c, flag::pretrained_checkpoint) && !has_tracker(c, flag::pretrained_checkpoint)) {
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
      .help(c.files().is_regular_file(fmt::format("{}/config.json", c[flag::load]))
              ? "this is a Hugging Face model, whose weights must be converted first"
              : "name the directory that holds latest_checkpointed_iteration.txt");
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
