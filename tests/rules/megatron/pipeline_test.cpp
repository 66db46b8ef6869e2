#include <doctest/doctest.h>
#include <fmt/core.h>

#include <string>

#include "support/example.hpp"

namespace trainplan::megatron_pipeline_test {
namespace {

/// The errors of a job with these flags, separated by blanks.
std::string errors(std::string_view stack, const std::string& flags) {
  return testing::check_example(stack, flags).rules(Severity::error);
}

std::string mtp_errors(std::string_view stack, int ranks, int depths, std::string_view layout) {
  return errors(stack, fmt::format("--position-embedding-type rope --pipeline-model-parallel-size {} "
                                   "--mtp-num-layers {} --pipeline-model-parallel-layout '{}'",
                                   ranks, depths, layout));
}

TEST_CASE("each release has its own places for a layout's prediction layers") {
  const std::string misplaced = "pipeline-layout-mtp-misplaced";
  CHECK(mtp_errors("megatron@0.13.1", 2, 1, "Et*4|t*4L") == "");
  CHECK(mtp_errors("megatron@0.13.1", 2, 1, "Et*4|t*4mL") == misplaced);
  CHECK(mtp_errors("megatron@0.14.0", 2, 1, "Et*4|t*4L") == misplaced);
  CHECK(mtp_errors("megatron@0.14.0", 2, 1, "Et*8m|L") == "");
  CHECK(mtp_errors("megatron@0.15.3", 2, 1, "Et*8m|L") == misplaced);
  CHECK(mtp_errors("megatron@0.15.3", 2, 1, "Et*8|mL") == "");
  CHECK(mtp_errors("megatron@0.16.1", 2, 1, "Et*8m|L") == "");
  CHECK(mtp_errors("megatron@0.19.0", 2, 2, "Et*8m|mL") == misplaced);
  CHECK(mtp_errors("megatron@0.19.0", 2, 1, "Et*7|mtL") == misplaced);
  CHECK(mtp_errors("megatron@0.19.0", 2, 1, "Et*4|t*4m||L") == misplaced);
  CHECK(mtp_errors("megatron@0.19.0", 2, 1, "Et*4|t*4|m|L") == "");
}

TEST_CASE("one fault in a layout or a pattern gives one error") {
  const std::string two = "--pipeline-model-parallel-size 2 ";
  const std::string layout = two + "--pipeline-model-parallel-layout ";
  for (const char* stack : {"megatron@0.13.1", "megatron@0.19.0", "mindspeed@26.1.0"}) {
    INFO(stack);
    CHECK(errors(stack, layout + "'Et*4|t*4X'") == "pipeline-layout-malformed");
    CHECK(errors(stack, layout + "'Et*4|t*4L|'") == "pipeline-layout-not-divisible-by-pp");
    CHECK(errors(stack, layout + "'Et*4|t*4L' --account-for-loss-in-pipeline-split") ==
          "pipeline-layout-with-uneven-stages");
    CHECK(errors(stack, layout + "'Et*4|t*4L' --num-virtual-stages-per-pipeline-rank 3") ==
          "pipeline-layout-with-virtual-stage-flag");
    CHECK(errors(stack, layout + "'Ett|tt|tt|ttL' --no-overlap-p2p-communication") ==
          "two-stage-interleaving-without-p2p-overlap");
    CHECK(errors(stack, "--pipeline-model-parallel-layout 'Et*4|t*4L'") == "virtual-stages-without-pipeline");
  }
  const std::string pattern = two + "--hybrid-layer-pattern ";
  CHECK(errors("megatron@0.19.0", pattern + "'M*M*|M*M*' --num-layers-per-virtual-pipeline-stage 3") ==
        "hybrid-pattern-with-other-split");
  CHECK(errors("megatron@0.19.0", pattern + "'M*M*|M*|M*'") == "hybrid-stages-not-divisible-by-pp");
  CHECK(errors("megatron@0.19.0", pattern + "'M*M*M'") == "layers-not-divisible-by-virtual-stages");
}

TEST_CASE("MindSpeed-LLM lets a layout of two stages override the size of a virtual stage") {
  const std::string flags =
    "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --pipeline-model-parallel-layout ";
  CHECK(errors("mindspeed-llm@26.1.0", flags + "'Et*3|t*5L'") == "");
  CHECK(errors("mindspeed-llm@26.1.0", flags + "'Ett|tt|tt|ttL'") == "pipeline-layout-with-virtual-stage-flag");
  CHECK(errors("mindspeed@26.1.0", flags + "'Et*3|t*5L'") == "pipeline-layout-with-virtual-stage-flag");
}

TEST_CASE("the rules on pipelines and groups change between releases") {
  constexpr std::string_view k_short_ends =
    "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 4 --decoder-last-pipeline-num-layers 2";
  constexpr std::string_view k_instances =
    "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 8 "
    "--use-distributed-optimizer --num-distributed-optimizer-instances 2";
  constexpr std::string_view k_blackwell =
    "CUDA_DEVICE_MAX_CONNECTIONS=32 --tensor-model-parallel-size 2 --fp8-recipe mxfp8";
  constexpr testing::RuleCase k_cases[] = {
    {"megatron@0.13.1", "--num-virtual-stages-per-pipeline-rank 1", "virtual-stages-without-pipeline", true},
    {"megatron@0.14.0", "--num-virtual-stages-per-pipeline-rank 1", "virtual-stages-without-pipeline", false},
    {"megatron@0.15.3", k_short_ends, "stage-sizes-differ-from-layers", true},
    {"megatron@0.16.1", k_short_ends, "uneven-stages-leave-remainder", true},
    {"megatron@0.16.1", "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 8",
     "uneven-stages-leave-remainder", true},
    {"megatron@0.12.1", k_instances, "optimizer-instances-do-not-divide-dp", false},
    {"megatron@0.13.1", k_instances, "optimizer-instances-do-not-divide-dp", true},
    {"megatron@0.12.1", k_blackwell, "device-connections-not-one", true},
    {"megatron@0.13.1", k_blackwell, "device-connections-not-one", false},
    {"megatron@0.13.1", k_blackwell, "device-connections-need-blackwell", true},
    {"megatron@0.12.1", "CUDA_DEVICE_MAX_CONNECTIONS=8 --context-parallel-size 2", "device-connections-not-one", false},
    {"megatron@0.13.1", "CUDA_DEVICE_MAX_CONNECTIONS=8 --context-parallel-size 2", "device-connections-not-one", true},
    {"megatron@0.19.0", "--tensor-parallel-num-weight-shards 3", "world-size-not-divisible", true},
    {"megatron@0.19.0", "--expert-tensor-parallel-num-weight-shards 3", "expert-grid-does-not-divide-stage", true},
    {"megatron@0.17.1", "--hybrid-layer-pattern MDMDMDMD", "hybrid-pattern-malformed", true},
    {"megatron@0.18.2", "--hybrid-layer-pattern MDMDMDMD", "hybrid-pattern-malformed", false},
    {"megatron@0.18.2", "--hybrid-layer-pattern 'MDMDMDM*'", "hybrid-pattern-malformed", true},
    {"megatron@0.19.0", "--hybrid-layer-pattern 'M*M*M*M*/M*/MM'", "hybrid-pattern-malformed", true},
    {"megatron@0.19.0", "--hybrid-layer-pattern 'M*M*M*M*//'", "hybrid-pattern-malformed", false},
    {"megatron@0.19.0", "--hybrid-override-pattern 'M*M*M*M?'", "hybrid-pattern-malformed", true},
    {"megatron@0.19.0", "pretrain_mamba.py --hybrid-layer-pattern MMMMMMMM --mamba-num-heads 12",
     "mamba-shape-not-divisible", true},
    {"megatron@0.19.0", "pretrain_mamba.py --hybrid-layer-pattern MMMMMMMM --mamba-num-heads 24",
     "mamba-shape-not-divisible", false},
  };
  testing::check_rule_cases(k_cases);
}

}  // namespace
}  // namespace trainplan::megatron_pipeline_test
