// Boundaries of the checks on MindSpeed's optimizers, process groups and tools.

#include <doctest/doctest.h>

#include <string>

#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("the optimizers' checks have exact boundaries") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed", "--ema-decay 1", "ema-decay-out-of-range", false},
    {"mindspeed", "--ema-decay 1.1", "ema-decay-out-of-range", true},
    {"mindspeed", "--ema-decay -1", "ema-decay-out-of-range", false},
    {"mindspeed", "--ema-decay -1 --optimizer-selection fused_ema_adamw", "ema-decay-out-of-range", true},
    {"mindspeed",
     "--optimizer-selection fused_ema_adamw --save out --save-interval 50 --pipeline-model-parallel-size 4 "
     "--num-layers-per-virtual-pipeline-stage 1",
     "ema-adamw-with-distributed-checkpoint", false},
    {"mindspeed", "--pipeline-model-parallel-size 4 --virtual-optimizer 2", "virtual-optimizer-sizes-do-not-match-pp",
     false},
    {"mindspeed", "--virtual-optimizer 2 2", "virtual-optimizer-sizes-do-not-match-pp", true},
    {"mindspeed", "--virtual-optimizer 2 2 --optimization-level 1", "virtual-optimizer-sizes-do-not-match-pp", false},
    {"mindspeed", "--virtual-optimizer all --optimizer sgd", "virtual-optimizer-ignored", true},
    {"mindspeed-llm", "--virtual-optimizer all --o2-optimizer", "virtual-optimizer-ignored", true},
    {"mindspeed", "--swap-optimizer --use-distributed-optimizer --quant-states fp8", "swap-optimizer-with-another-adam",
     true},
    {"mindspeed", "--swap-optimizer --use-distributed-optimizer --save out --save-interval 50 --no-save-optim",
     "swap-optimizer-with-distributed-checkpoint", false},
    {"mindspeed", "--swap-optimizer --use-distributed-optimizer --save out --save-interval 50 --skip-train",
     "swap-optimizer-with-distributed-checkpoint", false},
    {"mindspeed", "--optimizer-selection fused_ema_adamw --save out --save-interval 50 --skip-train",
     "ema-adamw-with-distributed-checkpoint", false},
    {"mindspeed-llm", "--swap-optimizer --use-distributed-optimizer --save out --save-interval 50 --disable-gloo-group",
     "optimizer-still-needs-gloo", true},
    {"mindspeed", "--quant-states fp8 --quant-grads", "quantized-optimizer-overrides-selection", false},
    {"mindspeed", "--use-distributed-optimizer --param-and-grad-buffer-pad 2", "buffer-pad-below-one-parameter", false},
    {"mindspeed", "--use-distributed-optimizer --param-and-grad-buffer-pad 2 without --bf16",
     "buffer-pad-below-one-parameter", true},
    {"mindspeed", "--param-and-grad-buffer-pad 0", "buffer-pad-negative", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("Gloo matters only where a save gathers the optimizer's state") {
  const auto fails = [](const std::string& flags) {
    return check_example("mindspeed", "--disable-gloo-group --hccl-slice-size 0 " + flags)
      .raises("hccl-slice-size-zero");
  };
  const std::string saves = "--use-distributed-optimizer --save out --save-interval 50";
  CHECK(fails(saves + " --ckpt-format torch"));
  CHECK(fails(saves + " --no-ckpt-fully-parallel-save"));
  CHECK_FALSE(fails(saves));
  CHECK_FALSE(fails(saves + " --ckpt-format torch --skip-train"));
  CHECK_FALSE(fails(saves + " --ckpt-format torch --no-save-optim"));
  CHECK_FALSE(fails("--use-distributed-optimizer --ckpt-format torch"));
  CHECK_FALSE(fails("--save out --save-interval 50 --ckpt-format torch"));
}

TEST_CASE("lists of buffer sizes and priorities are read as upstream reads them") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed", "--hccl-group-buffer ' dp : 2 00;tp:+3'", "hccl-group-buffer-malformed", false},
    {"mindspeed", "--hccl-group-buffer dp:99999999999999999999", "hccl-group-buffer-malformed", false},
    {"mindspeed", "--hccl-group-buffer 'dp:200;'", "hccl-group-buffer-malformed", true},
    {"mindspeed", "--hccl-group-buffer dp:200,tp:300", "hccl-group-buffer-malformed", true},
    {"mindspeed", "--hccl-group-buffer dp:0", "hccl-group-buffer-malformed", true},
    {"mindspeed", "--hccl-group-buffer dp:1.5", "hccl-group-buffer-malformed", true},
    {"mindspeed", "--aiqos --aiqos-mode manual --aiqos-schedule '{}'", "aiqos-schedule-malformed", false},
    {"mindspeed", "--aiqos --aiqos-mode manual --aiqos-schedule '{ dp-cp: HIGH , tp:low}'", "aiqos-schedule-malformed",
     false},
    {"mindspeed", "--aiqos --aiqos-mode manual --aiqos-schedule '{tp :low}'", "aiqos-schedule-malformed", true},
    {"mindspeed", "--aiqos --aiqos-mode manual --aiqos-schedule '{tp:low,}'", "aiqos-schedule-malformed", true},
    {"mindspeed", "--aiqos --aiqos-mode manual --aiqos-schedule '{'", "aiqos-schedule-malformed", true},
    {"mindspeed", "--aiqos --aiqos-mode AUTO", "aiqos-mode-unknown", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("two optimizers that replace one step are an error, unless one is forced") {
  CHECK(check_example("mindspeed", "--swap-optimizer --use-distributed-optimizer --virtual-optimizer all")
          .rules(Severity::error) != "");
  for (const char* stack : {"mindspeed", "mindspeed-llm"}) {
    CHECK(check_example(stack, "--reuse-fp32-param --quant-states fp8 --quant-grads").rules(Severity::error) == "");
  }
}
