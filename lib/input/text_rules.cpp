#include "input/text_rules.hpp"

namespace trainplan::text_rules {
namespace {

constexpr std::string_view k_example_config = "config.yaml";
constexpr std::string_view k_good_config = "micro_batch_size: 1\nglobal_batch_size: 8\n";

}  // namespace

constexpr RuleInfo k_config_syntax{
  .name = "config-syntax",
  .why = "The text is not well-formed YAML, JSON or shell words, so nothing in it can be checked.",
  .upstream = "YAML",
  .bad = "micro_batch_size: 1\nglobal_batch_size:8\n",
  .good = k_good_config,
  .example_file = k_example_config,
};

constexpr RuleInfo k_config_too_large{
  .name = "config-too-large",
  .why = "The config passes a limit on its size, its nesting or what its aliases expand to. Real ones stay far below.",
  .upstream = "trainplan",
  .bad = "micro_batch_size: 1\nmodel: &model\n  again: *model\n",
  .good = "micro_batch_size: &size 1\nglobal_batch_size: *size\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_several_documents{
  .name = "several-documents",
  .why =
    "A line of `---` starts a new YAML document. It is unclear whether that is another job or more of the same, "
    "and Python's YAML loader refuses it.",
  .upstream = "YAML",
  .bad = "micro_batch_size: 1\n---\nglobal_batch_size: 8\n",
  .good = "---\nmicro_batch_size: 1\nglobal_batch_size: 8\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_duplicate_key{
  .name = "duplicate-key",
  .severity = Severity::warning,
  .why =
    "When one file gives a key two values the last wins, so an edit to the first changes nothing. A repeated "
    "group replaces the earlier group whole.",
  .upstream = "YAML",
  .bad = "micro_batch_size: 1\nmicro_batch_size: 2\n",
  .good = k_good_config,
  .example_file = k_example_config,
};

constexpr RuleInfo k_empty_value{
  .name = "empty-value",
  .severity = Severity::warning,
  .why = "A key with nothing after it passes no flag. In particular, it does not turn a switch on.",
  .upstream = "YAML",
  .bad = "micro_batch_size: 1\nswiglu:\n",
  .good = "micro_batch_size: 1\nswiglu: true\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_wrong_value_shape{
  .name = "wrong-value-shape",
  .why = "The value cannot be written as the flag's words: a switch takes true or false, and most flags take no list.",
  .upstream = "trainplan",
  .bad = "micro_batch_size: [1, 2]\n",
  .good = k_good_config,
  .example_file = k_example_config,
};

constexpr RuleInfo k_manifest_value_unquoted{
  .name = "manifest-value-unquoted",
  .severity = Severity::warning,
  .why =
    "A container's arguments and variables must be text, so the cluster refuses a manifest from kubectl in which one "
    "is a bare number, `true` or `false`. Some other clients convert such values.",
  .upstream = "Kubernetes",
  .bad = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n    - command: [torchrun, pretrain_gpt.py, --seed, 1]\n",
  .good = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n    - command: [torchrun, pretrain_gpt.py, --seed, '1']\n",
  .example_file = "job.yaml",
};

constexpr RuleInfo k_too_few_replicas{
  .name = "too-few-replicas",
  .why =
    "Each pod of a PyTorchJob, an AscendJob or a Volcano job is one node, so a launcher that is told of more nodes "
    "waits until it times out. It is a warning where other nodes may join from outside the job.",
  .upstream = "Kubernetes",
  .bad =
    "apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nspec:\n  tasks:\n    - replicas: 1\n      template:\n"
    "        spec:\n          containers:\n            - command: [torchrun, --nnodes=2, pretrain_gpt.py]\n",
  .good =
    "apiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nspec:\n  tasks:\n    - replicas: 2\n      template:\n"
    "        spec:\n          containers:\n            - command: [torchrun, --nnodes=2, pretrain_gpt.py]\n",
  .example_file = "job.yaml",
};

constexpr RuleInfo k_command_in_value{
  .name = "command-in-value",
  .severity = Severity::warning,
  .why = "A config's values may name variables, but no shell reads them, so `$(command)` reaches the job as written.",
  .upstream = "trainplan",
  .bad = "micro_batch_size: 1\nsave: /ckpt/$(date +%F)\n",
  .good = "micro_batch_size: 1\nsave: /ckpt/${TODAY}\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_key_is_attribute{
  .name = "key-is-attribute",
  .why =
    "Keys are the names of flags. The stack prints some values under other names, and works others out itself; "
    "its parser takes neither kind.",
  .upstream = "Megatron-LM:megatron/training/arguments.py:parse_args",
  .bad = "micro_batch_size: 1\nadd_position_embedding: false\n",
  .good = "micro_batch_size: 1\nno_position_embedding: true\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_false_has_no_effect{
  .name = "false-has-no-effect",
  .severity = Severity::warning,
  .why = "`false` passes no flag, so an option that is on by default stays on.",
  .upstream = "Megatron-LM:megatron/training/arguments.py:parse_args",
  .bad = "micro_batch_size: 1\nkv_head_repeat_before_uly_alltoall: false\n",
  .good = "micro_batch_size: 1\nswiglu: false\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_invalid_setting{
  .name = "invalid-setting",
  .why = "A key that describes the job, such as `stack`, `cluster` or `env`, is misspelt or has an impossible value.",
  .upstream = "trainplan",
  .bad = "cluster: {nodes: 2, device_per_node: 8}\nargs:\n  micro_batch_size: 1\n",
  .good = "cluster: {nodes: 2, devices_per_node: 8}\nargs:\n  micro_batch_size: 1\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_base_unreadable{
  .name = "base-config-unreadable",
  .why =
    "A file that this config builds on is missing, is no config, or leads back to this one. Its path counts from "
    "the folder of the file that names it.",
  .upstream = "trainplan",
  .bad = "extends: no-such-model.yaml\nargs:\n  micro_batch_size: 1\n",
  .good = "args:\n  micro_batch_size: 1\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_value_not_utf8{
  .name = "value-not-utf8",
  .severity = Severity::warning,
  .why =
    "The file was saved in a code page such as GBK, or converted from one with losses. Comments do not matter, "
    "but a path spelled that way will not match its name on a UTF-8 system.",
  .upstream = "YAML",
  .bad = "micro_batch_size: 1\nsave: /data/\uFFFD\uFFFD\n",
  .good = "micro_batch_size: 1\nsave: /data/\u6A21\u578B\n",
  .example_file = k_example_config,
};

constexpr RuleInfo k_script_encoding{
  .name = "script-encoding",
  .why =
    "bash cannot run UTF-16, and takes a byte order mark for the start of a command's name, which loses the "
    "first line. Where that line is only a comment or `#!`, and sbatch is not used, this is a warning.",
  .upstream = "bash",
  .bad = "\uFEFFtorchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 1\n",
  .good = "torchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 1\n",
  .example_file = "pretrain.sh",
};

std::span<const RuleInfo* const> all() {
  static constexpr const RuleInfo* k_rules[] = {
    &k_config_syntax,   &k_config_too_large,  &k_several_documents,       &k_duplicate_key,
    &k_empty_value,     &k_wrong_value_shape, &k_key_is_attribute,        &k_false_has_no_effect,
    &k_invalid_setting, &k_base_unreadable,   &k_pasted_character,        &k_value_not_utf8,
    &k_script_encoding, &k_command_in_value,  &k_manifest_value_unquoted, &k_too_few_replicas};
  return k_rules;
}

}  // namespace trainplan::text_rules
