#include <doctest/doctest.h>

#include <string>

#include "support/example.hpp"

namespace trainplan::megatron_cuda_graphs_test {
namespace {

TEST_CASE("each release has its own words for the scope of a CUDA graph") {
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.16.1", "--cuda-graph-scope full_iteration_inference", "unknown-cuda-graph-scope", true},
    {"megatron@0.17.1", "--cuda-graph-scope full_iteration_inference", "unknown-cuda-graph-scope", false},
    {"megatron@0.19.0", "--cuda-graph-modules attn,mlp", "unknown-cuda-graph-scope", true},
    {"megatron@0.19.0", "--cuda-graph-modules full", "unknown-cuda-graph-scope", false},
    {"megatron@0.17.1", "--cuda-graph-scope full_iteration", "iteration-graph-with-nan-check", false},
    {"megatron@0.18.2", "--cuda-graph-scope full_iteration", "iteration-graph-with-nan-check", true},
    {"megatron@0.18.2", "--cuda-graph-scope full_iteration --fp16 without --bf16", "iteration-graph-with-nan-check",
     false},
    {"megatron@0.19.0", "--cuda-graph-modules full_iteration attn", "iteration-graph-with-modules", true},
    {"megatron@0.19.0", "--cuda-graph-modules full_iteration", "iteration-graph-with-modules", false},
    {"megatron@0.19.0", "--cuda-graph-modules full_iteration_inference", "inference-graph-scope-contradicts-impl",
     false},
    {"megatron@0.19.0", "--enable-cuda-graph --inference-cuda-graph-scope none",
     "inference-graph-scope-contradicts-impl", true},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("a misspelt scope is reported once") {
  const testing::Example example = testing::check_example("megatron@0.19.0",
                                                          "--enable-cuda-graph --cuda-graph-scope moe atn");
  CHECK(example.rules(Severity::error) == "unknown-cuda-graph-scope");
}

TEST_CASE("local graphs capture the router and its preprocessing together") {
  const std::string experts = "--num-experts 8 --disable-bias-linear --cuda-graph-impl ";
  const auto conflicts = [&](const std::string& flags) {
    return testing::check_example("megatron@0.19.0", experts + flags).raises("cuda-graph-expert-scopes-conflict");
  };
  CHECK_FALSE(conflicts("local --cuda-graph-modules moe_preprocess"));
  CHECK(conflicts("local --cuda-graph-modules moe moe_preprocess"));
  CHECK(conflicts("transformer_engine --cuda-graph-modules moe_preprocess"));
}

TEST_CASE("later releases allow more recompute beside a CUDA graph") {
  constexpr std::string_view k_selective =
    "--enable-cuda-graph --recompute-granularity selective --recompute-modules mlp";
  constexpr std::string_view k_full =
    "--enable-cuda-graph --cuda-graph-scope full_iteration --recompute-granularity full --recompute-method uniform "
    "--recompute-num-layers 1";
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.15.3", k_selective, "cuda-graph-with-recompute", true},
    {"megatron@0.16.1", k_selective, "cuda-graph-with-recompute", false},
    {"megatron@0.16.1", k_selective, "cuda-graph-with-random-recompute", true},
    {"megatron@0.16.1",
     "--enable-cuda-graph --cuda-graph-scope attn --recompute-granularity selective --recompute-modules mlp",
     "cuda-graph-with-random-recompute", false},
    {"megatron@0.15.3", k_full, "cuda-graph-with-recompute", true},
    {"megatron@0.16.1", k_full, "cuda-graph-with-recompute", false},
    {"megatron@0.19.0", k_full, "cuda-graph-with-recompute", false},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("expandable segments need the registration off, which an input may leave to the plan") {
  constexpr std::string_view k_engine = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True --external-cuda-graph";
  constexpr std::string_view k_local = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True --enable-cuda-graph";
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.15.3", k_engine, "cuda-graph-with-expandable-segments", true},
    {"megatron@0.15.3", k_local, "cuda-graph-with-expandable-segments", true},
    {"megatron@0.16.1", k_engine, "cuda-graph-with-expandable-segments", false},
  };
  testing::check_rule_cases(k_cases);
}

TEST_CASE("offloaded modules and CUDA graphs share a job within limits") {
  const auto is_refused = [](std::string_view release, const std::string& flags) {
    return testing::check_example(release,
                                  "--transformer-impl transformer_engine --fine-grained-activation-offloading " + flags)
      .raises("cuda-graph-with-offloading");
  };
  const std::string experts = "--offload-modules moe_act --cuda-graph-impl local --cuda-graph-scope attn";
  CHECK_FALSE(is_refused("megatron@0.17.1", experts));
  CHECK(is_refused("megatron@0.18.2", experts));
  CHECK_FALSE(is_refused("megatron@0.19.0", experts));
  CHECK(is_refused("megatron@0.19.0", "--offload-modules moe_act --cuda-graph-impl local"));
  CHECK(is_refused("megatron@0.19.0", "--offload-modules core_attn --cuda-graph-impl local --cuda-graph-scope mlp"));
  CHECK(is_refused("megatron@0.19.0", "--offload-modules core_attn --cuda-graph-impl full_iteration"));
}

}  // namespace
}  // namespace trainplan::megatron_cuda_graphs_test
