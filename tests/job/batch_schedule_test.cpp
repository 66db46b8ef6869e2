#include "job/batch_schedule.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <string>
#include <string_view>

#include "job/rampup.hpp"
#include "support/example.hpp"

namespace trainplan::batch_schedule_test {
namespace {

testing::Example scheduled(std::string_view schedule, std::string_view length = "--train-samples 100000") {
  return testing::check_example(
    "megatron@0.19.0",
    fmt::format("--step-batch-size-schedule '{}' {} without --train-iters --global-batch-size", schedule, length));
}

/// As SAMPLES:BATCH pairs.
std::string taken_by(const testing::Example& example) {
  Reader c(example.checked.resolution);
  std::string text;
  for (const auto& [consumed, batch] : scheduled_batches(c)) {
    text += fmt::format("{}{}:{}", text.empty() ? "" : " ", consumed, batch);
  }
  return text;
}

TEST_CASE("a schedule counts tokens, in any order and with suffixes") {
  CHECK(taken_by(scheduled("0:16 1M:32")) == "0:16 256:32");
  CHECK(taken_by(scheduled("0.01b:0.064K,0:16")) == "0:16 2448:64");
  CHECK(taken_by(scheduled("4095:8")) == "0:8");
}

TEST_CASE("a run steps over a stage that is shorter than a batch, and never sees those after its end") {
  CHECK(taken_by(scheduled("0:64 8192:20 16384:128")) == "0:64 64:128");
  CHECK(taken_by(scheduled("0:16 1M:32", "--train-samples 256")) == "0:16");
  CHECK(taken_by(scheduled("0:16 1M:32", "--train-samples 257")) == "0:16 256:32");
  CHECK(taken_by(scheduled("0:16 1M:32", "--train-iters 16")) == "0:16");
  CHECK(taken_by(scheduled("0:16 1M:32", "--train-iters 17")) == "0:16 256:32");
}

TEST_CASE("the first step has the first batch of a schedule, and plans have the largest that is reached") {
  const testing::Example example = scheduled("0:16 1M:64 1T:128");
  Reader c(example.checked.resolution);
  CHECK(c[flag::num_microbatches].value() == 2);
  CHECK(features::rampup::final_microbatches(c).value() == 8);
}

TEST_CASE("a schedule is refused for its form, its sizes and their order") {
  for (const std::string_view text :
       {"", "16", "0:", "0:x", "0:8:8", "0:inf", "0:0.5", "1M:8", "-1:8 0:8", "0:8 4095:16"}) {
    INFO(std::string(text));
    CHECK(scheduled(text).rules(Severity::error) == "batch-schedule-malformed");
  }
  CHECK(scheduled("0:4").rules(Severity::error) == "scheduled-batch-not-divisible");
  CHECK(scheduled("0:16 1M:8").rules(Severity::error) == "scheduled-batch-shrinks");
  CHECK(scheduled("0:16 1T:4").rules(Severity::error) == "");
}

TEST_CASE("a ramp-up changes nothing once it is only parsed") {
  const auto first_microbatches = [](std::string_view stack) {
    const auto example = testing::check_example(
      stack, "--rampup-batch-size 8 8 1000 --train-samples 3200 without --train-iters");
    return Reader(example.checked.resolution)[flag::num_microbatches].value();
  };
  CHECK(first_microbatches("megatron@0.17.1") == 1);
  CHECK(first_microbatches("megatron@0.18.2") == 4);
}

}  // namespace
}  // namespace trainplan::batch_schedule_test
