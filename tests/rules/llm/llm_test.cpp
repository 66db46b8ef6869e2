// Boundaries of the checks on MindSpeed-LLM's own features and entry scripts.

#include <doctest/doctest.h>

#include <string>

#include "engine/entry.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("MindSpeed-LLM's checks have exact boundaries") {
  constexpr std::string_view llm = "mindspeed-llm";
  static constexpr RuleCase k_cases[] = {
    {"mindspeed-llm", "--lora-target-modules linear_qkv --finetune", "finetuning-without-weights", false},
    {"mindspeed-llm", "--lora-target-modules linear_qkv --finetune", "nothing-to-start-from", true},
    {llm, "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 4", "two-stage-chunks-do-not-fit",
     true},
    {llm, "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 3", "two-stage-chunks-do-not-fit",
     false},
    {llm, "--ckpt-format torch_dist", "ckpt-format-overwritten", false},
    {llm, "--use-deter-comp", "old-switch-installs-nothing", true},
    {llm, "--use-deter-comp --npu-deterministic", "old-switch-installs-nothing", false},
    {llm, "--rope-scaling-beta-fast 16 --beta-fast 16", "old-and-new-flag-disagree", false},
    {llm, "--topk-group 1 --moe-router-group-topk 0", "router-group-topk-zero", false},
    {llm,
     "--lora-target-modules linear_qkv --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 "
     "--noop-layers 2,3",
     "lora-chunk-all-noop", true},
    {llm,
     "--lora-target-modules linear_qkv --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 "
     "--noop-layers 1,2",
     "lora-chunk-all-noop", false},
    {llm, "--lora-target-modules linear_qkv --noop-layers 1,x", "lora-chunk-all-noop", false},
    {llm, "--lora-target-modules linear_qkv,linear_proj", "lora-target-unknown", true},
    {llm, "--lora-target-modules mlp.linear_fc1", "lora-target-unknown", false},
    {llm, "HIGH_AVAILABILITY=Dump --enable-hbmfault-repair", "repair-without-high-availability", false},
    {llm, "HIGH_AVAILABILITY=exit --enable-hbmfault-repair", "repair-without-high-availability", true},
    {llm, "HIGH_AVAILABILITY=retry,elastic-training", "elastic-training-with-unsupported-optimizer", true},
    {llm, "--enable-high-availability --use-distributed-optimizer --num-experts 8 --expert-model-parallel-size 8",
     "high-availability-replicas-uneven", true},
    {llm, "--no-pad-to-seq-lengths --context-parallel-size 8 --use-flash-attn", "padding-multiple-does-not-split",
     true},
    {llm, "--no-pad-to-seq-lengths --context-parallel-size 4 --use-flash-attn", "padding-multiple-does-not-split",
     false},
    {llm, "--loss-compute-mode chunk --pipeline-model-parallel-size 2", "chunk-loss-with-tied-embeddings", false},
    {llm, "pretrain_mamba.py --loss-compute-mode chunk", "chunk-loss-with-tied-embeddings", false},
    {llm, "--loss-compute-mode chunk --seq-length 512", "sequence-not-divisible-by-loss-chunk", true},
    {llm, "--loss-compute-mode chunk --seq-length 1024", "sequence-not-divisible-by-loss-chunk", false},
    {llm, "--data-args-path blend.txt without --mock-data", "training-on-mock-data", true},
    {llm, "inference.py without --mock-data", "training-on-mock-data", false},
    {llm, "--is-instruction-dataset", "samples-with-pretraining-entry", false},
    {llm, "posttrain_gpt.py --stage ray_ppo", "posttraining-stage-unsupported", true},
    {llm, "evaluation.py --use-kv-cache --tensor-model-parallel-size 2 --sequence-parallel",
     "kv-cache-with-sequence-parallel", false},
    {llm, "pretrain_mamba.py --spec a b --mamba-head-dim 0", "llm-mamba-shape-not-divisible", true},
    {llm, "pretrain_mamba.py --spec a b --mamba-head-dim 48", "llm-mamba-shape-not-divisible", true},
    {llm, "pretrain_mamba.py --spec a b --mamba-head-dim 48 --mamba-expand 3", "llm-mamba-shape-not-divisible", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("an entry script's name tells whether it trains") {
  const auto trains = [](const char* name) { return entry_from(Word{name}).program.trains(); };
  CHECK(trains("posttrain_gpt.py"));
  CHECK(trains("finetune_retrieval.py"));
  CHECK_FALSE(trains("evaluation.py"));
  CHECK_FALSE(trains("tools/run_text_generation_server.py"));
  CHECK_FALSE(trains("calibrate_gpt.py"));
}

TEST_CASE("a script that the stack does not ship may have flags of its own") {
  CHECK(check_example("mindspeed-llm", "inference.py --our-own-switch").rules(Severity::error) != "");
  CHECK(check_example("mindspeed", "inference.py --our-own-switch").rules(Severity::error) == "");
}
