#include <doctest/doctest.h>

#include "support/example.hpp"

namespace trainplan::megatron_model_test {
namespace {

TEST_CASE("the Ascend stacks hide some values from TransformerConfig") {
  constexpr testing::RuleCase k_cases[] = {
    {"mindspeed", "--num-experts 8", "moe-with-linear-bias", true},
    {"mindspeed-llm", "--num-experts 8", "moe-with-linear-bias", false},
    {"mindspeed", "--moe-router-topk 1", "top-1-routing-without-pre-softmax", true},
    {"mindspeed-llm", "--moe-router-topk 1", "top-1-routing-without-pre-softmax", false},
    {"megatron", "--moe-router-topk 1 --moe-router-score-function sigmoid", "top-1-routing-without-pre-softmax", false},
    {"mindspeed", "--multi-latent-attention --position-embedding-type rope", "mla-with-rope-fusion", false},
    {"mindspeed", "--init-method-xavier-uniform", "xavier-init-unsupported", false},
    {"mindspeed", "--variable-seq-lengths", "variable-lengths-with-gathering-dispatcher", false},
    {"mindspeed", "--num-attention-heads 4 --tensor-model-parallel-size 8 --unaligned-linear",
     "heads-not-divisible-by-tp", false},
    {"mindspeed", "--num-attention-heads 4 --tensor-model-parallel-size 8 --unaligned-linear --optimization-level 1",
     "heads-not-divisible-by-tp", true},
    {"megatron", "--enable-cuda-graph --moe-layer-recompute", "cuda-graph-with-recompute", true},
    {"megatron", "--moe-pad-expert-input-to-capacity --moe-expert-capacity-factor 0",
     "capacity-padding-without-capacity", false},
    {"megatron", "--moe-pad-expert-input-to-capacity --moe-expert-capacity-factor -1",
     "capacity-padding-without-capacity", true},
    {"megatron", "--moe-router-group-topk 1 --moe-router-num-groups 2", "experts-not-divisible-by-router-groups", true},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("layers are checked only where they are built") {
  constexpr testing::RuleCase k_cases[] = {
    {"megatron",
     "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 4 --ffn-hidden-size 2730 "
     "--moe-ffn-hidden-size 1024",
     "ffn-not-divisible-by-tp", false},
    {"megatron",
     "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 4 --ffn-hidden-size 2730 "
     "--moe-ffn-hidden-size 1024 --moe-layer-freq 2",
     "ffn-not-divisible-by-tp", true},
    {"megatron", "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 4 --ffn-hidden-size 2730",
     "expert-width-not-divisible-by-tp", true},
    {"megatron", "--tensor-model-parallel-size 4 --ffn-hidden-size 2730 --spec mine layer_spec",
     "ffn-not-divisible-by-tp", false},
    {"megatron", "pretrain_mamba.py --hybrid-override-pattern MMMMAMMM", "hybrid-pattern-invalid", true},
    {"megatron", "pretrain_mamba.py --hybrid-override-pattern MMMM*MMM --hybrid-attention-ratio 0.25",
     "hybrid-pattern-invalid", true},
    {"megatron", "pretrain_mamba.py --hybrid-override-pattern MMMM*MMM --hybrid-attention-ratio 0.125",
     "hybrid-pattern-invalid", false},
    {"megatron", "pretrain_gpt.py --hybrid-override-pattern M", "hybrid-pattern-invalid", false},
    {"megatron", "--spec local", "spec-not-module-and-name", false},
    {"megatron", "pretrain_bert.py --spec local", "spec-not-module-and-name", false},
    {"mindspeed", "--normalization RMSNorm", "local-rmsnorm-unsupported-option", false},
    {"megatron", "--normalization RMSNorm --no-persist-layer-norm --tensor-model-parallel-size 2 --sequence-parallel",
     "local-rmsnorm-unsupported-option", true},
    {"megatron", "--moe-layer-freq [0,1]", "moe-layer-pattern-wrong-length", false},
    {"megatron", "--num-experts 8 --disable-bias-linear --moe-layer-freq [2]*8", "moe-layer-pattern-invalid", true},
    {"megatron", R"(--num-experts 8 --disable-bias-linear --moe-layer-freq "'[1]*8'")", "moe-layer-pattern-invalid",
     true},
    {"megatron", R"(--moe-layer-freq "'[1]*8'")", "moe-layer-pattern-invalid", false},
    {"megatron", "--num-experts 8 --disable-bias-linear --moe-layer-freq [0]*8 --moe-router-topk 9",
     "router-topk-out-of-range", false},
    {"megatron", "--num-experts 1 --disable-bias-linear", "router-topk-out-of-range", true},
    {"mindspeed-llm", "--num-experts 8 --disable-bias-linear --num-zero-experts 4 --moe-router-topk 12",
     "router-topk-out-of-range", false},
    {"megatron", "--decoder-first-pipeline-num-layers 2 --decoder-last-pipeline-num-layers 6",
     "stage-sizes-differ-from-layers", true},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("the first step has exact limits") {
  constexpr testing::RuleCase k_cases[] = {
    {"megatron", "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --global-batch-size 6",
     "too-few-microbatches-for-interleaving", true},
    {"megatron", "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --global-batch-size 6",
     "microbatches-not-divisible-for-interleaving", false},
    {"megatron", "--pipeline-model-parallel-size 4 --global-batch-size 2", "too-few-microbatches-for-interleaving",
     false},
    {"megatron",
     "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 "
     "--microbatch-group-size-per-virtual-pipeline-stage 6 --global-batch-size 20",
     "microbatches-not-divisible-for-interleaving", false},
    {"megatron",
     "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 "
     "--microbatch-group-size-per-virtual-pipeline-stage 6 --global-batch-size 18",
     "microbatches-not-divisible-for-interleaving", true},
    {"megatron",
     "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --rampup-batch-size 8 4 600 "
     "--train-samples 6400 without --train-iters",
     "microbatches-not-divisible-for-interleaving", true},
    {"megatron",
     "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --rampup-batch-size 8 8 600 "
     "--train-samples 6400 without --train-iters",
     "microbatches-not-divisible-for-interleaving", false},
    {"megatron", "--tensor-model-parallel-size 4 --seq-length 4090", "sequence-not-divisible-by-tp", false},
    {"megatron", "--tensor-model-parallel-size 4 --sequence-parallel --context-parallel-size 2 --seq-length 4092",
     "sequence-not-divisible-by-tp", true},
    {"megatron", "--recompute-granularity full --recompute-method uniform --recompute-num-layers 8",
     "uniform-recompute-overruns-chunk", false},
    {"megatron",
     "--recompute-granularity full --recompute-method uniform --recompute-num-layers 8 --pipeline-model-parallel-size "
     "2",
     "uniform-recompute-overruns-chunk", true},
    {"megatron",
     "--recompute-granularity full --recompute-method uniform --recompute-num-layers 2 --pipeline-model-parallel-size "
     "2 --decoder-last-pipeline-num-layers 3",
     "uniform-recompute-overruns-chunk", true},
    {"mindspeed", "--recompute-granularity full --recompute-method uniform --recompute-num-layers 3 --swap-attention",
     "uniform-recompute-overruns-chunk", false},
    {"mindspeed",
     "--tp-2d --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --global-batch-size 20 "
     "--microbatch-group-size-per-virtual-pipeline-stage 6",
     "microbatches-not-divisible-for-interleaving", true},
    {"mindspeed", "--recompute-method block --recompute-num-layers 2 --swap-attention",
     "recompute-method-without-granularity", false},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("one fault in the layout is one finding") {
  const std::pair<std::string_view, std::string_view> rows[] = {
    {"--recompute-granularity full", "full-recompute-without-method"},
    {"--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 --account-for-loss-in-pipeline-split",
     "accounted-layers-not-divisible"},
    {"--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2 --decoder-last-pipeline-num-layers 0",
     "end-stage-without-layers"},
    {"--tensor-model-parallel-size 2 --expert-model-parallel-size 2 --num-experts 8 --disable-bias-linear",
     "expert-and-tensor-parallel-without-sequence-parallel"},
    {"--tensor-model-parallel-size 4 --sequence-parallel --num-experts 8 --disable-bias-linear --moe-layer-freq 2 "
     "--ffn-hidden-size 2730",
     "ffn-not-divisible-by-tp"},
  };
  for (const auto& [flags, rule] : rows) {
    CHECK(testing::check_example("megatron", flags).rules(Severity::error) == std::string(rule));
  }
}

}  // namespace
}  // namespace trainplan::megatron_model_test
