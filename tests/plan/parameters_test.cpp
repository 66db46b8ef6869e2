#include "plan/model/parameters.hpp"

#include <doctest/doctest.h>

#include "base/text.hpp"
#include "job/model/model.hpp"
#include "support/example.hpp"

namespace trainplan::parameters_test {
namespace {

const std::string k_llama_style =
  " --swiglu --disable-bias-linear --normalization RMSNorm --no-persist-layer-norm --position-embedding-type rope"
  " --make-vocab-size-divisible-by 1 ";
const std::string k_untied = k_llama_style + "--untie-embeddings-and-output-weights ";
const std::string k_llama2_7b =
  k_untied + "--num-layers 32 --hidden-size 4096 --ffn-hidden-size 11008 --num-attention-heads 32 --vocab-size 31999";

std::string llm_spec(const std::string& family) {
  return " --use-flash-attn --spec mindspeed_llm.tasks.models.spec." + family + "_spec layer_spec ";
}

model::Model described(std::string_view stack, const std::string& flags) {
  const testing::Example example = testing::check_example(stack, flags);
  CHECK(example.rules(Severity::error) == "");
  Reader c(example.checked.resolution);
  return model::describe(c, place_layers(c));
}

StageParameters counted_for(std::string_view stack, const std::string& flags) {
  const testing::Example example = testing::check_example(stack, flags);
  Reader c(example.checked.resolution);
  return count_parameters(c, place_layers(c));
}

/// A letter for each layer of each chunk: dense, MoE or noop.
std::string layer_kinds(const model::Model& described_model) {
  std::vector<std::string> chunks;
  for (const model::Stage& stage : described_model.stages) {
    for (const model::Chunk& chunk : stage.chunks) {
      std::string& letters = chunks.emplace_back();
      for (const model::Layer& layer : chunk.layers) {
        letters += std::string_view("-dm").at(static_cast<std::size_t>(layer.feed_forward));
      }
    }
  }
  return join(chunks, " ");
}

TEST_CASE("whole models have the sizes that their makers publish") {
  struct Published {
    std::string name;
    std::string_view stack;
    std::string flags;
    std::int64_t parameters;
  };
  // The null tokenizer adds one token to --vocab-size.
  const Published models[] = {
    {"GPT-2", "megatron",
     "--num-layers 12 --hidden-size 768 --num-attention-heads 12 --seq-length 1024 --max-position-embeddings 1024 "
     "--vocab-size 50256 --make-vocab-size-divisible-by 1",
     124'439'808},
    {"Llama 2 7B", "megatron", k_llama2_7b, 6'738'415'616},
    {"Llama 2 7B", "megatron", k_llama2_7b + " --transformer-impl transformer_engine", 6'738'415'616},
    {"Mixtral 8x7B", "mindspeed",
     k_llama2_7b + " --use-flash-attn --ffn-hidden-size 14336 --group-query-attention --num-query-groups 8 "
                   "--num-experts 8",
     46'702'792'704},
    {"Qwen3 8B", "mindspeed-llm",
     k_untied + llm_spec("qwen3") +
       "--num-layers 36 --hidden-size 4096 --ffn-hidden-size 12288 --num-attention-heads 32 --group-query-attention "
       "--num-query-groups 8 --qk-layernorm --vocab-size 151935",
     8'190'735'360},
    {"Gemma 2 9B", "mindspeed-llm",
     k_llama_style + llm_spec("gemma2") +
       "--num-layers 42 --hidden-size 3584 --ffn-hidden-size 14336 --num-attention-heads 16 --kv-channels 256 "
       "--group-query-attention --num-query-groups 8 --vocab-size 255999",
     9'241'705'984},
    {"DeepSeek-V2-Lite", "mindspeed-llm",
     k_untied + llm_spec("deepseek") +
       "--num-layers 27 --hidden-size 2048 --ffn-hidden-size 10944 --multi-latent-attention --kv-lora-rank 512 "
       "--qk-layernorm --num-experts 64 --moe-ffn-hidden-size 1408 --n-shared-experts 2 --first-k-dense-replace 1 "
       "--vocab-size 102399 --kv-channels 64",
     15'706'484'224},
    {"Qwen3-Next 80B", "mindspeed-llm",
     k_untied + llm_spec("qwen3_next") +
       "--num-layers 48 --hidden-size 2048 --kv-channels 256 --group-query-attention --num-query-groups 2 "
       "--qk-layernorm --no-enable-linear-qkv --full-attention-interval 4 --mamba-d-conv 4 --linear-key-head-dim 128 "
       "--linear-num-key-heads 16 --linear-value-head-dim 128 --linear-num-value-heads 32 --num-experts 512 "
       "--moe-ffn-hidden-size 512 --n-shared-experts 1 --shared-expert-gate --vocab-size 151935",
     79'674'391'296},
    {"Mamba 2 2.7B", "mindspeed-llm",
     "pretrain_mamba.py" + k_llama_style + llm_spec("mamba") +
       "--num-layers 64 --hidden-size 2560 --mamba-num-groups 1 --mamba-expand 2 --mamba-d-conv 4 --vocab-size 50287",
     2'702'599'680},
  };
  for (const Published& published : models) {
    INFO(published.name);
    const model::Model whole = described(published.stack, published.flags);
    REQUIRE(whole.stages.size() == 1);
    CHECK(whole.stages[0].weights().total().value() == published.parameters);
  }
}

TEST_CASE("a tied output layer is a second copy on another stage") {
  const std::int64_t words = std::int64_t{32'128} * 1024;
  const StageParameters one = counted_for("megatron", "--pipeline-model-parallel-size 1");
  const StageParameters two = counted_for("megatron", "--pipeline-model-parallel-size 2");
  REQUIRE(two.counts.size() == 2);
  CHECK(two.counts[0] + two.counts[1] == one.counts.at(0) + words);
}

TEST_CASE("layers are dense, MoE or noop as each stack decides") {
  const std::string moe = "--use-flash-attn --num-experts 8 --disable-bias-linear --pipeline-model-parallel-size 2 ";
  CHECK(layer_kinds(described("megatron", moe + "--moe-layer-freq 3")) == "mddm ddmd");
  CHECK(layer_kinds(described("mindspeed", moe + "--moe-layer-freq [0]*2+[1]*6")) == "ddmm mmmm");
  CHECK(layer_kinds(described("mindspeed", moe + "--noop-layers 7")) == "mmmm mmm-");
  CHECK(layer_kinds(described("mindspeed-llm", moe + "--moe-layer-freq 3")) == "mmmm mmmm");
  CHECK(layer_kinds(described("mindspeed-llm", moe + "--moe-layer-freq 2 --first-k-dense-replace 1")) == "ddmd mdmd");
}

TEST_CASE("only routed experts count as expert weights") {
  const model::Model moe = described("megatron",
                                     "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 4 "
                                     "--moe-ffn-hidden-size 512 --moe-shared-expert-intermediate-size 256");
  const model::Weights layer = moe.stages.at(0).chunks.at(0).layers.at(0).weights;
  CHECK(layer.expert.value() == 2 * 2 * 1024 * 512);
  CHECK(layer.dense.value() == (4 * 1024 + 2 * 256 + 8 + 4) * 1024);
  CHECK(layer.largest_expert.value() == 1024 * 512);
}

TEST_CASE("the experts' width counts under its old name too") {
  const model::Model moe = described(
    "mindspeed-llm", "--use-flash-attn --num-experts 8 --disable-bias-linear --moe-intermediate-size 512");
  CHECK(moe.stages.at(0).chunks.at(0).layers.at(0).weights.expert.value() == 8 * 2 * 1024 * 512);
}

TEST_CASE("multi-token prediction puts a layer and the embedding on the last stage") {
  const model::Model mtp = described(
    "megatron", "--position-embedding-type rope --pipeline-model-parallel-size 2 --mtp-num-layers 1");
  const model::Chunk& last = mtp.stages.at(1).chunks.at(0);
  CHECK(last.embedding.total().value() == mtp.stages[0].chunks.at(0).embedding.total().value());
  CHECK((last.mtp_layers.at(0).weights.total() - last.layers.at(0).weights.total()).value() == (2 * 1024 + 6) * 1024);
}

TEST_CASE("LoRA freezes the model and trains adapters on the named modules") {
  const model::Model tuned = described(
    "mindspeed-llm", k_llama2_7b + " --use-flash-attn --lora-r 8 --lora-target-modules linear_proj linear_fc2");
  const model::Weights weights = tuned.stages.at(0).weights();
  CHECK(weights.frozen_dense.value() == 6'738'415'616);
  CHECK(weights.dense.value() == 32 * 8 * (4096 + 4096 + 11'008 + 4096));
}

TEST_CASE("a Mamba spec needs no entry script, but does not overrule one") {
  const std::string mamba = k_llama_style + llm_spec("mamba");
  const StageParameters named = counted_for("mindspeed-llm", "pretrain_mamba.py" + mamba);
  REQUIRE(named.counts.size() == 1);
  CHECK(counted_for("mindspeed-llm", mamba).counts.at(0) == named.counts[0]);
  CHECK(counted_for("mindspeed-llm", "pretrain_gpt.py" + mamba).counts.empty());
}

TEST_CASE("a model that is not understood gets no count, and the reason") {
  const std::pair<std::string, std::string_view> rows[] = {
    {"--spec my_model.specs layer_spec", "--spec"},
    {"pretrain_bert.py", "pretrain_bert.py"},
    {"--use-legacy-models --ckpt-format torch", "legacy"},
    {"--tokenizer-type Llama2Tokenizer --tokenizer-model tokenizer.model", "--tokenizer-size"},
  };
  for (const auto& [flags, reason] : rows) {
    const StageParameters parameters = counted_for("megatron", flags);
    CHECK(parameters.counts.empty());
    CHECK(contains(parameters.remark, reason));
  }
  CHECK(contains(counted_for("mindspeed", "--tp-2d --num-experts 8 --disable-bias-linear --moe-grouped-gemm").remark,
                 "--tp-2d has no layers for experts"));
}

}  // namespace
}  // namespace trainplan::parameters_test
