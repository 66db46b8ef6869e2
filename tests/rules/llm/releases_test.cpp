// Where MindSpeed-LLM's own checks differ between its releases.

#include <doctest/doctest.h>

#include <string>

#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

constexpr std::string_view k_llm_2_2 = "mindspeed-llm@2.2.0";
constexpr std::string_view k_llm_2_3 = "mindspeed-llm@2.3.0";
constexpr std::string_view k_llm_26_0 = "mindspeed-llm@26.0.0";
constexpr std::string_view k_llm_26_1 = "mindspeed-llm@26.1.0";

/// Adds the flags to DeepSeek-V4's layers in its own model.
bool deepseek4_raises(std::string_view flags, std::string_view rule, std::string_view entry = "pretrain_deepseek4.py") {
  const std::string example =
    std::string(entry) +
    " --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec --multi-latent-attention --use-flash-attn "
    "--position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096 --q-lora-rank 256 " +
    std::string(flags);
  return check_example(k_llm_26_1, example).raises(rule);
}

}  // namespace

TEST_CASE("MindSpeed-LLM's checks begin and end with the right release") {
  constexpr std::string_view k_layer_list =
    "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --num-layer-list 4,4";
  constexpr std::string_view k_mtp_with_cp =
    "--mtp-num-layers 1 --position-embedding-type rope --context-parallel-size 2 --use-flash-attn";
  constexpr std::string_view k_indexer =
    "--enable-dsa-indexer --use-flash-attn --position-embedding-type rope --multi-latent-attention";
  constexpr std::string_view k_unsupported = "high-availability-with-unsupported-feature";
  static constexpr RuleCase k_cases[] = {
    {k_llm_2_2, k_layer_list, "num-layer-list-with-interleaving", true},
    {k_llm_2_3, k_layer_list, "num-layer-list-with-interleaving", false},
    {k_llm_26_1, "--pipeline-model-parallel-size 2 --num-layer-list 4,4 without --num-layers",
     "num-layer-list-wrong-sum", true},
    {k_llm_26_1, "--pipeline-model-parallel-size 2 --num-layer-list 1,1 without --num-layers",
     "num-layer-list-wrong-sum", false},
    {k_llm_2_3, k_mtp_with_cp, "mtp-with-context-parallel", true},
    {k_llm_26_0, k_mtp_with_cp, "mtp-with-context-parallel", false},
    {k_llm_2_3, k_indexer, "dsa-indexer-without-companions", false},
    {k_llm_26_0, k_indexer, "dsa-indexer-without-companions", true},
    {k_llm_26_1, k_indexer, "dsa-indexer-without-companions", false},
    {k_llm_2_2, "--enable-high-availability --swap-attention", k_unsupported, false},
    {k_llm_2_3, "--enable-high-availability --swap-attention", k_unsupported, true},
    {k_llm_2_3, "--enable-high-availability --disable-gloo-group", k_unsupported, false},
    {k_llm_26_0, "--enable-high-availability --disable-gloo-group", k_unsupported, true},
    {k_llm_2_2, "--neat-pack --reset-attention-mask", "neat-pack-without-mask-reset", true},
    {k_llm_2_3, "--neat-pack --reset-position-ids", "neat-pack-without-mask-reset", true},
    {k_llm_2_2, "posttrain_gpt.py --stage simpo", "posttraining-stage-unsupported", false},
    {k_llm_2_2, "posttrain_gpt.py --stage ray_grpo", "posttraining-stage-unsupported", true},
    {k_llm_2_3, "--routed-scaling-factor 3 --topk-group 3", "old-scaling-factor-miscopied", false},
    {k_llm_26_1, "--enable-hf2mg-convert --load glm --model-type-hf glm45-air", "conversion-model-type-unsupported",
     false},
    {k_llm_26_0, "--spec mindspeed_llm.tasks.models.spec.qwen3_next_spec layer_spec", "moe-spec-without-experts", true},
    {k_llm_26_1, "--spec mindspeed_llm.tasks.models.spec.qwen3_next_spec layer_spec", "moe-spec-without-experts",
     false},
    {k_llm_2_3, "--spec mindspeed_llm.tasks.models.spec.longcat_spec layer_spec", "spec-not-in-release", true},
    {k_llm_26_1, "--mtp-spec mindspeed_llm.tasks.models.spec.deepseek_4_spec mtp_spec", "spec-not-in-release", true},
    {k_llm_26_0, "--use-global-aux-loss --pipeline-model-parallel-size 1", "patch-collision", false},
    {k_llm_26_1, "--use-global-aux-loss --pipeline-model-parallel-size 1", "patch-collision", true},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("on MindSpeed-LLM 2.2 only DualPipeV needs a spec for prediction layers") {
  const auto raises = [](std::string_view stack, const std::string& flags) {
    return check_example(stack,
                         "--pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
                         "--position-embedding-type rope --mtp-num-layers 1 " +
                           flags)
      .raises("dualpipev-mtp-without-spec");
  };
  CHECK(raises(k_llm_2_2, "--schedules-method dualpipev --num-experts 8 --disable-bias-linear"));
  CHECK_FALSE(raises(k_llm_2_2, "--num-experts 8 --disable-bias-linear"));
  CHECK_FALSE(
    raises(k_llm_2_2, "--schedules-method dualpipev --spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec"));
  CHECK_FALSE(raises(k_llm_2_3, "--schedules-method dualpipev"));
}

TEST_CASE("Qwen3-Next's separate projections matter only where a full attention layer is built") {
  constexpr std::string_view k_rule = "qwen3-next-with-fused-qkv";
  static constexpr RuleCase k_cases[] = {
    {k_llm_26_1, "--spec mindspeed_llm.tasks.models.spec.qwen3_next_spec layer_spec", k_rule, true},
    {k_llm_26_1, "--full-attention-interval 8", k_rule, true},
    {k_llm_26_1, "--full-attention-interval 8 --noop-layers 7", k_rule, false},
    {k_llm_26_1, "--spec mindspeed_llm.tasks.models.spec.qwen3_next_spec layer_spec --full-attention-interval 9",
     k_rule, false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("Muon's gathers fail only where MindSpeed-LLM's schedule starts them") {
  const auto raises = [](std::string_view stack, const std::string& flags) {
    return check_example(stack,
                         "--optimizer muon --use-distributed-optimizer --overlap-grad-reduce "
                         "--overlap-param-gather --pipeline-model-parallel-size " +
                           flags)
      .raises("llm-muon-with-aligned-param-gather");
  };
  CHECK(raises(k_llm_26_1, "2 --pipeline-model-parallel-layout 'Ett|tt|tt|ttL'"));
  CHECK_FALSE(raises("mindspeed@26.1.0", "2 --pipeline-model-parallel-layout 'Ett|tt|tt|ttL'"));
  CHECK_FALSE(raises(k_llm_26_1, "2 --num-layers-per-virtual-pipeline-stage 1"));
  CHECK_FALSE(raises(k_llm_26_1, "4 --num-layers-per-virtual-pipeline-stage 1 --no-align-param-gather"));
}

TEST_CASE("MindSpeed-LLM 26.1 saves only layers of one kind in Megatron's default format") {
  constexpr std::string_view k_rule = "unlike-layers-with-distributed-checkpoint";
  static constexpr RuleCase k_cases[] = {
    {k_llm_26_1, "--save out --save-interval 50 --pipeline-model-parallel-size 2 --num-layer-list 3,5", k_rule, true},
    {k_llm_26_1, "--save out --save-interval 50 --pipeline-model-parallel-size 2 --num-layer-list 4,4", k_rule, false},
    {k_llm_26_1, "--save out --save-interval 50 --num-experts 8 --first-k-dense-replace -1", k_rule, false},
    {k_llm_26_1, "--save out --save-interval 50 --num-experts 8 --first-k-dense-replace 1 --moe-layer-freq 2", k_rule,
     false},
    {k_llm_26_1, "--save out --save-interval 50 --full-attention-interval 4", k_rule, true},
    {k_llm_26_1, "--save out --save-interval 50 --num-experts 8 --n-hash-layers 3", k_rule, true},
    {k_llm_26_1, "--full-attention-interval 4", k_rule, false},
  };
  check_rule_cases(k_cases);
  CHECK(deepseek4_raises("--save out --save-interval 50 --compress-ratios 0 0 0 0 0 0 0 128", k_rule));
  CHECK_FALSE(deepseek4_raises("--save out --save-interval 50 --compress-ratios 0 0 0 0 0 0 0 1 128", k_rule));
}

TEST_CASE("DeepSeek-V4's noop layers look up no compression ratio") {
  CHECK(deepseek4_raises("--compress-ratios 0 0 0 0 0 0 0", "compress-ratios-too-few"));
  CHECK_FALSE(deepseek4_raises("--compress-ratios 0 0 0 0 0 0 0 --noop-layers 7", "compress-ratios-too-few"));
  CHECK_FALSE(
    deepseek4_raises("--compress-ratios 0 0 0 0 0 0 0 4 --noop-layers 7", "compress-ratio-4-without-indexer"));
}

TEST_CASE("fine-tuning builds the DeepSeek-V4 model by its prompt type") {
  constexpr std::string_view k_rule = "deepseek4-layers-in-gpt-model";
  CHECK(deepseek4_raises("--stage sft --prompt-type deepseek3", k_rule, "posttrain_gpt.py"));
  CHECK_FALSE(deepseek4_raises("--stage sft --prompt-type deepseek4", k_rule, "posttrain_gpt.py"));
  CHECK_FALSE(deepseek4_raises("", k_rule, "our_pretrain_gpt.py"));
}

TEST_CASE("DeepSeek-V4's positions pass Megatron's check for multi-token prediction") {
  const Example example = check_example(k_llm_26_1, "--position-embedding-type deepseek4 --mtp-num-layers 1");
  CHECK(example.rules(Severity::error) == "");
}

TEST_CASE("from 26.1 the edge of a U-shaped split may have fewer devices than a stage") {
  constexpr std::string_view k_edge =
    "WORLD_SIZE=12 --layerwise-disaggregated-training --tensor-model-parallel-size 8 --pipeline-model-parallel-size 2";
  CHECK(check_example(k_llm_26_0, k_edge).rules(Severity::error) != "");
  CHECK(check_example(k_llm_26_1, k_edge).rules(Severity::error) == "");
}
