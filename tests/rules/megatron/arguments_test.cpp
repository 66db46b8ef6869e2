// Boundaries of Megatron's own argument checks, and the values that they derive.

#include <doctest/doctest.h>

#include <string>

#include "flags/handles.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

TEST_CASE("Megatron's argument checks have exact boundaries") {
  static constexpr RuleCase k_cases[] = {
    {"megatron", "--num-layers 7 --pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split",
     "layers-not-divisible-by-pp", false},
    {"megatron", "--pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split", "layers-not-divisible-by-pp",
     true},
    {"megatron", "--num-layers 7 --pipeline-model-parallel-size 4 --decoder-last-pipeline-num-layers 1",
     "layers-not-divisible-by-pp", false},
    {"mindspeed-llm", "--num-layers 7 --pipeline-model-parallel-size 2 --num-layer-list 3,4",
     "layers-not-divisible-by-pp", false},
    {"megatron",
     "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --no-overlap-p2p-communication",
     "two-stage-interleaving-without-p2p-overlap", false},
    {"mindspeed",
     "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --no-overlap-p2p-communication",
     "two-stage-interleaving-without-p2p-overlap", true},
    {"mindspeed-llm",
     "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --no-overlap-p2p-communication",
     "two-stage-interleaving-without-p2p-overlap", false},
    {"mindspeed-llm", "--mtp-num-layers 1 --context-parallel-size 2", "mtp-with-added-positions", false},
    {"mindspeed-llm", "--mtp-num-layers 1", "mtp-with-added-positions", true},
    {"mindspeed-llm", "--num-experts 4 --spec my_specs layer_spec", "spec-with-experts", false},
    {"megatron", "--attention-backend local --spec local", "local-attention-backend-without-local-spec", false},
    {"mindspeed-llm", "--attention-backend local --spec local", "local-attention-backend-without-local-spec", true},
    {"megatron", "CUDA_DEVICE_MAX_CONNECTIONS=8 --context-parallel-size 2", "device-connections-not-one", false},
    {"mindspeed", "CUDA_DEVICE_MAX_CONNECTIONS=8 --context-parallel-size 2", "device-connections-not-one", true},
    {"megatron", "CUDA_DEVICE_MAX_CONNECTIONS=8 --tensor-model-parallel-size 2 --use-custom-fsdp",
     "device-connections-not-one", false},
    {"megatron", "--global-batch-size 36 --decrease-batch-size-if-needed", "global-batch-not-divisible", false},
    {"megatron", "--global-batch-size 4 --decrease-batch-size-if-needed", "global-batch-not-divisible", true},
    {"megatron", "--rampup-batch-size 8 8 0 --train-samples 3200 without --train-iters", "rampup-malformed", true},
    {"megatron", "--rampup-batch-size 8 7 1000 --train-samples 3200 without --train-iters",
     "rampup-misses-global-batch", true},
    // The first step consumes 8 samples, after which this ramp-up is over and has never been at 12, 20 or 28.
    {"megatron", "--rampup-batch-size 8 4 6 --train-samples 3200 without --train-iters", "rampup-batch-not-divisible",
     false},
    {"megatron", "--rampup-batch-size 8 4 48 --train-samples 3200 without --train-iters", "rampup-batch-not-divisible",
     true},
    {"megatron", "--rampup-batch-size 8 4 1000000 --train-samples 3200 without --train-iters",
     "rampup-batch-not-divisible", false},
    {"megatron", "--use-tp-pp-dp-mapping --context-parallel-size 2", "tp-pp-dp-mapping-with-unequal-grids", false},
    {"megatron", "--use-tp-pp-dp-mapping --context-parallel-size 2 --pipeline-model-parallel-size 2",
     "tp-pp-dp-mapping-with-unequal-grids", true},
    {"megatron", "--use-checkpoint-args --load ckpt without --hidden-size", "hidden-size-missing", false},
    {"megatron", "my_server.py without --micro-batch-size", "micro-batch-size-missing", false},
  };
  check_rule_cases(k_cases);
}

TEST_CASE("a nonsensical size is reported once") {
  struct Row {
    std::string_view example;
    std::string_view rule;
  };
  static constexpr Row k_rows[] = {
    {"--tensor-model-parallel-size 0", "parallel-size-not-positive"},
    {"--tensor-model-parallel-size -2", "parallel-size-not-positive"},
    {"--pipeline-model-parallel-size 0", "parallel-size-not-positive"},
    {"--context-parallel-size -1", "parallel-size-not-positive"},
    {"--expert-model-parallel-size 0", "parallel-size-not-positive"},
    {"--num-layers -4 --pipeline-model-parallel-size 2", "layer-count-not-positive"},
    {"--micro-batch-size -1", "batch-size-not-positive"},
    {"--global-batch-size 0", "batch-size-not-positive"},
    {"--num-attention-heads 0", "divisor-not-positive"},
    {"--hidden-size -1", "divisor-not-positive"},
    {"--num-attention-heads -1 --tensor-model-parallel-size 2", "divisor-not-positive"},
    {"--vocab-size 9223372036854775807", "vocabulary-size-invalid"},
    {"--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 0", "divisor-not-positive"},
    {"--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank -1", "virtual-stages-not-positive"},
    {"--hidden-size 0", "width-not-positive"},
    {"--hidden-size -1024", "width-not-positive"},
    {"--ffn-hidden-size -1", "width-not-positive"},
    {"--seq-length 0", "sequence-length-not-positive"},
    {"--num-layers 10001", "size-beyond-limit"},
    {"--hidden-size 9223372036854775807", "size-beyond-limit"},
    {"--tensor-model-parallel-size 9223372036854775807", "size-beyond-limit"},
  };
  for (const std::string_view stack : {"megatron", "mindspeed", "mindspeed-llm"}) {
    for (const Row& row : k_rows) {
      INFO(std::string(stack), ": ", std::string(row.example));
      CHECK(check_example(stack, row.example).rules(Severity::error) == std::string(row.rule));
    }
  }
}

TEST_CASE("--yaml-cfg leaves nothing else to check") {
  const Example example = check_example("megatron",
                                        "--yaml-cfg gpt.yaml --batch-size 4 --tensor-model-parallel-size 3");
  CHECK(example.rules(Severity::warning) == "yaml-cfg-replaces-flags");
  CHECK(example.rules(Severity::error) == "");
}

TEST_CASE("values are derived as Megatron derives them") {
  struct Row {
    std::string_view example;
    Flag flag;
    std::string_view value;
  };
  static constexpr Row k_rows[] = {
    {"--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2", flag::data_parallel_size, "2"},
    {"--micro-batch-size 2 without --global-batch-size", flag::global_batch_size, "16"},
    {"--swiglu", flag::ffn_hidden_size, "2688"},
    {"--num-layers 14 --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 2 "
     "--account-for-loss-in-pipeline-split --account-for-embedding-in-pipeline-split",
     flag::virtual_pipeline_model_parallel_size, "2"},
    {"--global-batch-size 39 --decrease-batch-size-if-needed", flag::num_microbatches, "4"},
    {"--rampup-batch-size 16 8 1000 --train-samples 3200 without --train-iters", flag::num_microbatches, "2"},
    {"--vocab-size 32000", flag::padded_vocabulary, "32128"},
    {"--vocab-size 31999 --tensor-model-parallel-size 2", flag::padded_vocabulary, "32000"},
    {"--tokenizer-type TikTokenizer --tokenizer-model v.json --tiktoken-pattern v1 without --vocab-size",
     flag::padded_vocabulary, "131072"},
    {"pretrain_t5.py without --tokenizer-type", flag::tokenizer_type, "BertWordPieceLowerCase"},
  };
  for (const Row& row : k_rows) {
    INFO(std::string(row.example));
    const Example example = check_example("megatron", row.example);
    CHECK(example.checked.resolution.values[row.flag.index].to_string() == std::string(row.value));
  }
}

TEST_CASE("context parallelism alone needs one device connection, except on the newest GPUs") {
  const std::string flags = "--context-parallel-size 2 --pipeline-model-parallel-size 2";
  const std::string eight = "CUDA_DEVICE_MAX_CONNECTIONS=8 " + flags;
  const std::string ucc = flags + " --pipeline-model-parallel-comm-backend ucc";
  for (const std::string_view stack : {"mindspeed", "mindspeed-llm"}) {
    CHECK(check_example(stack, eight).raises("device-connections-not-one"));
    CHECK(check_example(stack, ucc).raises("ucc-with-one-device-connection"));
  }
  CHECK_FALSE(check_example("megatron", eight).raises("device-connections-not-one"));
  CHECK(check_example("megatron", flags).checked.resolution.needed_env.size() == 1);

  const Example exempt = check_example("megatron", ucc);
  CHECK(exempt.raises("device-connections-need-blackwell"));
  CHECK_FALSE(exempt.raises("ucc-with-one-device-connection"));
  CHECK(exempt.checked.resolution.needed_env.empty());
}

TEST_CASE("a path that names a Blackwell GPU is a sign that several connections are allowed") {
  const auto check_at = [](const std::string& path) {
    return check_text(path,
                      "MODEL_ARGS: {--tensor-model-parallel-size: 2}\nENV_VARS: {CUDA_DEVICE_MAX_CONNECTIONS: 32}",
                      {.stack = "megatron@0.16.1"});
  };
  CHECK(check_at("dgx_b200_tp2/model.yaml").raises("device-connections-need-blackwell"));
  CHECK_FALSE(check_at("GB300/model.yaml").raises("device-connections-not-one"));
  CHECK(check_at("run_ab200/model.yaml").raises("device-connections-not-one"));
}

TEST_CASE("the flags of an entry script that was not read get one warning") {
  for (const std::string entry : {"pretrain_vlm.py", "train.py", "pretrain_gpt_modelopt.py", "quantize.py"}) {
    INFO(entry);
    const Example example = check_example("megatron", entry + " --freeze-LM --language-model-type llama3 --tiles 2 3");
    CHECK(example.rules(Severity::error) == "");
    CHECK(example.rules(Severity::warning) == "flag-unknown-to-stock");
  }
}
