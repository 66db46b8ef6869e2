#include <doctest/doctest.h>

#include <string>

#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("MindSpeed's tensor-parallel rules follow the release") {
  constexpr RuleCase k_cases[] = {
    {"mindspeed@2.2.0", "--tensor-model-parallel-size 2 --use-ascend-mc2", "mc2-reads-absent-flag", true},
    {"mindspeed@2.3.0", "--tensor-model-parallel-size 2 --use-ascend-mc2", "mc2-reads-absent-flag", false},
    {"mindspeed@2.3.0", "--use-ascend-mc2 --optimization-level 1", "mc2-reads-absent-flag", false},
    {"mindspeed@2.3.0", "--tensor-model-parallel-size=2 --sequence-parallel --use-ascend-mc2", "mc2-reads-absent-flag",
     false},
    {"mindspeed-llm@2.3.0", "--tensor-model-parallel-size=2 --sequence-parallel --use-ascend-mc2",
     "mc2-reads-absent-flag", true},
    {"mindspeed@2.3.0", "--tensor-model-parallel-size 1 --use-ascend-mc2", "mc2-without-sequence-parallel", false},
    {"mindspeed@26.1.0", "--tensor-model-parallel-size 1 --use-ascend-mc2", "mc2-without-sequence-parallel", true},
    {"mindspeed@2.3.0",
     "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo "
     "--use-flash-attn --transformer-impl transformer_engine --group-query-attention --num-query-groups 2",
     "tp-2d-heads-not-divisible-by-tp", true},
    {"mindspeed@26.1.0",
     "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo "
     "--use-flash-attn --transformer-impl transformer_engine --group-query-attention --num-query-groups 2",
     "tp-2d-heads-not-divisible-by-tp", false},
    {"mindspeed@26.1.0", "--unaligned-linear --use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3",
     "unaligned-linear-breaks-engine-linears", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("MindSpeed's expert and pipeline rules follow the release") {
  const std::string experts =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall ";
  constexpr RuleCase k_cases[] = {
    {"mindspeed@2.2.0", "--moe-fb-overlap", "fb-overlap-with-plain-pipeline", true},
    {"mindspeed@2.3.0", "--moe-fb-overlap", "fb-overlap-with-plain-pipeline", false},
    {"mindspeed@26.1.0",
     "--moe-fb-overlap --pipeline-model-parallel-size 2 --pipeline-model-parallel-layout Etttt|ttttL",
     "fb-overlap-with-plain-pipeline", true},
    {"mindspeed@26.1.0",
     "--moe-fb-overlap --pipeline-model-parallel-size 2 --pipeline-model-parallel-layout Ett|tt|tt|ttL "
     "--global-batch-size 20",
     "fb-overlap-microbatches-not-divisible-by-pp", true},
    {"mindspeed@26.1.0",
     "--moe-alltoall-overlap-comm --moe-zero-memory level1 --pipeline-model-parallel-size 2 "
     "--pipeline-model-parallel-layout Ett|tt|tt|ttL",
     "zero-memory-with-virtual-stage-count", true},
    {"mindspeed@26.1.0",
     "--moe-alltoall-overlap-comm --moe-zero-memory level1 --pipeline-model-parallel-size 2 "
     "--pipeline-model-parallel-layout Etttt|ttttL",
     "zero-memory-with-virtual-stage-count", false},
    {"mindspeed@2.2.0",
     "--moe-fb-overlap --moe-zero-memory level0 --pipeline-model-parallel-size 2 "
     "--num-layers-per-virtual-pipeline-stage 2",
     "zero-memory-without-overlap", true},
    {"mindspeed@2.3.0", "--moe-fb-overlap --moe-zero-memory level0", "zero-memory-without-overlap", false},
    {"mindspeed@2.3.0",
     "--moe-alltoall-overlap-comm --expert-model-parallel-size 1 --moe-token-dispatcher-type alltoall_seq "
     "--tensor-model-parallel-size 2 --moe-tp-extend-ep",
     "alltoall-overlap-without-expert-parallel", false},
    {"mindspeed@26.1.0",
     "--moe-alltoall-overlap-comm --expert-model-parallel-size 1 --moe-token-dispatcher-type alltoall_seq "
     "--tensor-model-parallel-size 2 --moe-tp-extend-ep",
     "alltoall-overlap-without-expert-parallel", true},
    {"mindspeed@2.3.0", "--moe-fb-overlap --transformer-impl transformer_engine --moe-use-legacy-grouped-gemm",
     "fb-overlap-with-engine-experts", false},
    {"mindspeed@2.2.0",
     "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
     "--no-align-grad-reduce",
     "ripipe-without-aligned-grad-reduce", false},
  };
  for (const RuleCase& row : k_cases) {
    const std::string example = experts + std::string(row.example);
    const RuleCase with_experts[] = {{row.stack, example, row.rule, row.is_raised}};
    check_rule_cases(with_experts);
  }
}
