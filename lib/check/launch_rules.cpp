#include "check/launch_rules.hpp"

namespace trainplan::launch_rules {

constexpr RuleInfo k_flags_fit_no_stack{
  .name = "flags-fit-no-stack",
  .phase = Phase::parse,
  .why =
    "MindSpeed-LLM has its own list of features and leaves out some of MindSpeed's, so each flag can exist while "
    "no stack has them all. A fork that adds a feature is described with --with-feature.",
  .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/__init__.py:create_features_list",
  .bad = "--o2-optimizer --compress-optimizer",
  .good = "--o2-optimizer",
};

constexpr RuleInfo k_flag_unknown_to_stock{
  .name = "flag-unknown-to-stock",
  .severity = Severity::warning,
  .phase = Phase::parse,
  .why =
    "The stack has no such flag, but the entry script is not one of the stock ones and may add it. Name the "
    "code with --source to have its flags read. This is a note where that code works out the names of some flags.",
  .upstream = "Megatron-LM:megatron/training/arguments.py:parse_args",
  .bad = "pretrain_ours.py --our-seed 1",
  .good = "pretrain_ours.py --seed 1",
};

constexpr RuleInfo k_fails_on_other_releases{
  .name = "fails-on-other-releases",
  .severity = Severity::note,
  .phase = Phase::parse,
  .why =
    "Nothing says which release the job is for. It is planned for one that starts it, and would stop on others that "
    "take its flags. State the release, or the checkout, to be told only what holds there.",
  .upstream = "trainplan",
  .bad = "--eval-iters 10 without --eval-interval",
  .good = "--eval-iters 10",
};

constexpr RuleInfo k_unknown_suppression{
  .name = "unknown-suppression",
  .severity = Severity::warning,
  .phase = Phase::input,
  .why = "A suppression comment that names no rule or phase suppresses nothing.",
  .upstream = "trainplan",
  .bad = "--seed 1  # trainplan: ignore flag-repeat\n",
  .good = "--seed 1 --seed 2  # trainplan: ignore flag-repeated\n",
  .example_file = "train.flags",
};

constexpr RuleInfo k_unused_suppression{
  .name = "unused-suppression",
  .severity = Severity::warning,
  .phase = Phase::input,
  .why = "A suppression that has outlived its finding would hide the next one.",
  .upstream = "trainplan",
  .bad = "--seed 1  # trainplan: ignore flag-repeated\n",
  .good = "--seed 1 --seed 2  # trainplan: ignore flag-repeated\n",
  .example_file = "train.flags",
};

constexpr RuleInfo k_stage_may_not_fit{
  .name = "stage-may-not-fit",
  .severity = Severity::warning,
  .phase = Phase::train,
  .why =
    "With --device or --device-memory: a pipeline stage's estimated peak, with the communication buffers and the "
    "runtime's own memory, is above the device's memory or within the estimate's error of it.",
  .upstream = "trainplan's memory model",
  .bad = "--hidden-size 8192 --num-attention-heads 64 --num-layers 16 --use-flash-attn",
  .good =
    "--hidden-size 8192 --num-attention-heads 64 --num-layers 16 --use-flash-attn "
    "--tensor-model-parallel-size 8 --sequence-parallel",
};

constexpr RuleInfo k_memory_not_estimated{
  .name = "memory-not-estimated",
  .severity = Severity::warning,
  .phase = Phase::train,
  .why =
    "With --device or --device-memory: the model is not understood, or a size that the estimate needs is unknown, so "
    "silence would not mean that the job fits. It is a note where only some flags' effects are left out.",
  .upstream = "trainplan's memory model",
  .bad = "--tokenizer-type GPTSentencePieceTokenizer --tokenizer-model tokenizer.model",
  .good = "--tokenizer-type NullTokenizer",
};

}  // namespace trainplan::launch_rules
