// Where MindSpeed's attention, optimizer and memory features differ between releases.

#include <doctest/doctest.h>

#include <string>

#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("before 26.0 the Transformer Engine layers share the local attention") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed@2.3.0", "--transformer-impl transformer_engine", "transformer-engine-without-flash-attention", false},
    {"mindspeed@2.3.0", "--transformer-impl transformer_engine --reset-attention-mask",
     "packed-documents-without-flash-attention", true},
    {"mindspeed@26.1.0", "--transformer-impl transformer_engine --reset-attention-mask",
     "packed-documents-without-flash-attention", false},
    {"mindspeed@2.2.0",
     "--transformer-impl transformer_engine --context-parallel-size 2 --context-parallel-algo ulysses_cp_algo "
     "--context-parallel-kv-cache-policy full",
     "ulysses-kv-cache-without-repeated-heads", true},
    {"mindspeed@26.0.0", "--transformer-impl transformer_engine --use-flash-attn", "engine-layer-norm-cannot-run",
     false},
    {"mindspeed-llm@2.2.0", "--reset-attention-mask", "packed-documents-without-flash-attention", false},
    {"mindspeed@2.2.0", "--reset-attention-mask --context-parallel-size 2", "packed-causal-cp-without-variable-lengths",
     false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("MindSpeed 2.2 picks the layers for norm recomputation across a whole stage") {
  const std::string flags =
    "--recompute-norm --recompute-granularity full --recompute-method block --recompute-num-layers 1 "
    "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2";
  CHECK(check_example("mindspeed@2.2.0", flags).raises("recompute-norm-in-recomputed-layer"));
  CHECK_FALSE(check_example("mindspeed@2.3.0", flags).raises("recompute-norm-in-recomputed-layer"));
}

TEST_CASE("the optimizers' checks follow the release") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed@2.3.0", "--swap-optimizer --use-distributed-optimizer without --bf16",
     "swap-optimizer-step-without-state", true},
    {"mindspeed@2.3.0", "--swap-optimizer --optimizer sgd", "swap-optimizer-step-without-state", false},
    {"mindspeed@26.1.0", "--swap-optimizer --optimizer muon", "swap-optimizer-without-distributed-optimizer", true},
    {"mindspeed@26.1.0", "--swap-optimizer --optimizer dist_muon", "swap-optimizer-without-distributed-optimizer",
     false},
    {"mindspeed-llm@26.1.0", "--swap-optimizer --optimizer muon --use-distributed-optimizer",
     "swap-optimizer-without-distributed-optimizer", false},
    {"mindspeed@26.1.0", "--swap-optimizer --use-distributed-optimizer --quant-states fp8",
     "swap-optimizer-with-another-adam", false},
    {"mindspeed-llm@26.1.0", "--quant-grads", "quant-grads-with-fused-accumulation", false},
    {"mindspeed-llm@26.1.0", "--quant-grads", "patch-collision", false},
    {"mindspeed@26.1.0", "--optimizer muon --muon-num-ns-steps 1", "ascend-muon-iteration-invalid", false},
    {"mindspeed@26.1.0", "--optimizer muon --muon-num-ns-steps 0", "ascend-muon-iteration-invalid", true},
    {"mindspeed@26.1.0", "--optimizer muon --muon-coefficient-type custom", "ascend-muon-iteration-invalid", true},
    {"mindspeed@26.1.0", "--qat-scheme w8a16-mxfp8-moe-only", "qat-scheme-skips-linear-layers", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("the lists for HCCL take commas and more groups from 26.1 on") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed@26.0.0", "--hccl-group-buffer dp:200,tp:300", "hccl-group-buffer-malformed", true},
    {"mindspeed@26.1.0", "--hccl-group-buffer dp:200,ep:300", "hccl-group-buffer-malformed", false},
    {"mindspeed@26.1.0", "--hccl-op-mode 'dp:2;tp:2,cp:2'", "hccl-op-mode-malformed", true},
    {"mindspeed-llm@26.1.0", "--hccl-op-mode 'tp_ep_mp:2;default_group:2'", "hccl-op-mode-malformed", false},
    {"mindspeed@26.1.0", "--hccl-op-mode dp:0", "hccl-op-mode-malformed", true},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("a layout with virtual stages leaves their size unknown to the features that need it") {
  const auto errors = [](std::string_view stack, const std::string& layout, const std::string& feature) {
    return check_example(stack, "--use-flash-attn --pipeline-model-parallel-size 2 --pipeline-model-parallel-layout '" +
                                  layout + "' " + feature)
      .rules(Severity::error);
  };
  for (const std::string_view stack : {"mindspeed@26.1.0", "mindspeed-llm@26.1.0"}) {
    CHECK(errors(stack, "Ett|tt|tt|ttL", "--swap-attention") == "swap-attention-virtual-stage-count");
    CHECK(errors(stack, "Ett|tt|tt|ttL", "--recompute-activation-function") ==
          "recompute-activation-with-virtual-stage-count");
    CHECK(errors(stack, "Ett|tt|tt|ttL", "--recompute-norm").ends_with("with-virtual-stage-count"));
    CHECK(errors(stack, "Et*4|t*4L", "--recompute-norm --recompute-activation-function") == "");
    CHECK(errors(stack, "Et*4||t*4|L", "") == "pipeline-layout-with-empty-stage");
  }
}

TEST_CASE("--swap-layer-input cannot follow DualPipeV's two chunks either") {
  CHECK(check_example("mindspeed@26.1.0",
                      "--swap-layer-input --recompute-granularity full --recompute-method uniform "
                      "--recompute-num-layers 1 --schedules-method dualpipev --pipeline-model-parallel-size 2 "
                      "--untie-embeddings-and-output-weights")
          .raises("swap-layer-input-with-several-chunks"));
}

TEST_CASE("--swap-layer-input needs a checkpoint on all but a stage's last layer") {
  const auto raises = [](const std::string& flags) {
    return check_example("mindspeed@26.1.0",
                         "--swap-layer-input --recompute-granularity full --recompute-method block " + flags)
      .raises("swap-layer-input-without-full-recompute");
  };
  CHECK(raises("--recompute-num-layers 6"));
  CHECK_FALSE(raises("--recompute-num-layers 7"));
  CHECK_FALSE(raises("--recompute-num-layers 6 --noop-layers 7"));
  CHECK_FALSE(raises("--recompute-num-layers 3 --pipeline-model-parallel-size 2"));
  CHECK(raises("--recompute-num-layers 8 --swap-attention --use-flash-attn"));
  CHECK_FALSE(raises("--recompute-num-layers 1 --optimization-level 1"));
}

TEST_CASE("--ttp-enabled needs two halves of a data-parallel group") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed@26.1.0", "--ttp-enabled --use-distributed-optimizer --tensor-model-parallel-size 8",
     "ttp-without-replicas", true},
    {"mindspeed@26.1.0", "--ttp-enabled --use-distributed-optimizer --context-parallel-size 8", "ttp-without-replicas",
     false},
    {"mindspeed@26.1.0",
     "--ttp-enabled --use-distributed-optimizer --num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear",
     "ttp-without-replicas", true},
    {"mindspeed@26.1.0", "--ttp-enabled --ttp-server-port 65536", "ttp-setting-out-of-range", true},
    {"mindspeed@26.1.0", "TTP_SERVER_PORT=29500 --ttp-enabled --ttp-server-port 0", "ttp-setting-out-of-range", false},
  };
  check_rule_cases(k_cases);
}
