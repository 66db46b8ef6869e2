#include "input/document/recognise.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/ascii.hpp"
#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/keys.hpp"
#include "input/document/job_settings.hpp"
#include "input/document/key_scan.hpp"

namespace trainplan::document {
namespace {

/// A kind of file that shares keys with training configs, known by some keys that it always has.
struct Foreign {
  std::array<std::string_view, 3> keys;
  std::string_view title;
};

constexpr Foreign k_foreign[] = {
  {{"starts_on_stock"}, "a trainplan plan"},
  {{"schema_version", "diagnostics"}, "a trainplan report"},
  {{"actor_rollout_ref"}, "a verl-style config, whose keys do not pass through Megatron's parser"},
  {{"megatron_training"}, "a MindSpeed-RL config, which is read by that trainer's own parser"},
  {{"defaults", "strategy"}, "a part of a verl-style config, whose keys do not pass through Megatron's parser"},
  {{"use_mbridge"}, "a part of a verl-style config, whose keys do not pass through Megatron's parser"},
  {{"param_offload", "grad_offload"},
   "a part of a verl-style config, whose keys do not pass through Megatron's parser"},
  {{"megatron_cfg"}, "a NeMo RL config"},
  {{"mcore_gpt"}, "a NeMo config"},
  {{"encoder_seq_length", "megatron_amp_O2"}, "a NeMo config"},
  {{"MM_TOOL_PATH"}, "a MindSpeed-MM config, which is read by that trainer's own parser"},
  {{"gpt_args", "model_id"}, "a MindSpeed-MM config, which is read by that trainer's own parser"},
  {{"device_map"}, "a config for loading a Hugging Face model"},
  {{"zero_optimization"}, "a DeepSpeed config"},
  {{"train_micro_batch_size_per_gpu"}, "a DeepSpeed config"},
  {{"train_batch_size", "steps_per_print"}, "a DeepSpeed config"},
  {{"model_name_or_path", "parallel", "training"}, "an FSDP2 recipe, which is for another trainer"},
  {{"fsdp_size"}, "an FSDP2 recipe, which is for another trainer"},
  {{"reshard_after_forward", "param_dtype"}, "an FSDP2 sharding config"},
  {{"exp_manager"}, "a NeMo config"},
  {{"trainer.num_nodes"}, "a NeMo config"},
  {{"trainer", "model", "num_nodes"}, "a NeMo config"},
  {{"language_model", "model_parallel", "activation_func"},
   "a file for Megatron's --yaml-cfg, whose keys are not flags"},
  {{"input", "output_prefix"}, "a config for data preprocessing"},
  {{"input", "output-prefix"}, "a config for data preprocessing"},
  {{"architectures"}, "a Hugging Face model config"},
  {{"transformers_version"}, "a Hugging Face model config"},
  {{"model_type", "num_hidden_layers"}, "a Hugging Face model config"},
  {{"spec", "products"}, "a test matrix"},
  {{"jobs", "runs-on"}, "a CI workflow"},
  {{"type", "properties"}, "a JSON Schema"},
  {{"_target_"}, "a Hydra config, whose keys go to the class that `_target_` names"},
};

/// Flags whose names any program might use.
constexpr std::string_view k_everyday_flags[] = {
  "--broadcast",    "--cache-dir",   "--data-path",   "--dataset-dir",   "--datasets",    "--finetune",  "--load",
  "--log-interval", "--lr",          "--nnodes",      "--normalization", "--num-workers", "--optimizer", "--pack",
  "--profile",      "--replication", "--save",        "--seed",          "--spec",        "--split",     "--stage",
  "--streaming",    "--task",        "--temperature", "--top-k",         "--top-p",       "--warmup",    "--workers"};

/// Flags whose names other trainers use.
constexpr std::string_view k_common_flags[] = {"--adam-beta1",
                                               "--adam-beta2",
                                               "--attention-dropout",
                                               "--bf16",
                                               "--clip-grad",
                                               "--eval-interval",
                                               "--eval-iters",
                                               "--fp16",
                                               "--hidden-dropout",
                                               "--hidden-size",
                                               "--lora-alpha",
                                               "--lora-r",
                                               "--lora-target-modules",
                                               "--max-new-tokens",
                                               "--max-position-embeddings",
                                               "--min-lr",
                                               "--num-attention-heads",
                                               "--num-experts",
                                               "--num-layers",
                                               "--save-interval",
                                               "--vocab-size",
                                               "--wandb-project",
                                               "--weight-decay"};

/// A whole launch has nearly all of these, and the part of another tool's config that sets up Megatron has few.
constexpr std::string_view k_essential_flags[] = {"--global-batch-size",   "--hidden-size", "--micro-batch-size",
                                                  "--num-attention-heads", "--num-layers",  "--seq-length",
                                                  "--tokenizer-type",      "--train-iters", "--train-samples"};

/// What a file's keys are, groups and environment variables apart.
struct KeyCounts {
  int flags = 0;
  int everyday_flags = 0;
  int common_flags = 0;
  int essential_flags = 0;
  bool has_batch_size = false;
  std::vector<std::string_view> unknown_keys;

  int telling_flags() const { return flags - everyday_flags - common_flags; }
};

/// The scan drops the `$` of `$schema`.
bool is_own_key(std::string_view key) {
  const auto is_meant = [&](std::string_view own) { return equals_ignoring_case(key, own); };
  return std::ranges::any_of(k_top_keys, is_meant) || std::ranges::any_of(k_cluster_keys, is_meant) || key == "schema";
}

bool starts_group(std::string_view rest) {
  return rest.empty() || contains("{&#*", rest.substr(0, 1));
}

KeyCounts count_keys(std::span<const ScannedKey> keys, std::span<const ExtraFlag> extra_flags) {
  KeyCounts counts;
  for (const ScannedKey& key : keys) {
    if (const auto flag = flag_for_key(key.name, extra_flags)) {
      ++counts.flags;
      counts.has_batch_size = counts.has_batch_size || flag->spelling.ends_with("-batch-size");
      counts.everyday_flags += static_cast<int>(std::ranges::count(k_everyday_flags, flag->spelling));
      counts.essential_flags += static_cast<int>(std::ranges::count(k_essential_flags, flag->spelling));
      counts.common_flags += static_cast<int>(std::ranges::count(k_common_flags, flag->spelling));
    } else if (!starts_group(key.rest) && !is_own_key(key.name)) {
      const bool is_variable = key.name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") ==
                                 std::string_view::npos &&
                               key.name.front() > '9';
      if (!is_variable) {
        counts.unknown_keys.push_back(key.name);
      }
    }
  }
  return counts;
}

/// In a short file, a few typing mistakes would otherwise outvote the flags.
bool are_misspelt_flags(std::span<const std::string_view> keys) {
  constexpr std::size_t k_most_mistakes = 3;
  if (keys.empty() || keys.size() > k_most_mistakes) {
    return keys.empty();
  }
  std::vector<std::string_view> spellings(all_flag_specs().size());
  std::ranges::transform(all_flag_specs(), spellings.begin(), &FlagSpec::spelling);
  return std::ranges::all_of(keys, [&](std::string_view key) {
    return key.find_first_of("_-") != std::string_view::npos && !nearest(spelling_for_key(key), spellings).empty();
  });
}

/// `has_own_keys` says that keys of trainplan's own stand around the flags.
bool is_training(const KeyCounts& counts, bool has_own_keys) {
  const auto unknown_keys = static_cast<int>(counts.unknown_keys.size());
  const bool is_fragment = !has_own_keys && unknown_keys > 1 && counts.essential_flags < 2;
  const bool is_mostly_flags = counts.flags >= unknown_keys && !is_fragment &&
                               (counts.telling_flags() > 0 || counts.common_flags > 2 * unknown_keys + 1);
  return is_mostly_flags || (unknown_keys == 0 && has_own_keys) ||
         (counts.flags > counts.everyday_flags && are_misspelt_flags(counts.unknown_keys));
}

std::string first_path_in(std::string_view value) {
  value.remove_prefix(std::min(value.find_first_not_of("[\"' "), value.size()));
  return std::string(value.substr(0, value.find_first_of("\"',] \t")));
}

Recognition declined_as(std::string_view title) {
  return {Dialect::none, fmt::format("it is {}", title)};
}

}  // namespace

Recognition recognise(std::string_view path, std::string_view text, std::span<const ExtraFlag> extra_flags) {
  std::vector<ScannedKey> keys = scan_keys(text.substr(0, limits::k_config_bytes));
  keys.resize(std::min(keys.size(), limits::k_config_keys));
  const auto has = [&](std::string_view name) {
    return name.empty() || std::ranges::find(keys, name, &ScannedKey::name) != keys.end();
  };
  if (file_name_of(path) == ".trainplan.yaml") {
    return declined_as("a trainplan project file");
  }
  if (std::ranges::count_if(split_words("apiVersion kind containers"), has) > 1) {
    return {Dialect::manifest};
  }
  const bool names_stack = std::ranges::any_of(keys, [](const ScannedKey& key) {
    const std::string start = equals_ignoring_case(key.name, "stack") ? to_lower(key.rest.substr(0, 12)) : "";
    return contains(start, "megatron") || contains(start, "mindspeed");
  });
  const bool is_signed = names_stack && !has("diagnostics") && !has("starts_on_stock");
  if (is_signed && (has("args") || has("extends"))) {
    return {Dialect::own};
  }
  if ((is_signed && (has("ignore") || has("with_features")) && !has("cluster") && count_keys(keys, {}).flags == 0) ||
      has("ignore_by_path") || has("extra_flags")) {
    return declined_as("a trainplan project file");
  }
  for (const Foreign& foreign : k_foreign) {
    if (std::ranges::all_of(foreign.keys, has)) {
      return declined_as(foreign.title);
    }
  }
  if (has("param") && keys.front().name.starts_with("test_")) {
    return declined_as("a list of MindSpeed-LLM's conversion, inference or evaluation tests");
  }
  if (has("MODEL_ARGS")) {
    return {Dialect::model_args};
  }
  if (has("experiment") && has("task") && has("entrypoint")) {
    return {Dialect::flagscale};
  }

  // Nobody pipes a file in by chance.
  const bool is_declared = is_signed || path == "-" || (has("args") && (has("extends") || has("devices_per_node")));
  const auto is_flag = [&](const ScannedKey& key) { return flag_for_key(key.name, extra_flags).has_value(); };
  if (is_declared && std::ranges::any_of(keys, is_flag)) {
    return {Dialect::own};
  }

  const KeyCounts counts = count_keys(keys, extra_flags);
  const std::string_view folder = path.substr(0, path.size() - file_name_of(path).size());
  if (folder.ends_with("conf/train/") && has("system") && has("model") && !is_signed && is_training(counts, false)) {
    return {Dialect::flagscale_task};
  }
  if (counts.flags > 0 && (folder == "model/" || folder.ends_with("/model/")) && !counts.has_batch_size &&
      !is_flag(keys.front()) && !is_own_key(keys.front().name)) {
    return declined_as("a model's part of a Hydra config");
  }
  // Linters and compilers have configs of nothing but `extends` and `env` too.
  const bool extends_job = has("extends") &&
                           (counts.flags > 0 || has("cluster") || contains(text, ".yaml") || contains(text, ".yml"));
  if (is_training(counts, has("args") || extends_job)) {
    return {Dialect::own};
  }
  const auto extends = std::ranges::find(keys, "extends", &ScannedKey::name);
  if (counts.flags == 0 && extends == keys.end()) {
    return {Dialect::none, "none of its keys is a training flag"};
  }
  return {Dialect::none, "too few of its keys are training flags; if it is a config, add `stack:` to it",
          extends == keys.end() ? "" : first_path_in(extends->rest)};
}

}  // namespace trainplan::document
