// Where the checks of Megatron-LM's start-up begin, end and change between its releases.

#include <doctest/doctest.h>

#include <string_view>

#include "engine/context.hpp"
#include "flags/programs.hpp"
#include "support/example.hpp"

namespace trainplan::startup_test {
namespace {

TEST_CASE("the length of a run and its evaluation") {
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.15.3", "without --eval-interval", "eval-interval-missing", false},
    {"megatron@0.16.1", "without --eval-interval", "eval-interval-missing", true},
    {"megatron@0.16.1", "--skip-train without --eval-interval", "eval-interval-missing", false},
    {"megatron@0.19.0", "--full-validation without --eval-interval", "eval-interval-missing", false},
    {"megatron@0.15.3", "--skip-train --eval-interval 0", "eval-interval-zero", true},
    {"megatron@0.16.1", "--skip-train --eval-interval 0", "eval-interval-zero", false},
    {"megatron@0.16.1", "--skip-train --train-samples 3200", "train-iters-with-train-samples", true},
    {"megatron@0.17.1", "--skip-train --train-samples 3200", "train-iters-with-train-samples", false},
    {"megatron@0.17.1", "--global-batch-size 12 --decrease-batch-size-if-needed", "evaluation-batch-not-divisible",
     false},
    {"megatron@0.18.2", "--global-batch-size 12 --decrease-batch-size-if-needed", "evaluation-batch-not-divisible",
     true},
    {"megatron@0.18.2", "--global-batch-size 12 --decrease-batch-size-if-needed --eval-global-batch-size 8",
     "evaluation-batch-not-divisible", false},
    {"megatron@0.18.2", "--global-batch-size 12", "evaluation-batch-not-divisible", false},
    {"megatron@0.19.0", "--eval-micro-batch-size 0", "evaluation-batch-not-divisible", true},
    {"megatron@0.19.0",
     "--step-batch-size-schedule 0:16 --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 "
     "--eval-iters 1 without --global-batch-size",
     "evaluation-batch-does-not-fill-pipeline", true},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("checkpoints") {
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.15.3", "--use-checkpoint-args --pretrained-checkpoint ckpt", "checkpoint-args-without-load", true},
    {"megatron@0.16.1", "--use-checkpoint-args --pretrained-checkpoint ckpt", "checkpoint-args-without-load", false},
    {"megatron@0.13.1", "--save out --save-interval 0", "save-interval-zero", true},
    {"megatron@0.14.0", "--save out --save-interval 0", "save-interval-zero", false},
    {"megatron@0.14.0", "--save-retain-interval 0", "save-interval-not-positive", false},
    {"megatron@0.19.0", "--skip-train --load-main-params-from-ckpt", "main-params-loaded-with-optimizer", true},
    {"megatron@0.16.1", "--save out --save-interval 50 --async-save --ckpt-format torch", "async-save-without-worker",
     false},
    {"megatron@0.19.0", "--logits-save-dir out --logits-save-top-k 8 --async-save", "logit-saving-incomplete", true},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("tokenizers") {
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.16.1", "--tokenizer-type GPT2BPETokenizer", "tokenizer-input-missing", true},
    {"megatron@0.17.1", "--tokenizer-type GPT2BPETokenizer", "tokenizer-input-missing", false},
    {"megatron@0.16.1", "--tokenizer-type TikTokenizer --tokenizer-model v.json", "tokenizer-input-missing", true},
    {"megatron@0.17.1", "--tokenizer-type TikTokenizer --tokenizer-model v.json", "tokenizer-input-missing", false},
    {"megatron@0.14.0",
     "--tokenizer-type TikTokenizer --tokenizer-model v.json --tiktoken-pattern v2 --tiktoken-special-tokens <unk> <s> "
     "</s>",
     "tiktoken-options-invalid", false},
    {"megatron@0.15.3",
     "--tokenizer-type TikTokenizer --tokenizer-model v.json --tiktoken-pattern v2 --tiktoken-special-tokens <unk> <s> "
     "</s>",
     "tiktoken-options-invalid", true},
    {"megatron@0.15.3",
     "--tokenizer-type TikTokenizer --tokenizer-model v.json --tiktoken-pattern v2 --tiktoken-special-tokens <unk> <s> "
     "</s> --legacy-tokenizer",
     "tiktoken-options-invalid", false},
    {"megatron@0.16.1", "--vocab-size 0", "vocabulary-size-invalid", false},
    {"megatron@0.17.1", "--vocab-size 0", "vocabulary-size-invalid", true},
    {"megatron@0.18.2", "--no-pad-vocab-size --skip-train", "vocabulary-size-unset", true},
    {"megatron@0.19.0", "--no-pad-vocab-size --skip-train", "vocabulary-size-unset", false},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("determinism and reinforcement learning") {
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.18.2", "--deterministic-mode --use-flash-attn", "deterministic-mode-with-fused-kernel", true},
    {"megatron@0.19.0", "--deterministic-mode --use-flash-attn", "deterministic-mode-with-fused-kernel", false},
    {"megatron@0.18.2", "NCCL_ALGO=Tree --deterministic-mode", "deterministic-mode-with-free-nccl-algorithm", false},
    {"megatron@0.19.0", "NCCL_ALGO=Tree --deterministic-mode", "deterministic-mode-with-free-nccl-algorithm", true},
    {"megatron@0.18.2", "NCCL_ALGO=Ring,^NVLS --deterministic-mode", "deterministic-mode-with-free-nccl-algorithm",
     true},
    {"megatron@0.19.0", "NCCL_ALGO=Ring,^NVLS --deterministic-mode", "deterministic-mode-with-free-nccl-algorithm",
     false},
    {"megatron@0.16.1", "--perform-rl-step without --global-batch-size", "rl-round-not-divisible", true},
    {"megatron@0.17.1", "--perform-rl-step without --global-batch-size", "rl-round-not-divisible", false},
    {"megatron@0.19.0",
     "--perform-rl-step --cuda-graph-impl local --rl-persist-cuda-graphs "
     "--rl-kv-cache-management-mode recompute",
     "rl-needs-memory-saver", true},
    {"megatron@0.19.0",
     "--perform-rl-step --cuda-graph-impl local --rl-persist-cuda-graphs "
     "--rl-kv-cache-management-mode recompute --inference-dynamic-batching-unified-memory-level 1",
     "rl-needs-memory-saver", false},
    {"megatron@0.17.1", "--perform-rl-step --exit-interval 6", "rl-round-not-divisible", true},
    {"megatron@0.17.1", "--perform-rl-step --exit-interval 8", "rl-round-not-divisible", false},
    {"megatron@0.19.0", "--perform-rl-step --rl-consumption-granularity G", "rl-generation-options-conflict", true},
    {"megatron@0.19.0", "--perform-rl-step --rl-consumption-granularity G --rl-submission-granularity G",
     "rl-generation-options-conflict", false},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("NullTokenizer has a token beyond --vocab-size until 0.18") {
  const auto rows = [](std::string_view stack, std::string_view flags) {
    const testing::Example example = testing::check_example(stack, flags);
    return Reader(example.checked.resolution)[flag::padded_vocabulary].value();
  };
  CHECK(rows("megatron@0.17.1", "") == 32128);
  CHECK(rows("megatron@0.18.2", "") == 32000);
  CHECK(rows("megatron@0.18.2", "--tokenizer-type NullMultimodalTokenizer") == 32128);
  CHECK(rows("megatron@0.14.0", "--padded-vocab-size 32004") == 32004);
}

TEST_CASE("an entry script that a release lacks is the user's own there") {
  const auto ships = [](std::string_view stack, std::string_view name) {
    return program_named(name, stack_named(stack).bit).is_known();
  };
  CHECK(ships("megatron@0.15.3", "pretrain_retro.py"));
  CHECK_FALSE(ships("megatron@0.16.1", "pretrain_retro.py"));
  CHECK_FALSE(ships("megatron@0.17.1", "pretrain_hybrid.py"));
  CHECK(ships("megatron@0.18.2", "pretrain_hybrid.py"));
  CHECK(ships("mindspeed@26.1.0", "pretrain_ict.py"));
}

}  // namespace
}  // namespace trainplan::startup_test
