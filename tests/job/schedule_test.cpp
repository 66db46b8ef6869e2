#include "plan/timeline.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "support/example.hpp"

namespace trainplan::schedule_test {
namespace {

using Kind = Schedule::Kind;

Schedule plain(std::int64_t stages, std::int64_t microbatches) {
  return {.stages = stages, .microbatches = microbatches};
}

Schedule interleaved(std::int64_t stages, std::int64_t chunks, std::int64_t microbatches) {
  return {.kind = Kind::interleaved, .stages = stages, .chunks = chunks, .microbatches = microbatches};
}

Schedule dualpipev(std::int64_t stages, std::int64_t microbatches) {
  return {.kind = Kind::dualpipev, .stages = stages, .chunks = 2, .microbatches = microbatches};
}

/// A letter for the chunk, capital in the forward pass, and then the microbatch.
std::string order(const Schedule& schedule, std::int64_t pp_rank) {
  std::vector<std::string> words;
  for (const Pass& pass : passes_of(schedule, pp_rank)) {
    words.push_back(static_cast<char>((pass.is_forward ? 'A' : 'a') + pass.chunk) + std::to_string(pass.microbatch));
  }
  return join(words, " ");
}

/// Every mix of microbatches in flight that the rank meets, by chunk.
std::set<std::vector<std::int64_t>> mixes(const Schedule& schedule, std::int64_t pp_rank) {
  std::set<std::vector<std::int64_t>> met;
  std::vector<std::int64_t> in_flight(static_cast<std::size_t>(schedule.chunks));
  for (const Pass& pass : passes_of(schedule, pp_rank)) {
    in_flight.at(static_cast<std::size_t>(pass.chunk)) += pass.is_forward ? 1 : -1;
    met.insert(in_flight);
  }
  return met;
}

std::int64_t most_in_flight(const Schedule& schedule, std::int64_t pp_rank) {
  std::int64_t most = 0;
  std::int64_t now = 0;
  for (const Pass& pass : passes_of(schedule, pp_rank)) {
    now += pass.is_forward ? 1 : -1;
    most = std::max(most, now);
  }
  return most;
}

Schedule schedule_for(std::string_view stack, const std::string& flags) {
  const testing::Example example = testing::check_example(stack, flags);
  Reader c(example.checked.resolution);
  return schedule_of(c);
}

TEST_CASE("1F1B warms up with one forward pass for each later stage") {
  CHECK(order(plain(3, 4), 0) == "A0 A1 A2 a0 A3 a1 a2 a3");
  CHECK(order(plain(3, 4), 2) == "A0 a0 A1 a1 A2 a2 A3 a3");
  CHECK(order(plain(4, 2), 0) == "A0 A1 a0 a1");
}

TEST_CASE("an interleaved stage takes its chunks in groups of microbatches, and backward in reverse") {
  CHECK(order(interleaved(2, 2, 4), 0) == "A0 A1 B0 B1 A2 b0 A3 b1 B2 a0 B3 a1 b2 b3 a2 a3");
  CHECK(order(interleaved(2, 2, 4), 1) == "A0 A1 B0 b0 B1 b1 A2 a0 A3 a1 B2 b2 B3 b3 a2 a3");
  Schedule ragged = interleaved(2, 2, 5);
  ragged.group = 3;
  CHECK(order(ragged, 1) == "A0 A1 A2 B0 b0 B1 b1 B2 b2 A3 a0 A4 a1 B3 a2 B4 b3 b4 a3 a4");
}

TEST_CASE("DualPipeV goes down the stages and back up") {
  CHECK(order(dualpipev(2, 4), 0) == "A0 A1 A2 B0 b0 B1 A3 b1 B2 a0 b2 B3 a1 b3 a2 a3");
  CHECK(order(dualpipev(2, 4), 1) == "A0 B0 A1 B1 A2 b0 B2 a0 A3 b1 B3 a1 b2 a2 b3 a3");
  CHECK(dualpipev(4, 8).position_of(0, 1) == 7);
  CHECK(dualpipev(4, 8).position_of(3, 1) == 4);
  CHECK(interleaved(4, 2, 8).position_of(3, 1) == 7);
}

TEST_CASE("the passes in flight are those of each schedule's formula") {
  for (const std::int64_t stages : {2, 3, 8}) {
    for (std::int64_t rank = 0; rank < stages; ++rank) {
      INFO(stages, " stages, rank ", rank);
      CHECK(most_in_flight(plain(stages, 24), rank) == stages - rank);
      CHECK(most_in_flight(interleaved(stages, 3, 24), rank) == 2 * (stages - rank - 1) + 2 * stages + 1);
      CHECK(most_in_flight(dualpipev(stages, 24), rank) == 2 * stages + 1);
      CHECK(mixes(dualpipev(stages, 24), rank).contains({2 * stages - rank, rank + 1}));
    }
  }
}

TEST_CASE("a shortened schedule meets every mix of passes that the whole one does") {
  Schedule ragged = interleaved(3, 2, 39);
  ragged.group = 5;
  Schedule overlapped = interleaved(2, 3, 40);
  overlapped.extra_warmup = 1;
  for (const Schedule& whole : {plain(5, 40), interleaved(4, 3, 40), ragged, overlapped, dualpipev(4, 40)}) {
    CHECK(whole.shortened().microbatches < 20);
    for (std::int64_t rank = 0; rank < whole.stages; ++rank) {
      CHECK((mixes(whole.shortened(), rank) == mixes(whole, rank)));
    }
  }
}

TEST_CASE("with equal chunks the bubble is the published one") {
  // A step takes m + p - 1 turns of a stage, and interleaving divides the p - 1 by the number of chunks.
  CHECK(time_passes(plain(4, 8)).length == 3 * (8 + 3));
  CHECK(step_length(plain(4, 8)).bubble == doctest::Approx(3.0 / 11));
  CHECK(step_length(interleaved(4, 2, 8)).bubble == doctest::Approx(3.0 / 19));
  CHECK(step_length(plain(1, 8)).bubble == 0);
  CHECK(step_length(plain(4, 1'000'000'000)).length == 3 * (1e9 + 3));
  CHECK(step_length(dualpipev(4, 40)).length == time_passes(dualpipev(4, 40)).length);
}

TEST_CASE("the slowest stage sets the pace") {
  // The first stage adds its first forward and its last backward pass to the second stage's work.
  const ChunkTimes times{{{1, 2}}, {{2, 4}}};
  CHECK(time_passes(plain(2, 10), times).length == 1 + 10 * 6 + 2);
  CHECK(step_length(plain(2, 1000), times).length == 1 + 1000 * 6 + 2);
}

TEST_CASE("a schedule too long to list is refused") {
  CHECK_THROWS_AS(passes_of(plain(1000, 1'000'000), 0), Undecided);
}

TEST_CASE("the flags choose the schedule") {
  const std::string pipeline = "--use-flash-attn --pipeline-model-parallel-size 2 ";
  const Schedule simple = schedule_for("megatron", pipeline);
  CHECK((simple.kind == Kind::one_f_one_b));
  CHECK(simple.microbatches == 32 / 4);
  const Schedule chunked = schedule_for(
    "megatron",
    pipeline + "--num-layers-per-virtual-pipeline-stage 1 --microbatch-group-size-per-virtual-pipeline-stage 4");
  CHECK((chunked.kind == Kind::interleaved));
  CHECK(chunked.chunks == 4);
  CHECK(chunked.group == 4);
  const Schedule folded = schedule_for("mindspeed",
                                       pipeline + "--schedules-method dualpipev --untie-embeddings-and-output-weights");
  CHECK((folded.kind == Kind::dualpipev));
  CHECK(folded.chunks == 2);
}

TEST_CASE("only Megatron's own schedule reads the group size") {
  const std::string flags =
    "--use-flash-attn --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 "
    "--microbatch-group-size-per-virtual-pipeline-stage 8 ";
  CHECK(schedule_for("mindspeed", flags).group == 8);
  for (const std::string_view other :
       {"--tensor-model-parallel-size 4 --tp-2d --tp-x 4 --tp-y 1", "--recompute-in-bubble",
        "--recompute-in-advance --recompute-granularity full --recompute-method block --recompute-num-layers 1",
        "--use-multiparameter-pipeline-model-parallel"}) {
    CAPTURE(other);
    CHECK(schedule_for("mindspeed", flags + std::string(other)).group == 2);
  }
}

TEST_CASE("a ramp-up's schedule is that of the whole batch") {
  CHECK(schedule_for("megatron",
                     "--pipeline-model-parallel-size 4 --rampup-batch-size 2 2 1000 --train-samples 100000 "
                     "without --train-iters")
          .microbatches == 32 / 2);
}

TEST_CASE("the count of passes in flight is what walking the schedule finds") {
  Schedule wide = interleaved(2, 3, 12);
  wide.group = 4;
  Schedule overlapped = interleaved(4, 2, 16);
  overlapped.extra_warmup = 1;
  for (const Schedule& schedule :
       {plain(4, 2), plain(4, 9), interleaved(4, 2, 4), interleaved(4, 3, 16), wide, overlapped, dualpipev(4, 12)}) {
    for (std::int64_t rank = 0; rank < schedule.stages; ++rank) {
      std::int64_t waiting = 0;
      std::int64_t most = 0;
      for (const Pass& pass : passes_of(schedule, rank)) {
        waiting += pass.is_forward ? 1 : -1;
        most = std::max(most, waiting);
      }
      CHECK(schedule.most_in_flight(rank) == most);
    }
  }
}

}  // namespace
}  // namespace trainplan::schedule_test
