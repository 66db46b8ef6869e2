#include <doctest/doctest.h>

#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("MindSpeed's MoE rules have exact boundaries") {
  const std::string experts =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
    "--moe-grouped-gemm --moe-ffn-hidden-size 1024 ";
  constexpr RuleCase k_cases[] = {
    {"mindspeed", "--moe-shared-expert-intermediate-size 1023", "shared-expert-width-not-multiple-of-expert", false},
    {"mindspeed", "--moe-shared-expert-intermediate-size 1025", "shared-expert-width-not-multiple-of-expert", true},
    {"mindspeed-llm", "--moe-shared-expert-intermediate-size 1025", "shared-expert-width-overridden", false},
    {"mindspeed-llm",
     "--moe-shared-expert-intermediate-size 1025 --moe-fb-overlap --moe-token-dispatcher-type alltoall",
     "shared-expert-width-overridden", true},
    {"mindspeed", "--use-fused-moe-token-permute-and-unpermute", "permute-fusion-with-allgather", true},
    {"mindspeed",
     "--moe-alltoall-mc2 --moe-token-dispatcher-type alltoall_seq --tensor-model-parallel-size 2 --sequence-parallel "
     "--expert-tensor-parallel-size 1",
     "alltoall-mc2-with-sliced-experts", true},
    {"mindspeed", "--moe-alltoall-mc2 --moe-token-dispatcher-type alltoall_seq --moe-expert-capacity-factor 1",
     "alltoall-mc2-with-capacity-factor", false},
    {"mindspeed-llm",
     "--pipeline-model-parallel-size 2 --num-layer-list 5,3 --moe-zero-memory level1 --moe-zero-memory-num-layers 2",
     "zero-memory-count-out-of-range", true},
    {"mindspeed",
     "--moe-fb-overlap --moe-token-dispatcher-type alltoall --schedules-method dualpipev "
     "--pipeline-model-parallel-size 2 "
     "--untie-embeddings-and-output-weights --noop-layers 0",
     "fb-overlap-noop-layer-too-early", false},
    {"mindspeed",
     "--moe-fb-overlap --moe-token-dispatcher-type alltoall --pipeline-model-parallel-size 2 "
     "--num-layers-per-virtual-pipeline-stage 2 --global-batch-size 12",
     "fb-overlap-microbatches-not-divisible-by-pp", false},
    {"mindspeed-llm",
     "--moe-tp-extend-ep --moe-token-dispatcher-type alltoall_seq --moe-router-load-balancing-type seq_aux_loss",
     "tp-extend-ep-with-seq-aux-loss", false},
    {"mindspeed",
     "--moe-tp-extend-ep --moe-token-dispatcher-type alltoall_seq --moe-router-score-function sigmoid "
     "--moe-router-enable-expert-bias",
     "tp-extend-ep-drops-router-option", true},
    {"mindspeed-llm",
     "--moe-router-load-balancing-type group_limited_greedy --data-path corpus --split 100,0,0 without --mock-data",
     "group-limited-greedy-with-evaluation", false},
    {"mindspeed-llm", "--moe-router-load-balancing-type group_limited_greedy --moe-allgather-overlap-comm",
     "group-limited-greedy-with-evaluation", false},
    {"mindspeed-llm", "--shared-expert-gate-output-dimension 2", "shared-expert-gate-width-invalid", false},
    {"mindspeed-llm", "--fix-router --expert-model-parallel-size 1", "fix-router-without-expert-parallel", false},
  };
  for (const RuleCase& row : k_cases) {
    const std::string example = experts + std::string(row.example);
    const RuleCase with_experts[] = {{row.stack, example, row.rule, row.is_raised}};
    check_rule_cases(with_experts);
  }
}
