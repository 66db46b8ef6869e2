// Where the rules on experts, FSDP and optimizers start and stop from one release of Megatron-LM to the next.

#include <doctest/doctest.h>

#include <string>

#include "engine/reader.hpp"
#include "flags/handles.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("rules on experts follow the releases") {
  static constexpr RuleCase k_cases[] = {
    {"megatron@0.14.0", "--num-experts 8", "moe-with-linear-bias", true},
    {"megatron@0.15.3", "--num-experts 8", "moe-with-linear-bias", false},
    {"megatron@0.15.3", "--num-experts 8 --moe-grouped-gemm", "grouped-or-shared-experts-with-bias", true},
    {"megatron@0.17.1", "--num-experts 8 --moe-grouped-gemm", "grouped-or-shared-experts-with-bias", false},
    {"megatron@0.17.1", "--moe-ffn-hidden-size 1024 --moe-layer-freq 2", "expert-width-without-experts", true},
    {"megatron@0.18.2", "--moe-ffn-hidden-size 1024 --moe-layer-freq 2", "expert-width-without-experts", false},
    {"megatron@0.15.3", "--num-experts 4 --moe-expert-capacity-factor 3", "expert-capacity-exceeds-tokens", true},
    {"megatron@0.16.1", "--num-experts 4 --moe-expert-capacity-factor 3", "expert-capacity-exceeds-tokens", false},
    {"megatron@0.16.1", "--num-experts 8 --moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep",
     "flex-dispatcher-on-one-rank", true},
    {"megatron@0.17.1", "--num-experts 8 --moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep",
     "flex-dispatcher-on-one-rank", false},
    {"megatron@0.19.0", "--moe-flex-dispatcher-backend ncclep", "flex-back-end-conflict", true},
    {"megatron@0.15.3",
     "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --expert-model-parallel-size 2",
     "expert-and-tensor-parallel-without-sequence-parallel", true},
    {"megatron@0.16.1",
     "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --expert-model-parallel-size 2",
     "moe-tensor-parallel-without-sequence-parallel", true},
    {"megatron@0.18.2", "--overlap-moe-expert-parallel-comm --mtp-num-layers 0", "expert-overlap-with-mtp", true},
    {"megatron@0.19.0", "--overlap-moe-expert-parallel-comm --mtp-num-layers 0", "expert-overlap-with-mtp", false},
    {"megatron@0.16.1", "--overlap-moe-expert-parallel-comm --moe-layer-recompute", "expert-overlap-with-recomputation",
     false},
    {"megatron@0.17.1", "--overlap-moe-expert-parallel-comm --moe-layer-recompute", "expert-overlap-with-recomputation",
     true},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("rules on optimizers and FSDP follow the releases") {
  static constexpr RuleCase k_cases[] = {
    {"megatron@0.15.3", "--skip-train without --lr", "learning-rate-missing", true},
    {"megatron@0.16.1", "--skip-train without --lr", "learning-rate-missing", false},
    {"megatron@0.17.1", "--skip-train --ddp-num-buckets 0", "gradient-buckets-invalid", false},
    {"megatron@0.18.2", "--skip-train --ddp-num-buckets 0", "gradient-buckets-invalid", true},
    {"megatron@0.16.1", "--optimizer dist_muon --overlap-grad-reduce", "muon-with-communication-overlap", true},
    {"megatron@0.17.1", "--optimizer dist_muon --overlap-grad-reduce", "muon-with-communication-overlap", false},
    {"megatron@0.19.0", "--optimizer muon --use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather",
     "param-gather-overlap-without-distributed-optimizer", false},
    {"megatron@0.19.0", "--optimizer muon --overlap-grad-reduce --overlap-param-gather",
     "param-gather-overlap-without-distributed-optimizer", true},
    {"megatron@0.19.0",
     "--optimizer muon --use-distributed-optimizer --ckpt-format torch --disable-gloo-process-groups",
     "gloo-needed-by-torch-checkpoints", false},
    {"megatron@0.19.0", "--optimizer sgd --use-megatron-fsdp --ckpt-format fsdp_dtensor",
     "sgd-with-distributed-optimizer", true},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("several kinds of balancing each take a weight") {
  const auto errors = [](const std::string& flags) {
    return check_example(
             "megatron@0.19.0",
             "--num-experts 8 --disable-bias-linear --moe-expert-capacity-factor 1 --moe-router-load-balancing-type " +
               flags)
      .rules(Severity::error);
  };
  CHECK(errors("aux_loss global_aux_loss --moe-aux-loss-coeff 0.01 0.001") == "");
  CHECK(errors("aux_loss seq_aux_loss") == "balancing-types-and-weights-differ");
  CHECK(errors("aux_loss sinkhorn --moe-aux-loss-coeff 0.01 0") == "expert-capacity-with-other-balancing");
  CHECK(errors("seq_aux_loss --moe-aux-loss-coeff 0.01 0.001") == "one-balancing-type-with-several-weights");
}

TEST_CASE("a list where one value is wanted leaves the reader undecided") {
  const Example example = check_example(
    "megatron@0.19.0", "--moe-router-load-balancing-type aux_loss seq_aux_loss --moe-aux-loss-coeff 0.01 0.001");
  Reader reader(example.checked.resolution);
  CHECK_THROWS_AS(reader[flag::moe_router_load_balancing_type], Undecided);
  CHECK_THROWS_AS(reader[flag::moe_aux_loss_coeff], Undecided);
}

TEST_CASE("Muon is the optimizer's class under both of its names") {
  for (const std::string name : {"muon", "dist_muon"}) {
    const Example example = check_example("megatron@0.19.0", "--optimizer " + name);
    CHECK(Reader(example.checked.resolution)[flag::optimizer_class] == "TensorParallelMuon");
  }
}
