#include "job/pipeline_layout.hpp"

#include <doctest/doctest.h>

#include <random>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "job/placement.hpp"
#include "job/rank_groups.hpp"
#include "support/example.hpp"

namespace trainplan::pipeline_layout_test {
namespace {

std::string unrolled(std::string_view text) {
  const PipelineLayout layout = parse_pipeline_layout(text);
  return layout.fault.empty() ? join(layout.stages, "|") : layout.fault;
}

/// Each rank's chunks as first+count, with the ranks between bars.
std::string placed(std::string_view stack, std::string_view flags) {
  const testing::Example example = testing::check_example(stack, flags);
  REQUIRE(example.rules(Severity::error) == "");
  Reader c(example.checked.resolution);
  std::vector<std::string> ranks;
  for (const std::vector<ChunkLayers>& stage : place_layers(c)) {
    std::string& text = ranks.emplace_back();
    for (const ChunkLayers& chunk : stage) {
      text += fmt::format("{}{}+{}", text.empty() ? "" : " ", chunk.first, chunk.count);
    }
  }
  return join(ranks, " | ");
}

TEST_CASE("a layout's groups are unrolled before its symbols") {
  CHECK(unrolled("Et*3|(tt|)*2,m|L") == "Ettt|tt|tt|m|L");
  CHECK(unrolled("E(|t*2)*2L") == "E|tt|ttL");
  CHECK(unrolled("E|*3L") == "E|||L");
  CHECK(unrolled("Et*0(t|)*0L") == "EL");
  CHECK(unrolled("Et*1,0L") == "EttttttttttL");
  CHECK(unrolled("E(mt)*2*3L") == "EmtmtttL");
  CHECK(parse_pipeline_layout("").stages.size() == 1);
  CHECK(parse_pipeline_layout("Et|tL|").stages.size() == 3);
}

TEST_CASE("a faulty layout says what is wrong, and has no stages") {
  CHECK(contains(unrolled("E((t|)*2t)*2L"), "bracket"));
  CHECK(contains(unrolled("E(tt)L"), "bracket"));
  CHECK(contains(unrolled("E(tt"), "bracket"));
  CHECK(contains(unrolled("E()*2L"), "bracket"));
  CHECK(contains(unrolled("Et*|L"), "repeat"));
  CHECK(contains(unrolled("E3*tL"), "repeat"));
  CHECK(contains(unrolled("Et tL"), "a blank"));
  CHECK(contains(unrolled("ETL"), "a T character"));
  CHECK(parse_pipeline_layout("Et|x").stages.empty());
}

TEST_CASE("a layout unrolls only up to the limit") {
  CHECK(parse_pipeline_layout("t*100000").count(PipelineLayout::k_layer) == 100'000);
  CHECK(contains(unrolled("t*100001"), "limit"));
  CHECK(contains(unrolled("(t*999)*999"), "limit"));
  CHECK(contains(unrolled("(t|)*99999999999999999999999999"), "limit"));
}

TEST_CASE("a written layout is short, and parses to the same stages") {
  const std::vector<Int> layers = {3, 4, 4, 4, 2, 0};
  CHECK(write_pipeline_layout(pipeline_layout_with(layers, 1)) == "Et*3|(t*4|)*3tt|mL");

  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat.
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<Int> counts(1 + random() % 24);
    for (Int& count : counts) {
      count = random() % 3 == 0 ? random() % 13 : 1;
    }
    const PipelineLayout layout = pipeline_layout_with(counts, random() % 4);
    CHECK(parse_pipeline_layout(write_pipeline_layout(layout)).stages == layout.stages);
  }
}

TEST_CASE("the stages of a layout go to the ranks in turn") {
  for (const char* stack : {"megatron@0.13.1", "megatron@0.19.0", "mindspeed@26.1.0", "mindspeed-llm@26.1.0"}) {
    INFO(stack);
    CHECK(placed(stack, "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et|ttt|tt|ttL'") ==
          "0+1 4+2 | 1+3 6+2");
    CHECK(placed(stack,
                 "--pipeline-model-parallel-size 4 --pipeline-model-parallel-layout 'E|t*4|t*3|L' "
                 "--num-layers 7") == "0+0 | 0+4 | 4+3 | 7+0");
  }
}

TEST_CASE("only a hybrid model takes its stages' sizes from the pattern") {
  const std::string flags =
    "--pipeline-model-parallel-size 2 --hybrid-layer-pattern 'M|M*-|MM|*-' without --num-layers";
  CHECK(placed("megatron@0.19.0", "pretrain_mamba.py " + flags) == "0+1 4+2 | 1+3 6+2");
  CHECK(placed("megatron@0.19.0", flags) == "0+2 4+2 | 2+2 6+2");
}

TEST_CASE("both of two stages can be given a size") {
  CHECK(placed("megatron@0.13.1",
               "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 5 "
               "--decoder-last-pipeline-num-layers 3") == "0+5 | 5+3");
}

TEST_CASE("the prediction layers follow the layout from Megatron-LM 0.16") {
  const auto rank = [](std::string_view stack) {
    const testing::Example example = testing::check_example(
      stack,
      "--position-embedding-type rope --mtp-num-layers 1 --pipeline-model-parallel-size 4 "
      "--pipeline-model-parallel-layout 'Et*4|t*4|m|L'");
    Reader c(example.checked.resolution);
    return rank_with_mtp(c).value();
  };
  CHECK(rank("megatron@0.14.0") == 3);
  CHECK(rank("megatron@0.16.1") == 2);
  CHECK(rank("mindspeed@26.1.0") == 3);
}

TEST_CASE("the holders of weight shards lie between the tensor- and the data-parallel ranks") {
  const testing::Example example = testing::check_example(
    "megatron@0.19.0", "--tensor-model-parallel-size 2 --tensor-parallel-num-weight-shards 4");
  Reader c(example.checked.resolution);
  std::vector<std::string> firsts;
  for (const RankGroups& groups : make_rank_groups(c)) {
    std::string& text = firsts.emplace_back(groups.kind);
    for (const std::int32_t rank : groups[0]) {
      text += fmt::format(" {}", rank);
    }
  }
  CHECK(join(firsts, ", ") == "tp 0 1, cp 0, dp 0 4, pp 0, ep 0, expert_dp 0 2 4 6");
}

}  // namespace
}  // namespace trainplan::pipeline_layout_test
