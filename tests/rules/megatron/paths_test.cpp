#include <doctest/doctest.h>

#include <span>
#include <string>

#include "engine/reader.hpp"
#include "job/training_data.hpp"
#include "support/example.hpp"

namespace trainplan::paths_test {
namespace {

/// Flags, and every error and then every warning that they raise with --check-paths.
struct Row {
  std::string_view stack;
  std::string flags;
  std::string_view rules;
};

testing::Example with_paths(std::string_view stack, const std::string& flags) {
  return testing::check_example(stack, flags, {.checks_paths = true});
}

void check_rows(std::span<const Row> rows, const std::string& before = "", const std::string& after = "") {
  for (const Row& row : rows) {
    INFO(std::string(row.stack), ": ", row.flags);
    // A row may replace a flag that all have, and other warnings are not the point.
    const testing::Example example = testing::check_example(
      row.stack, fmt::format("{} {} {}", before, row.flags, after),
      {.ignored = {"flag-repeated", "finetuning-without-weights", "layernorm-with-sequence-parallel"},
       .checks_paths = true});
    CHECK(example.rules(Severity::error) + example.rules(Severity::warning) == std::string(row.rules));
  }
}

constexpr const char* k_short_run = "--seq-length 64 --global-batch-size 8 --train-iters 25 --eval-interval 1000";
constexpr const char* k_real_data = " without --mock-data";
constexpr const char* k_tuning =
  "posttrain_gpt.py --stage sft --is-instruction-dataset --tokenizer-type "
  "PretrainedFromHF --tokenizer-name-or-path . --split 100,0,0 --position-embedding-type rope";

TEST_CASE("--check-paths finds each dataset that flags or blend files name") {
  const Row rows[] = {
    {"megatron", "--data-path 1 corpus --split 1", ""},
    {"megatron", "--data-path web --split 1", "dataset-not-found"},
    {"megatron", "--data-path odd.bin --split 1", ""},
    {"megatron", "--data-path corpus.bin corpus.idx --split 1", "data-path-with-file-ending"},
    {"megatron", "--data-path touched --split 1", ""},
    {"megatron", "--data-path s3://bucket/absent --split 1", ""},
    {"megatron", "--data-path raw.jsonl --split 1", "dataset-not-found"},
    {"mindspeed-llm", "--data-path raw.jsonl --split 1", ""},
    {"mindspeed-llm", "--data-path raw --split 1", ""},
    {"mindspeed-llm", "--data-path used --split 1", "dataset-not-found"},
    {"mindspeed-llm@2.2.0", "--data-path raw.jsonl --split 1", "dataset-not-found"},
    {"megatron", "--data-args-path blend.txt --split 1", ""},
    {"megatron", "--data-args-path marked.txt --split 1", "blend-file-malformed"},
    {"megatron", "--data-args-path absent.txt --split 1", "dataset-not-found"},
    {"megatron", "--per-split-data-args-path lost.json", "dataset-not-found"},
    {"megatron", "--data-path large-ids --split 1 --tensor-model-parallel-size 2", "dataset-from-other-tokenizer"},
    {"megatron", "--data-path corpus --split 1 --vocab-size 65535", ""},
    {"megatron", "--data-path corpus --split 1 --vocab-size 65536", "dataset-from-other-tokenizer"},
  };
  check_rows(rows, k_short_run, k_real_data);
}

TEST_CASE("a set is too small exactly where the stacks hang or stop") {
  const Row rows[] = {
    {"megatron", "--data-path fifty --split 99,1,0 --eval-iters 1", "split-leaves-set-empty"},
    {"megatron", "--data-path fifty-one --split 99,1,0 --eval-iters 1", ""},
    {"mindspeed-llm", "--data-path fifty --split 99,1,0 --eval-iters 0", "split-leaves-set-empty"},
    {"megatron", "--data-path 1 corpus 1 fifty --split 99,1,0 --eval-iters 1", "split-leaves-set-empty"},
    {"megatron", "--data-path empty-end --split 1,1 --eval-iters 1", "split-leaves-set-empty"},
    {"megatron", "--data-path short-end --split 1,1 --eval-iters 1", ""},
    {"megatron", "--data-path short-end --split 1,1 --eval-iters 0", "split-leaves-no-sample"},
    {"mindspeed-llm", "--data-path short-end --split 1,1 --eval-iters 0", ""},
    {"megatron", "--data-path corpus --split 99,1 --eval-iters 0", ""},
    // Each corpus has 101 samples.
    {"megatron", "--data-path corpus corpus --split 1", ""},
    {"megatron", "--data-path corpus corpus --split 1 --train-iters 26", "blend-runs-out"},
    {"megatron", "--data-path corpus corpus --split 1 --train-iters 26 --dataloader-type cyclic", ""},
    {"megatron", "--data-path corpus corpus --split 92,8 --train-iters 4 --eval-iters 1 --eval-interval 4", ""},
    {"megatron", "--data-path corpus corpus --split 92,8 --train-iters 4 --eval-iters 1 --eval-interval 2",
     "blend-runs-out"},
  };
  check_rows(rows, k_short_run, k_real_data);
}

TEST_CASE("fine-tuning needs the fields that its trainer reads") {
  const Row rows[] = {
    {"mindspeed-llm", "--data-path chat", ""},
    {"mindspeed-llm", "--data-path raw.jsonl", ""},
    {"mindspeed-llm", "--data-path absent/chat", "sample-files-not-found"},
    {"mindspeed-llm", "--data-path prompts", "sample-files-not-found"},
    {"mindspeed-llm", "--data-path chat --cut-max-seqlen", "sample-files-not-found"},
    {"mindspeed-llm", "--data-path chat --stage dpo --is-pairwise-dataset", "sample-files-not-found"},
    {"mindspeed-llm", "--data-path chat_packed_labels_document.idx", "sample-path-with-file-ending"},
    {"mindspeed-llm", "--data-path chat --split 995,5,0 --eval-iters 1", "sample-set-skipped"},
    {"mindspeed-llm", "--data-path chat --split 994,6,0 --eval-iters 1", ""},
  };
  check_rows(rows, k_tuning, k_real_data);
}

TEST_CASE("a torch checkpoint loads only under the sizes that wrote it") {
  const std::string tp = " --sequence-parallel --tensor-model-parallel-size ";
  const std::string pp = " --pipeline-model-parallel-size ";
  const std::string ep = " --num-experts 8 --disable-bias-linear --expert-model-parallel-size ";
  const Row rows[] = {
    {"megatron", "--load two-shards" + tp + "2", ""},
    {"megatron", "--load two-shards" + tp + "4", "checkpoint-layout-differs"},
    {"megatron@0.19.0", "--load two-shards", "checkpoint-layout-differs"},
    {"megatron", "--load absent --pretrained-checkpoint two-shards", "checkpoint-layout-differs"},
    {"megatron", "--load one-rank --pretrained-checkpoint two-shards", ""},
    {"mindspeed-llm", "--load two-shards --no-shared-storage" + tp + "4", ""},
    {"megatron", "--load four-stages", "checkpoint-layout-differs"},
    {"megatron", "--load four-stages" + pp + "2", "checkpoint-layout-differs"},
    {"megatron@0.13.1", "--load four-stages" + pp + "2", "checkpoint-partly-loaded"},
    {"megatron", "--load four-stages" + ep + "4", ""},
    {"megatron", "--load four-stages" + ep + "2" + pp + "2", "checkpoint-layout-differs"},
    {"megatron", "--load whole-experts --expert-tensor-parallel-size 1" + ep + "2" + tp + "2", ""},
    {"megatron", "--load whole-experts" + ep + "2" + tp + "2", "checkpoint-layout-differs"},
    {"megatron", "--load reconverted" + tp + "2", ""},
    {"megatron", "--load reconverted" + pp + "2", ""},
    {"megatron", "--load unfinished", "checkpoint-layout-differs"},
  };
  check_rows(rows, "--finetune");

  const testing::Example wrong = with_paths("megatron", "--finetune --load two-shards" + tp + "4" + pp + "2");
  REQUIRE(wrong.raises("checkpoint-layout-differs"));
  CHECK(wrong.find("checkpoint-layout-differs")->message ==
        "'two-shards/iter_0000020' was saved with TP 2 and PP 1, but the job has TP 4 and PP 2");
}

TEST_CASE("the tracker, the metadata and the saved state decide whether a job can resume") {
  const Row rows[] = {
    {"megatron", "--load one-rank --exit-on-missing-checkpoint --train-iters 21", ""},
    {"megatron", "--load absent --exit-on-missing-checkpoint", "checkpoint-not-found"},
    {"megatron@0.15.3", "--load iteration-zero", "checkpoint-tracker-malformed"},
    {"megatron@0.16.1", "--load iteration-zero", "checkpoint-iteration-not-found"},
    {"megatron", "--load released", "checkpoint-iteration-not-found"},
    {"megatron", "--load with-optimizer --use-distributed-optimizer", ""},
    {"megatron", "--load one-rank --use-distributed-optimizer --no-load-optim", ""},
    {"megatron", "--load cut-metadata --finetune", "checkpoint-damaged"},
    {"megatron@0.18.2", "--load no-common-state --finetune", "checkpoint-damaged"},
    {"megatron@0.19.0", "--load no-common-state --finetune", ""},
    {"megatron@0.15.3", "--load zarr --finetune", ""},
    {"megatron@0.16.1", "--load zarr --finetune", "checkpoint-format-not-loadable"},
    {"mindspeed-llm", "--load distributed --finetune --auto-detect-ckpt-format", "checkpoint-format-not-loadable"},
    {"megatron@0.13.1", "--load reshardable --use-distributed-optimizer", "checkpoint-state-bound-to-layout"},
    {"megatron@0.13.1", "--load reshardable --use-distributed-optimizer --no-load-rng", ""},
    {"megatron@0.14.0", "--load reshardable --use-distributed-optimizer", ""},
    {"megatron@0.19.0", "--load distributed --use-distributed-optimizer --no-load-optim", ""},
  };
  check_rows(rows);
}

TEST_CASE("epochs count the training part, and a blend's weights") {
  const auto epochs_of = [](std::string_view stack, const std::string& flags) {
    const testing::Example example = with_paths(stack, fmt::format("{} {}{}", flags, k_short_run, k_real_data));
    Reader c(example.checked.resolution);
    return training_data::count_epochs(c).value();
  };
  const training_data::Epochs half = epochs_of("megatron", "--data-path corpus --split 1,1");
  CHECK(half.tokens == 3'250);
  CHECK(half.overall == doctest::Approx(12'800.0 / 3'250));
  const training_data::Epochs blend = epochs_of("megatron", "--data-args-path blend.txt --split 1");
  CHECK(blend.documents == 150);
  CHECK(blend.most == doctest::Approx(9'600.0 / 3'250));
  CHECK(blend.most_repeated == "fifty");
  CHECK(epochs_of("mindspeed-llm", fmt::format("{} --data-path chat", k_tuning)).overall == doctest::Approx(2));
  CHECK_THROWS_AS(epochs_of("megatron", "--data-path touched --split 1"), Undecided);
}

}  // namespace
}  // namespace trainplan::paths_test
