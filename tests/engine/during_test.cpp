// A rule finds nothing in a job that leaves out the rule's part.

#include "engine/during.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "support/example.hpp"

namespace trainplan::during_test {
namespace {

TEST_CASE("a rule holds only where its part of the job runs") {
  const auto raises = [](std::string_view rule, const std::string& example) {
    return testing::check_example("megatron@0.12.1", example).raises(rule);
  };
  const std::string in_forward = "--num-experts 2 --moe-router-topk 4 --disable-bias-linear";
  CHECK(raises("router-topk-out-of-range", in_forward + " --eval-iters 0"));
  CHECK(raises("router-topk-out-of-range", in_forward + " --skip-train --eval-iters 1"));
  CHECK_FALSE(raises("router-topk-out-of-range", in_forward + " --skip-train --eval-iters 0"));
  CHECK_FALSE(raises("router-topk-out-of-range", in_forward + " --ckpt-convert-format torch"));

  CHECK(raises("interval-zero", "--log-interval 0"));
  CHECK_FALSE(raises("interval-zero", "--log-interval 0 --skip-train --eval-iters 1"));

  const std::string in_saving = "--async-save --ckpt-format torch --save-interval 5";
  CHECK(raises("async-save-without-torch-dist", in_saving + " --save out"));
  CHECK_FALSE(raises("async-save-without-torch-dist", in_saving));
  CHECK_FALSE(raises("async-save-without-torch-dist", in_saving + " --save out --skip-train"));
}

TEST_CASE("a part in doubt leaves unchecked only the rules that found something") {
  const auto is_unchecked = [](const std::string& flags) {
    const testing::Example example = testing::check_text(
      "job.sh",
      "torchrun --nproc_per_node 1 pretrain_gpt.py --num-layers 2 --hidden-size 64 --num-attention-heads 4 "
      "--micro-batch-size 1 --seq-length 16 --max-position-embeddings 16 --disable-bias-linear --num-experts 2 "
      "--skip-train --eval-iters \"$(count)\" " +
        flags);
    CHECK_FALSE(example.raises("router-topk-out-of-range"));
    return std::ranges::count(example.checked.unchecked, "router-topk-out-of-range", &Unchecked::name) > 0;
  };
  CHECK(is_unchecked("--moe-router-topk 4"));
  CHECK_FALSE(is_unchecked("--moe-router-topk 2"));
}

}  // namespace
}  // namespace trainplan::during_test
