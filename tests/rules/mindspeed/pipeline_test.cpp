#include <doctest/doctest.h>

#include "base/text.hpp"
#include "job/layer_roles.hpp"
#include "rules/mindspeed/pipeline/layer_lists.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

/// What `pick` finds in each chunk, rank by rank.
std::vector<Layers> layers_by_chunk(std::string_view stack, const std::string& flags,
                                    Layers (*pick)(Reader&, const ChunkPlace&)) {
  const Example example = check_example(stack, flags);
  Reader c(example.checked.resolution);
  std::vector<Layers> picked;
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) { picked.push_back(pick(c, chunk)); });
  return picked;
}

}  // namespace

TEST_CASE("noop layers are plain digits between commas") {
  CHECK(parse_noop_layers("7,0,07") == std::vector<Int>{7, 0, 7});
  for (const char* text : {"", "0,", "0, 7", "+1", "1_0", "0-3", "[0,7]"}) {
    INFO(text);
    CHECK_FALSE(parse_noop_layers(text));
  }
}

TEST_CASE("the layer matrix is read as MindSpeed reads it") {
  CHECK(parse_layer_matrix("[[0,1],[1,1]*2,[3,0]]") == LayerMatrix{{0, 1}, {1, 1}, {1, 1}, {3, 0}});
  CHECK(parse_layer_matrix("[[2*2]*2]") == LayerMatrix{{2, 2}, {2, 2}});
  CHECK(parse_layer_matrix("[[1]*0,[2]]") == LayerMatrix{{2}});
  // Signs are skipped like commas, brackets need no closing, and only the first item counts.
  CHECK(parse_layer_matrix("[[-3] [5") == LayerMatrix{{3}, {5}});
  CHECK(parse_layer_matrix("[[4]]*2") == LayerMatrix{{4}});
  for (const char* text : {"", "3,5", "[3,5]", "[[[3]]]", "[*2]", "[[3]*]", "[[3]*", "[[1]*99999999999]",
                           "[[1*40000]*40000]", "[[99999999999999999999]]"}) {
    INFO(text);
    CHECK_FALSE(parse_layer_matrix(text));
  }
  CHECK_FALSE(parse_layer_matrix(std::string(100'000, '[')));
}

TEST_CASE("a Python set yields small integers in the order of its slots") {
  // The answers are CPython's own, from list(set(numbers))[0].
  CHECK(first_of_python_set({7, 8}) == 8);
  CHECK(first_of_python_set({8, 0}) == 8);
  CHECK(first_of_python_set({15, 7}) == 7);
  CHECK(first_of_python_set({7, 15}) == 15);
  CHECK(first_of_python_set({30, 31, 32, 33, 1}) == 32);
  CHECK(first_of_python_set({95, 94, 93, 92, 91, 90, 64, 32}) == 64);
}

TEST_CASE("pipeline rules have exact boundaries") {
  constexpr RuleCase k_cases[] = {
    {"mindspeed", "--noop-layers 99999999999999999999", "noop-layer-out-of-range", true},
    {"mindspeed", "--noop-layers 7 --optimization-level 1", "feature-off-at-optimization-level", true},
    {"mindspeed-llm", "--noop-layers 7 --optimization-level 1", "feature-off-at-optimization-level", false},
    {"mindspeed", "--noop-layers a --automated-pipeline", "noop-layers-malformed", false},
    {"mindspeed", "--pipeline-model-parallel-size 2 --decoder-last-pipeline-num-layers 3 --noop-layers 0",
     "noop-layers-with-uneven-split", false},
    {"mindspeed-llm", "--noop-layers 7 --save out --save-interval 50", "noop-layers-with-distributed-checkpoint",
     false},
    {"mindspeed",
     "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[4],[4]] --save out --save-interval 50",
     "unaligned-pipeline-with-distributed-checkpoint", false},
    {"mindspeed-llm", "--pipeline-model-parallel-size 2 --num-layer-list 3,3 --optimization-level 1",
     "num-layer-list-wrong-sum", false},
    {"mindspeed-llm", "--pipeline-model-parallel-size 2 --num-layer-list 3,5 --layerwise-disaggregated-training",
     "num-layer-list-wrong-length", true},
    {"mindspeed",
     "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
     "--enable-recompute-layers-per-pp-rank --recompute-num-layers 2",
     "recompute-in-bubble-with-layer-count", true},
    {"mindspeed",
     "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
     "--enable-recompute-layers-per-pp-rank --recompute-num-layers 4",
     "recompute-in-bubble-with-layer-count", false},
    {"mindspeed", "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 --recompute-in-bubble",
     "ripipe-without-interleaving", true},
    {"mindspeed", "--optimize-send-recv-comm --optimization-level 1", "optimize-send-recv-cannot-start", false},
    {"mindspeed-llm", "pretrain_mamba.py --pipeline-model-parallel-size 2 --optimization-level 1",
     "mamba-with-pipeline-on-ascend", false},
    {"mindspeed-llm", "--num-experts 8 --moe-z-loss-coeff 0.001 --pipeline-model-parallel-size 2 --num-layer-list 3,5",
     "uneven-split-overruns-balancing-loss", true},
    {"mindspeed-llm",
     "--num-experts 8 --first-k-dense-replace 1 --moe-layer-freq 2 --pipeline-model-parallel-size 2 --num-layer-list "
     "5,3",
     "first-k-dense-with-uneven-split", true},
    {"mindspeed-llm", "--num-experts 8 --first-k-dense-replace 8", "first-k-dense-fills-stage", true},
    {"mindspeed-llm", "--num-experts 8 --first-k-dense-replace -1 --moe-layer-freq -1", "first-k-dense-fills-stage",
     false},
    {"mindspeed-llm", "--num-experts 8 --moe-layer-freq [1]*8", "moe-layer-freq-without-first-k-dense", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("recomputation rules have exact boundaries") {
  constexpr RuleCase k_cases[] = {
    {"mindspeed", "--recompute-norm-num-layers -1", "recompute-norm-count-out-of-range", true},
    {"mindspeed", "--recompute-norm --recompute-granularity full --recompute-method uniform --recompute-num-layers 8",
     "recompute-norm-with-uniform", false},
    {"mindspeed",
     "--recompute-norm --recompute-norm-num-layers 0 --recompute-granularity full --recompute-method uniform "
     "--recompute-num-layers 1",
     "recompute-norm-with-uniform", false},
    {"mindspeed", "--recompute-norm --pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 1",
     "recompute-norm-with-virtual-stage-count", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("schedules of MindSpeed's own take whole rounds of microbatches") {
  const std::string interleaved = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 ";
  const auto errors = [&](const std::string& flags) {
    return check_example("mindspeed", interleaved + flags).rules(Severity::error);
  };
  CHECK(errors("--recompute-in-bubble --global-batch-size 4") == "ripipe-microbatches-not-divisible-by-pp");
  CHECK(errors("--recompute-in-bubble --global-batch-size 8") == "");
  CHECK(errors("--recompute-in-bubble --global-batch-size 12 --microbatch-group-size-per-virtual-pipeline-stage 3") ==
        "ripipe-microbatches-not-divisible-by-pp");
  CHECK(errors("--recompute-in-advance --recompute-granularity full --recompute-method block --recompute-num-layers 1 "
               "--global-batch-size 12") == "microbatches-not-divisible-for-interleaving");
  CHECK(errors("--use-multiparameter-pipeline-model-parallel --global-batch-size 12") ==
        "multi-parameter-microbatches-not-divisible-by-pp");
}

TEST_CASE("the multi-parameter pipeline is held to the stock model only under the stock script") {
  constexpr RuleCase k_cases[] = {
    {"mindspeed", "pretrain_sora.py --use-multiparameter-pipeline-model-parallel",
     "multi-parameter-pipeline-without-pipeline", false},
    {"mindspeed",
     "--use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 2 --tensor-model-parallel-size 2 "
     "--sequence-parallel --variable-seq-lengths",
     "multi-parameter-pipeline-with-sequence-parallel", false},
    {"mindspeed",
     "pretrain_gpt.py --use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 4 "
     "--num-layers-per-virtual-pipeline-stage 1 --global-batch-size 8 --no-overlap-p2p-communication",
     "multi-parameter-interleaving-without-p2p-overlap", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("norm recomputation clashes with the block method only where chunks are misnumbered") {
  const auto clashes = [](std::string_view stack, const std::string& flags) {
    return check_example(stack,
                         "--recompute-norm --recompute-granularity full --recompute-method block "
                         "--recompute-num-layers 1 --pipeline-model-parallel-size 2 " +
                           flags)
      .raises("recompute-norm-in-recomputed-layer");
  };
  const std::string dualpipev = "--schedules-method dualpipev --untie-embeddings-and-output-weights ";
  CHECK(clashes("mindspeed", dualpipev));
  // The second rank's chunks begin two layers into a stage of four.
  CHECK_FALSE(clashes("mindspeed", dualpipev + "--recompute-norm-num-layers 1"));
  CHECK(clashes("mindspeed", dualpipev + "--recompute-norm-num-layers 2"));
  CHECK_FALSE(clashes("mindspeed", dualpipev + "--recompute-num-layers 4"));
  CHECK_FALSE(clashes("mindspeed", "--num-layers-per-virtual-pipeline-stage 2 --enable-recompute-layers-per-pp-rank"));
  CHECK_FALSE(clashes("mindspeed-llm", "--num-layer-list 3,5"));
}

TEST_CASE("the U-shaped split puts both ends of its list on the first rank") {
  CHECK(layers_by_chunk("mindspeed-llm",
                        "posttrain_gpt.py --stage sft --layerwise-disaggregated-training --num-layers 16 "
                        "--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2 "
                        "--num-layer-list 1,5,4,4,2",
                        [](Reader&, const ChunkPlace& chunk) { return all_layers(chunk); }) ==
        std::vector<Layers>{{0}, {14, 15}, {1, 2, 3, 4, 5}, {}, {6, 7, 8, 9}, {}, {10, 11, 12, 13}, {}});
}

TEST_CASE("DualPipeV leaves out the layers in the middle that do not fill a chunk") {
  CHECK(layers_by_chunk("mindspeed", "--schedules-method dualpipev --pipeline-model-parallel-size 2 --num-layers 6",
                        [](Reader&, const ChunkPlace& chunk) { return all_layers(chunk); }) ==
        std::vector<Layers>{{0}, {5}, {1}, {4}});
}

TEST_CASE("noop layers are where the builder puts them, not where they are listed") {
  // The last stage holds layers 5 to 7, and takes them for 4 to 6.
  const std::string uneven = "--pipeline-model-parallel-size 2 --decoder-last-pipeline-num-layers 3 --noop-layers ";
  CHECK(layers_by_chunk("mindspeed", uneven + "7", noop_layers_in) == std::vector<Layers>{{}, {}});
  CHECK(layers_by_chunk("mindspeed", uneven + "4,6", noop_layers_in) == std::vector<Layers>{{4}, {5, 7}});
}

TEST_CASE("schedules change which layers the block method recomputes") {
  const auto recomputed = [](const std::string& flags, std::string_view stack = "mindspeed") {
    return layers_by_chunk(stack,
                           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 "
                           "--recompute-granularity full --recompute-method block " +
                             flags,
                           [](Reader& c, const ChunkPlace& chunk) { return recomputed_layers(c, chunk).layers; });
  };
  CHECK(recomputed("--recompute-num-layers 1 --recompute-in-advance --num-layers-per-virtual-pipeline-stage 1") ==
        std::vector<Layers>{{0}, {2}, {4}, {6}, {1}, {3}, {5}, {}});
  // With two layers in a chunk the flag is cleared, and the stacks differ in what is left of it.
  const std::string cleared = "--recompute-num-layers 2 --recompute-in-advance";
  CHECK(recomputed(cleared) == std::vector<Layers>{{0, 1}, {4, 5}, {2, 3}, {6, 7}});
  CHECK(recomputed(cleared, "mindspeed-llm") == std::vector<Layers>{{0, 1}, {4, 5}, {2, 3}, {6}});
  const std::string swapped = "--recompute-in-advance --swap-attention --recompute-num-layers ";
  CHECK(recomputed(swapped + "2") == std::vector<Layers>{{0, 1}, {4, 5}, {2, 3}, {6}});
  CHECK(recomputed(swapped + "1") == std::vector<Layers>{{0}, {4}, {2}, {}});
  const std::string per_rank = "--recompute-num-layers 1 --enable-recompute-layers-per-pp-rank ";
  CHECK(recomputed(per_rank) == std::vector<Layers>{{0}, {}, {2}, {}});
  CHECK(recomputed(per_rank + "--moe-fb-overlap") == std::vector<Layers>{{0}, {4}, {2}, {6}});
}

TEST_CASE("the fix for a list of layers keeps its entries apart") {
  const auto help = [](std::string_view flags, std::string_view rule) {
    const Example example = check_example(contains(flags, "compress") ? "mindspeed" : "mindspeed-llm", flags);
    REQUIRE(example.raises(rule));
    return example.find(rule)->help;
  };
  CHECK(help("--noop-layers '0 7'", "noop-layers-malformed") == "set --noop-layers 0,7");
  CHECK(help("--noop-layers '[1, 2]'", "noop-layers-malformed") == "set --noop-layers 1,2");
  CHECK(help("--noop-layers ,", "noop-layers-malformed").starts_with("write numbers"));
  CHECK(help("--compress-activation '1 3-4'", "compress-activation-malformed") == "set --compress-activation 1,3-4");
  CHECK(help("--compress-activation [0]", "compress-activation-malformed").starts_with("write 0"));
  const std::string two_stages = "--pipeline-model-parallel-size 2 --num-layer-list ";
  CHECK(help(two_stages + "'3 5'", "num-layer-list-wrong-length") == "set --num-layer-list 3,5");
  CHECK(help(two_stages + "[3,5]", "num-layer-list-malformed") == "set --num-layer-list 3,5");
}

TEST_CASE("MindSpeed's interleaved schedules need whole rounds at every size of a ramp-up") {
  // A round is 8 samples.
  const auto ramped = [](std::string_view flags) {
    return check_example("mindspeed", fmt::format("--pipeline-model-parallel-size 2 "
                                                  "--num-layers-per-virtual-pipeline-stage 2 --global-batch-size 16 {} "
                                                  "without --train-iters",
                                                  flags));
  };
  constexpr std::string_view k_rule = "ripipe-microbatches-not-divisible-by-pp";
  const Example midway = ramped("--recompute-in-bubble --rampup-batch-size 8 4 1000 --train-samples 3200");
  REQUIRE(midway.raises(k_rule));
  CHECK(midway.find(k_rule)->message ==
        "a global batch of 12 makes 3 microbatches, but the schedule of --recompute-in-bubble needs a multiple of 2");
  CHECK(midway.find(k_rule)->help == "ramp up in multiples of 8");
  CHECK_FALSE(ramped("--recompute-in-bubble --rampup-batch-size 8 8 1000 --train-samples 3200").raises(k_rule));
  // The run ends before the batch grows.
  CHECK_FALSE(ramped("--recompute-in-bubble --rampup-batch-size 8 4 1000 --train-samples 400").raises(k_rule));
  CHECK(ramped("--use-multiparameter-pipeline-model-parallel --rampup-batch-size 8 4 1000 --train-samples 3200")
          .raises("multi-parameter-microbatches-not-divisible-by-pp"));
}
