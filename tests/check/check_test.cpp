#include <doctest/doctest.h>

#include <algorithm>

#include "base/error.hpp"
#include "check/examples.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

Example check_with_unknown(std::string_view flags, Word::State state) {
  Example example{input_from_example(flags)};
  Word& last = example.input.launches[0].argv.back();
  last.state = state;
  last.needs = "--env X=VALUE";
  example.checked = check_launch(example.input.launches[0], {.stack = "mindspeed"});
  return example;
}

bool left_unchecked(const Example& example, std::string_view rule) {
  return std::ranges::count(example.checked.unchecked, rule, &Unchecked::name) > 0;
}

}  // namespace

TEST_CASE("the stack is inferred from the entry script and the flags") {
  CHECK(check_example("", "").checked.stack().name == "mindspeed");
  CHECK(check_example("", "--o2-optimizer").checked.stack().name == "mindspeed-llm");
  CHECK(check_example("", "--tokenizer-type PretrainedFromHF").checked.stack().name == "mindspeed");
  CHECK(check_example("", "posttrain_gpt.py").checked.stack_reason == "the entry script");
  CHECK(check_example("megatron@0.12.1", "").checked.is_stack_stated);
  CHECK_THROWS_AS(check_example("megatron@9", ""), Error);
}

TEST_CASE("on GPUs, no flag makes a job one for Ascend") {
  const CheckOptions on_gpus{.device_stacks = k_megatron};
  CHECK(check_example("", "", on_gpus).checked.stack().name == "megatron");
  CHECK(check_example("", "", on_gpus).checked.stack_reason == "the device");
  CHECK(check_example("", "--swap-attention", on_gpus).checked.stack().name == "megatron");
  CHECK(check_example("", "--fp8-format hybrid --fp8-recipe blockwise", on_gpus).checked.stack().name == "megatron");
  CHECK(check_example("", "posttrain_gpt.py", on_gpus).checked.stack().name == "mindspeed-llm");
  CHECK(check_example("mindspeed", "", on_gpus).checked.stack().name == "mindspeed");
}

TEST_CASE("flags that fit no stack point to the feature that a fork would add") {
  const Example mixed = check_example("", "--o2-optimizer --compress-optimizer");
  REQUIRE(mixed.raises("flags-fit-no-stack"));
  CHECK(mixed.find("flags-fit-no-stack")->help ==
        "if your fork adds this feature, pass --with-feature compress-optimizer");
  const Example forked = check_example("", "--o2-optimizer --compress-optimizer",
                                       {.added_features = {"compress-optimizer"}});
  CHECK(forked.checked.stack().name == "mindspeed-llm");
  CHECK(forked.rules(Severity::error) == "");
}

TEST_CASE("an error on only some of the stacks that fit is a warning that names them") {
  const std::string_view flags = "--context-parallel-size 2 --use-flash-attn";
  REQUIRE(check_example("megatron", flags).checked.has(Severity::error));
  const Example inferred = check_example("", flags);
  CHECK(inferred.rules(Severity::error) == "");
  CHECK(std::ranges::any_of(inferred.checked.diagnostics,
                            [](const Diagnostic& found) { return found.message.starts_with("on megatron"); }));
}

TEST_CASE("an unknown value silences only the rules that read it") {
  const Example example = check_with_unknown("--min-lr 1 --tensor-model-parallel-size 3", Word::State::unknown);
  CHECK(example.checked.diagnostics.size() == 1);
  CHECK(left_unchecked(example, "world-size-not-divisible"));
  CHECK(example.checked.unchecked.front().needs == "--env X=VALUE");
}

TEST_CASE("an error hides the rules that it has silenced, and no others") {
  const std::string flags = "--num-experts 8 --disable-bias-linear --moe-layer-freq '[1 for i in range(8)]'";
  const Example alone = check_example("megatron", flags);
  REQUIRE_FALSE(alone.checked.unchecked.empty());
  const Example with_error = check_example("megatron", flags + " --min-lr 1");
  REQUIRE(with_error.checked.has(Severity::error));
  CHECK(with_error.checked.unchecked.size() == alone.checked.unchecked.size());

  for (const char* bad : {"--pipeline-model-parallel-size 4 --num-layers 7", "--tensor-model-parallel-size 0"}) {
    CHECK(check_example("mindspeed", bad).checked.unchecked.empty());
  }
}

TEST_CASE("no flag is reported as missing where a block of words is unknown") {
  const std::string_view flags = "--overlap-param-gather BLOCK without --hidden-size";
  CHECK(check_with_unknown(flags, Word::State::unknown_block).rules(Severity::error) == "");
  CHECK(check_with_unknown("NVTE_FUSED_ATTN=0 --use-flash-attn --transformer-impl transformer_engine BLOCK",
                           Word::State::unknown_block)
          .rules(Severity::error) == "");
  CHECK(check_example("mindspeed", "--overlap-param-gather without --hidden-size").checked.diagnostics.size() > 1);
}

TEST_CASE("a fragment needs no required flag, and its other faults still show") {
  const Example example = check_example("mindspeed", "--fp16 without --num-layers --hidden-size", {.is_partial = true});
  CHECK(example.checked.diagnostics.size() == 1);
  CHECK_FALSE(example.checked.unchecked.empty());
}

TEST_CASE("the fix that is offered leaves the fewest errors") {
  // 4 and 2 are as near, but only 2 also divides the heads.
  const Example example = check_example("mindspeed", "--tensor-model-parallel-size 3 --num-attention-heads 2");
  CHECK(example.find("world-size-not-divisible")->help == "set --tensor-model-parallel-size 2");
}

TEST_CASE("a stock defect stays in the verdict when its rule is ignored") {
  const Example open = check_example("mindspeed", "--compress-activation 0");
  CHECK(open.checked.open_stock_defects.size() == 1);
  const Example ignored = check_example("mindspeed", "--compress-activation 0",
                                        {.ignored = {"compress-activation-revalidated"}});
  CHECK(ignored.checked.open_stock_defects.empty());
  CHECK_FALSE(ignored.checked.starts_on_stock);
}

TEST_CASE("compression and swapping at their boundaries") {
  constexpr RuleCase k_cases[] = {
    {"mindspeed", "--compress-activation=-1", "compress-activation-malformed", true},
    {"mindspeed", "--compress-activation 1-2-3", "compress-activation-malformed", true},
    {"mindspeed", "--compress-activation '1, 2'", "compress-activation-malformed", false},
    {"mindspeed", "--compress-activation 1-99999999999999999999", "compress-activation-layer-out-of-range", true},
    {"mindspeed", "--compress-activation 1-8", "compress-activation-layer-out-of-range", false},
    {"mindspeed",
     "--compress-activation 0 --disable-bias-linear --eval-iters 5 --data-path d --split 100,0,0 "
     "without --mock-data",
     "compress-activation-evaluation", false},
    {"mindspeed", "--compress-optimizer --save c --save-interval 5 --ckpt-format torch", "compress-optimizer-with-save",
     false},
    {"mindspeed", "--swap-attention --swap-modules self_attention,mlp", "swap-modules-capture-mlp", false},
    {"mindspeed", "--swap-attention --swap-modules self_attention,mlp --recompute-num-layers 1",
     "swap-modules-capture-mlp", true},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("a finding's flags do not come in the order that a compiler happens to read them") {
  const Example example = check_example(
    "megatron",
    "WORLD_SIZE=6 --tensor-model-parallel-size 2 --context-parallel-size 1 --pipeline-model-parallel-size 2");
  REQUIRE(example.raises("world-size-not-divisible"));
  CHECK(example.find("world-size-not-divisible")->flags == std::vector<std::string>{"--context-parallel-size",
                                                                                    "--pipeline-model-parallel-size",
                                                                                    "--tensor-model-parallel-size"});
}
