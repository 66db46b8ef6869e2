// What the later releases of Megatron-LM let through validation, and then fail on.

#include <doctest/doctest.h>

#include <string>
#include <string_view>

#include "support/example.hpp"

namespace trainplan::first_step_test {
namespace {

using testing::check_example;

constexpr std::string_view k_newest = "megatron@0.19.0";

TEST_CASE("which experts can have a bias under the fused activation") {
  const auto fails = [](const std::string& flags) {
    return check_example(k_newest, "--num-experts 8 " + flags).raises("expert-bias-with-fused-activation");
  };
  const std::string grouped = "--transformer-impl transformer_engine --moe-grouped-gemm --no-bias-dropout-fusion";
  CHECK(fails("--swiglu"));
  CHECK(fails(grouped));
  CHECK_FALSE(fails(grouped + " --swiglu"));
  CHECK_FALSE(fails("--swiglu --no-bias-swiglu-fusion"));
  CHECK_FALSE(fails("--quick-geglu"));
  CHECK_FALSE(fails("--disable-bias-linear"));
}

TEST_CASE("quick GEGLU with a bias is fused only in experts") {
  constexpr std::string_view k_rule = "dense-quick-geglu-with-bias-fusion";
  CHECK_FALSE(check_example(k_newest, "--quick-geglu --num-experts 8").raises(k_rule));
  CHECK(check_example(k_newest, "--quick-geglu --num-experts 8 --moe-layer-freq 2").raises(k_rule));
  CHECK_FALSE(check_example(k_newest, "--quick-geglu --disable-bias-linear").raises(k_rule));
}

TEST_CASE("Megatron-FSDP has no stages, unless the model is never wrapped") {
  const std::string flags =
    "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --pipeline-model-parallel-size 2";
  CHECK(check_example("megatron@0.15.3", flags + " --skip-train").raises("megatron-fsdp-with-pipeline-parallel"));
  CHECK_FALSE(check_example(k_newest, flags + " --skip-train").raises("megatron-fsdp-with-pipeline-parallel"));
}

TEST_CASE("the indexer's loss needs a weight only in Megatron-LM 0.18") {
  const std::string flags =
    "--transformer-impl transformer_engine --disable-bias-linear --experimental-attention-variant dsa "
    "--multi-latent-attention --dsa-indexer-n-heads 64 --dsa-indexer-head-dim 128 --dsa-indexer-topk 2048";
  CHECK(check_example("megatron@0.18.2", flags).rules(Severity::error) == "indexer-setting-missing");
  CHECK(check_example(k_newest, flags).rules(Severity::error) == "");
}

TEST_CASE("a gated delta net needs a key head") {
  CHECK(check_example(k_newest,
                      "--experimental-attention-variant gated_delta_net --linear-attention-freq 4 "
                      "--linear-num-key-heads 0")
          .raises("linear-heads-not-divisible"));
}

TEST_CASE("a fake process group turns the NaN check off too late for a graph of the whole iteration") {
  CHECK(check_example(k_newest, "--cuda-graph-impl full_iteration --fake-process-group")
          .raises("iteration-graph-with-nan-check"));
}

TEST_CASE("an evaluation batch that does not fill the pipeline is one finding") {
  CHECK(check_example(k_newest,
                      "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --eval-iters 1 "
                      "--eval-global-batch-size 4")
          .rules(Severity::error) == "evaluation-batch-does-not-fill-pipeline");
}

TEST_CASE("layers given as the encoder's must divide into the stages too") {
  constexpr testing::RuleCase k_cases[] = {
    {k_newest, "--pipeline-model-parallel-size 4 --encoder-num-layers 6 without --num-layers",
     "layers-not-divisible-by-virtual-stages", true},
    {k_newest, "--pipeline-model-parallel-size 4 --encoder-num-layers 8 without --num-layers",
     "layers-not-divisible-by-virtual-stages", false},
  };
  testing::check_rule_cases(k_cases);
}

}  // namespace
}  // namespace trainplan::first_step_test
