// Swap-attention's policy, and the boundaries of the checks on the memory-saving features.

#include <doctest/doctest.h>

#include <algorithm>

#include "base/limits.hpp"
#include "flags/handles.hpp"
#include "job/swap_policy.hpp"
#include "support/example.hpp"

namespace trainplan::memory_test {
namespace {

using testing::check_example;
using testing::check_rule_cases;
using testing::Example;
using testing::RuleCase;

/// A character for each local layer index, `-` for a gap, and a blank between chunks.
std::string spelt(const std::vector<std::vector<std::int64_t>>& chunks) {
  std::string text;
  for (const std::vector<std::int64_t>& chunk : chunks) {
    text += text.empty() ? "" : " ";
    for (const std::int64_t layer : chunk) {
      text += layer == SwapPolicy::k_gap ? "-" : std::to_string(layer);
    }
  }
  return text;
}

struct PolicyCase {
  std::string_view name;
  std::string flags;
  /// For each pipeline rank.
  std::vector<std::string> swap;
  /// Where it differs from what is swapped.
  std::vector<std::string> recompute;
};

}  // namespace

TEST_CASE("the swap policy is that of MindSpeed's own unit test") {
  const std::string two_stages = "--pipeline-model-parallel-size 2 ";
  const std::string per_rank = "--enable-recompute-layers-per-pp-rank --num-layers-per-virtual-pipeline-stage ";
  const PolicyCase cases[] = {
    {"swap-test-1", "", {"01234567"}, {"0123"}},
    {"swap-test-2", two_stages, {"0123", "0123"}, {}},
    {"swap-test-3", two_stages + "--noop-layers 0,7", {"-123", "012-"}, {}},
    {"swap-test-4", two_stages + per_rank + "1 --noop-layers 0,7", {"- 0 0 0", "0 0 0 -"}, {}},
    {"swap-test-5",
     two_stages + "--num-layers-per-virtual-pipeline-stage 1 --noop-layers 0,7 --recompute-num-layers 1",
     {"- 0 0 0", "0 0 0 -"},
     {}},
    {"swap-test-6", two_stages + per_rank + "2 --noop-layers 0,1,6,7", {"-- 01", "01 --"}, {}},
    {"swap-test-7",
     per_rank + "2 --num-layers 16 --pipeline-model-parallel-size 4 --noop-layers 0,7",
     {"-1 01", "01 01", "01 01", "0- 01"},
     {}},
  };
  for (const PolicyCase& row : cases) {
    INFO(std::string(row.name));
    const Example example = check_example(
      "mindspeed", "--swap-attention --use-flash-attn --disable-bias-linear --recompute-num-layers 4 " + row.flags);
    REQUIRE(example.rules(Severity::error) == "");
    Reader c(example.checked.resolution);
    for (std::size_t rank = 0; rank < row.swap.size(); ++rank) {
      const SwapPolicy policy = solve_swap_policy(c, rank);
      CHECK(spelt(policy.swap) == row.swap[rank]);
      CHECK(spelt(policy.recompute) == (row.recompute.empty() ? row.swap : row.recompute)[rank]);
    }
  }
}

TEST_CASE("--compress-activation expands its list") {
  const auto layers = [](const std::string& list) {
    const Example example = check_example("mindspeed", "--compress-activation " + list);
    return Reader(example.checked.resolution).integers(flag::compress_activation);
  };
  CHECK(layers("0") == std::vector<Int>{1, 2, 3, 4, 5, 6, 7, 8});
  CHECK(layers("1-3,5") == std::vector<Int>{1, 2, 3, 5});
  CHECK(layers("5-3,2") == std::vector<Int>{2});
  CHECK(std::ssize(layers("1-9223372036854775807")) == limits::k_layers);
}

TEST_CASE("the memory features' checks have exact boundaries") {
  static constexpr RuleCase k_cases[] = {
    {"mindspeed", "--compress-activation 1-2-3", "compress-activation-malformed", true},
    {"mindspeed", "--compress-activation 1.5", "compress-activation-malformed", true},
    {"mindspeed", "--compress-activation '1, 2 - 3'", "compress-activation-malformed", false},
    {"mindspeed", "--compress-activation 3-3", "compress-activation-reversed-range", false},
    {"mindspeed", "--compress-activation 1-4,4-8", "compress-activation-layer-repeated", true},
    {"mindspeed", "--compress-activation 1-4,5-8", "compress-activation-layer-repeated", false},
    {"mindspeed", "--compress-activation 1-8", "compress-activation-layer-out-of-range", false},
    {"mindspeed", "--compress-activation 0-7", "compress-activation-layer-out-of-range", true},
    {"mindspeed", "--compress-optimizer --quant-states fp8", "compress-optimizer-not-applied", true},
    {"mindspeed", "--compress-optimizer --quant-grads --save out --save-interval 50", "compress-optimizer-with-save",
     false},
    {"mindspeed", "--compress-optimizer --save out --save-interval 50", "compress-optimizer-with-save", true},
    {"mindspeed", "--compress-optimizer --save out --save-interval 50 --ckpt-format torch",
     "compress-optimizer-with-save", false},
    {"mindspeed", "--compress-dense level0 --num-experts 8 --disable-bias-linear --optimization-level 1",
     "compress-dense-with-sequential-experts", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("--compress-optimizer requires the three HANS operators") {
  const Example example = check_example("mindspeed", "--compress-optimizer");
  for (const char* name : {"npu_hans_encode", "npu_hans_decode", "empty_with_swapped_memory"}) {
    CHECK(std::ranges::count(example.checked.resolution.requirements, std::string("torch_npu.") + name) == 1);
  }
}

}  // namespace trainplan::memory_test
