// Boundaries of the checks on tokenizers, schedules, data, checkpoints and the user's files.

#include <doctest/doctest.h>
#include <string>

#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("Megatron's training checks have exact boundaries") {
  static constexpr RuleCase k_cases[] = {
    {"megatron", "--lr-warmup-iters 100 --lr-decay-iters 101", "warmup-not-shorter-than-decay", false},
    {"megatron", "--lr-warmup-iters 50 --lr-decay-iters 50", "warmup-not-shorter-than-decay", true},
    {"megatron", "--lr-warmup-fraction 1", "warmup-not-shorter-than-decay", true},
    {"megatron", "--lr-warmup-samples 3200 --train-samples 3200 without --train-iters", "warmup-not-shorter-than-decay",
     true},
    {"megatron", "--lr-decay-style WSD --lr-wsd-decay-samples 10", "wsd-decay-length-missing", true},
    {"megatron", "--train-iters 0", "training-length-missing", true},
    {"megatron", "finetune_task.py without --train-iters", "training-length-missing", false},
    {"mindspeed-llm", "inference.py without --lr", "learning-rate-missing", false},
    {"megatron", "--weight-decay -0.1", "weight-decay-out-of-range", true},
    {"megatron", "--initial-loss-scale 0.5", "loss-scale-invalid", false},
    {"megatron", "--seed 4294967296", "seed-out-of-range", true},
    {"megatron", "--wandb-project p --wandb-exp-name r --save out --save-interval 50", "wandb-directory-missing",
     false},
    {"megatron", "--data-path a b --split 1 without --mock-data", "data-blend-malformed", false},
    {"megatron", "--data-path a 0.7 b 0.3 --split 1 without --mock-data", "data-blend-malformed", true},
    {"megatron", "--data-path 1 a 0 b --split 1 without --mock-data", "data-blend-malformed", true},
    {"megatron", "--data-path a --split 98/1/1 without --mock-data", "split-malformed", false},
    {"megatron", "--data-path a --split 0,0,0 without --mock-data", "split-malformed", true},
    {"megatron", "--data-path a --split 0.9.1 without --mock-data", "split-malformed", true},
    {"megatron", "--data-args-path blend.txt without --mock-data", "split-does-not-fit-data", true},
    {"megatron", "--data-path a --split 98,2,0 without --mock-data", "empty-blended-evaluation-set", false},
    {"megatron", "--data-path 1 a --split 98,2,0 without --mock-data", "empty-blended-evaluation-set", true},
    {"mindspeed-llm", "--data-path 1 a --split 98,2,0 without --mock-data", "empty-blended-evaluation-set", false},
    {"megatron", "--async-save --ckpt-format torch", "async-save-without-torch-dist", false},
    {"mindspeed-llm", "--async-save --save out --save-interval 50", "async-save-without-torch-dist", true},
    {"megatron", "--save out --save-interval 0 --exit-interval 100", "save-interval-zero", false},
    {"megatron", "--save out --save-interval 10 --non-persistent-save-interval 20",
     "non-persistent-checkpoint-type-missing", false},
    {"megatron", "--save-interval 101", "save-interval-without-save", false},
    {"megatron", "--load absent", "load-finds-no-checkpoint", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("what a job never comes to is not held against it") {
  static constexpr RuleCase k_cases[] = {
    {"megatron", "--ckpt-convert-format torch --load a --ckpt-convert-save b without --mock-data",
     "data-source-missing", false},
    {"megatron",
     "--ckpt-convert-format torch --load a --ckpt-convert-save b --pipeline-model-parallel-size 4 "
     "--num-layers-per-virtual-pipeline-stage 1 without --global-batch-size",
     "too-few-microbatches-for-interleaving", false},
    {"megatron", "--profile --use-pytorch-profiler --profile-step-end 100", "pytorch-profiler-incomplete", true},
    {"megatron", "--profile --use-pytorch-profiler --profile-step-end 101", "pytorch-profiler-incomplete", false},
    // The first step of 8 samples is past a ramp-up of 6, and half-way through one of 16.
    {"megatron",
     "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --rampup-batch-size 8 4 6 "
     "--train-samples 3200 without --train-iters",
     "microbatches-not-divisible-for-interleaving", false},
    {"megatron",
     "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --rampup-batch-size 8 4 16 "
     "--train-samples 3200 without --train-iters",
     "microbatches-not-divisible-for-interleaving", true},
    {"megatron", "pretrain_gpt_modelopt.py --normalization RMSNorm", "local-rmsnorm-unsupported-option", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("the count of operations refuses some models that were built") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed-llm", "--multi-latent-attention --group-query-attention", "mla-with-group-query-attention", true},
    {"mindspeed-llm", "inference.py --multi-latent-attention --group-query-attention", "mla-with-group-query-attention",
     false},
    {"mindspeed", "--multi-latent-attention --group-query-attention --skip-train", "mla-with-group-query-attention",
     false},
    {"mindspeed", "--num-experts 8 --noop-layers 7 --moe-layer-freq [1]*8 --optimization-level 1",
     "moe-layer-pattern-with-noop-layers", false},
    {"mindspeed-llm", "--num-experts 8 --moe-layer-freq [1]*7", "moe-layer-freq-cannot-be-counted", true},
    {"mindspeed-llm", R"(--num-experts 8 --disable-bias-linear --moe-layer-freq "'[1]*8'")",
     "moe-layer-freq-cannot-be-counted", true},
    {"mindspeed-llm", "--num-experts 8 --moe-layer-freq [1]*8", "moe-layer-freq-cannot-be-counted", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("a flag is called unread only where nothing reads it") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed-llm", "pretrain_gpt.py --rotary-seq-len-interpolation-factor 2", "rotary-interpolation-ignored", true},
    {"mindspeed-llm", "posttrain_gpt.py --rotary-seq-len-interpolation-factor 2", "rotary-interpolation-ignored",
     false},
    {"megatron", "--rotary-base 500000 --use-rotary-position-embeddings", "rotary-option-without-rope", false},
    {"megatron", "--rotary-base 500000 --multi-latent-attention", "rotary-option-without-rope", false},
    {"megatron", "pretrain_t5.py --position-embedding-type relative", "position-kind-not-built", false},
    {"megatron", "--num-experts 8 --moe-router-load-balancing-type none --moe-aux-loss-coeff 0.01",
     "balancing-loss-half-given", true},
    {"mindspeed-llm", "--num-experts 8 --moe-router-load-balancing-type none --moe-aux-loss-coeff 0.01 --seq-aux",
     "balancing-loss-half-given", false},
    {"mindspeed", "--use-distributed-optimizer --use-precision-aware-optimizer --optimizer-cpu-offload",
     "precision-aware-optimizer-on-ascend", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("a fragment may leave its tokenizer, data and schedule to another file") {
  const Example example = check_example("megatron", "without --lr --train-iters --mock-data --vocab-size",
                                        {.is_partial = true});
  CHECK(example.rules(Severity::error) == "");
}
