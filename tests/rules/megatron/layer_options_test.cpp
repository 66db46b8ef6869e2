#include <doctest/doctest.h>

#include <string>

#include "support/example.hpp"

namespace trainplan::megatron_layer_options_test {
namespace {

TEST_CASE("checks of the layers that a later release dropped or loosened") {
  constexpr std::string_view k_few_groups =
    "--group-query-attention --num-query-groups 2 --tensor-model-parallel-size 4";
  constexpr std::string_view k_fused_mla = "--multi-latent-attention --position-embedding-type rope";
  constexpr std::string_view k_fp8_recompute =
    "--fp8-format e4m3 --fp8-recipe tensorwise --recompute-granularity selective --recompute-modules layernorm";
  constexpr std::string_view k_shared = "--recompute-granularity selective --recompute-modules shared_experts";
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.15.3", k_few_groups, "query-groups-not-divisible-by-tp", true},
    {"megatron@0.16.1", k_few_groups, "query-groups-not-divisible-by-tp", false},
    {"megatron@0.12.1", k_fused_mla, "mla-with-rope-fusion", true},
    {"megatron@0.13.1", k_fused_mla, "mla-with-rope-fusion", false},
    {"megatron@0.13.1", k_fp8_recompute, "recompute-module-with-fp8", true},
    {"megatron@0.14.0", k_fp8_recompute, "recompute-module-with-fp8", false},
    {"megatron@0.13.1", k_shared, "unknown-recompute-module", true},
    {"megatron@0.14.0", k_shared, "unknown-recompute-module", false},
    {"megatron@0.18.2", "--position-embedding-type yarn", "yarn-positions-not-configured", true},
    {"megatron@0.19.0", "--position-embedding-type yarn", "yarn-positions-not-configured", false},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("a check sees the values as they are when upstream makes it") {
  constexpr std::string_view k_old_rotary = "--mtp-num-layers 1 --use-rotary-position-embeddings";
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.16.1", k_old_rotary, "mtp-with-added-positions", false},
    {"megatron@0.17.1", k_old_rotary, "mtp-with-added-positions", true},
    {"megatron@0.19.0", "--cpu-offloading-num-layers 2 --recompute-activations", "layer-offloading-unsupported-option",
     true},
    {"megatron@0.19.0", "--cpu-offloading-num-layers 2 --moe-layer-recompute", "layer-offloading-unsupported-option",
     false},
    {"megatron@0.19.0", "--fine-grained-activation-offloading --offload-modules moe_act --moe-layer-recompute",
     "offload-modules-conflict", true},
    {"megatron@0.19.0", "--glu-linear-offset 1 --disable-bias-linear", "glu-offset-with-bias-fusion", false},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("the inference layers have Transformer Engine's attention and norms") {
  const testing::Example example = testing::check_example(
    "megatron@0.19.0",
    "--transformer-impl inference_optimized --normalization RMSNorm --disable-bias-linear --multi-latent-attention");
  CHECK(example.rules(Severity::error) == "");
}

TEST_CASE("the heads of linear attention are split across context-parallel ranks too") {
  const auto is_refused = [](const std::string& flags) {
    return testing::check_example("megatron@0.18.2",
                                  "--experimental-attention-variant gated_delta_net --linear-num-key-heads 4 "
                                  "--tensor-model-parallel-size 2 " +
                                    flags)
      .raises("linear-heads-not-divisible");
  };
  CHECK_FALSE(is_refused("--context-parallel-size 2"));
  CHECK(is_refused("--context-parallel-size 4"));
  CHECK(is_refused("--linear-num-value-heads 6"));
}

TEST_CASE("sparse attention can gather its keys in Megatron-LM 0.19") {
  constexpr std::string_view k_gathered =
    "--experimental-attention-variant dsa --context-parallel-size 2 --cp-comm-type all_gather";
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.18.2", k_gathered, "sparse-attention-with-context-parallel", true},
    {"megatron@0.19.0", k_gathered, "sparse-attention-with-context-parallel", false},
    {"megatron@0.19.0", "--hybrid-layer-pattern MDMDMDMD --position-embedding-type rope",
     "sparse-attention-unsupported-option", true},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("a stage may start wherever the offset puts an indexer") {
  const auto is_refused = [](const std::string& offset) {
    return testing::check_example(
             "megatron@0.19.0",
             "--transformer-impl transformer_engine --experimental-attention-variant dsa "
             "--pipeline-model-parallel-size 2 --dsa-indexer-topk-freq 3 --dsa-indexer-skip-topk-offset " +
               offset)
      .raises("indexer-shared-across-stages");
  };
  CHECK(is_refused("1"));
  CHECK_FALSE(is_refused("2"));
  CHECK_FALSE(is_refused("6"));
}

TEST_CASE("the version of flash attention must agree with the environment") {
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.19.0", "NVTE_FLASH_ATTN_V2=1 --flash-attention-version 3", "attention-backend-contradicts-environment",
     true},
    {"megatron@0.19.0", "NVTE_FLASH_ATTN_V3=1 --flash-attention-version 3", "attention-backend-contradicts-environment",
     false},
  };
  testing::check_rule_cases(k_cases);
}

}  // namespace
}  // namespace trainplan::megatron_layer_options_test
