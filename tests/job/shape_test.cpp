#include <doctest/doctest.h>

#include <string>

#include "base/error.hpp"
#include "base/text.hpp"
#include "job/shape/comparison.hpp"
#include "job/shape/model_config.hpp"
#include "support/example.hpp"

using namespace trainplan;
using namespace trainplan::testing;

namespace {

using shape::Field;

std::string field_in(std::string_view json, Field field) {
  const shape::ModelConfig config = shape::parse_model_config("config.json", std::string(json));
  return config.shape.knows(field) ? shape::shown(config.shape.value(field)) : "untold";
}

/// With the examples' base, these flags build the examples' Llama.
constexpr std::string_view k_llama_flags =
  " --swiglu --disable-bias-linear --normalization RMSNorm --norm-epsilon 1e-6 --ffn-hidden-size 4096 "
  "--position-embedding-type rope --untie-embeddings-and-output-weights --vocab-size 31999 --attention-dropout 0 "
  "--hidden-dropout 0 --no-persist-layer-norm ";

struct ModelCase {
  std::string_view stack;
  std::string_view keys;
  std::string_view flags;
  /// Of the rules that compare.
  std::string_view rules;
};

Example check_against(std::string_view stack, std::string_view keys, std::string_view flags) {
  return check_example(stack,
                       "config.hidden_act=silu " + std::string(keys) + std::string(k_llama_flags) + std::string(flags));
}

void check_model_cases(std::initializer_list<ModelCase> cases) {
  for (const auto& [stack, keys, flags, rules] : cases) {
    INFO(std::string(stack), ": ", std::string(keys), " ", std::string(flags));
    const Example example = check_against(stack, keys, flags);
    std::vector<std::string> found;
    for (const Diagnostic& finding : example.checked.diagnostics) {
      if (finding.rule->name.starts_with("model-") || finding.rule->name == "weights-do-not-fit-model") {
        found.emplace_back(finding.rule->name);
      }
    }
    CHECK(join(found, " ") == std::string(rules));
  }
}

}  // namespace

TEST_CASE("model shape: the table has a row for each field, in order") {
  std::size_t index = 0;
  for (const shape::Aspect& aspect : shape::all_aspects()) {
    CHECK(static_cast<std::size_t>(aspect.field) == index++);
    CHECK(aspect.part_of.value_or(aspect.field) <= aspect.field);
  }
  CHECK(index == static_cast<std::size_t>(Field::longest_sequence));
}

TEST_CASE("model shape: an absent key has its family's default, and a key that the family ignores has no effect") {
  CHECK(field_in(R"({"model_type": "mixtral"})", Field::rope_base) == "1000000");
  CHECK(field_in(R"({"model_type": "mistral"})", Field::window) == "4096");
  CHECK(field_in(R"({"model_type": "mistral", "sliding_window": null})", Field::window) == "none");
  CHECK(field_in(R"({"model_type": "qwen3", "hidden_size": 1024})", Field::head_size) == "128");
  CHECK(field_in(R"({"model_type": "qwen3_moe"})", Field::head_size) == "64");
  CHECK(field_in(R"({"model_type": "gemma2"})", Field::own_output_layer) == "none");
  CHECK(field_in(R"({"model_type": "llama", "sliding_window": 512})", Field::window) == "none");
  CHECK(field_in(R"({"model_type": "qwen2", "attention_bias": false})", Field::qkv_bias) == "true");
  CHECK(field_in(R"({"model_type": "glm4_moe", "attention_bias": true})", Field::projection_bias) == "none");
  CHECK(field_in(R"({"model_type": "deepseek_v3", "q_lora_rank": null})", Field::query_rank) == "none");
}

TEST_CASE("model shape: lists of layers") {
  CHECK(field_in(R"({"model_type": "deepseek_v3"})", Field::dense_layers) == "[0-2]");
  CHECK(field_in(R"({"model_type": "qwen3_moe", "num_hidden_layers": 6, "decoder_sparse_step": 2,
                     "mlp_only_layers": [1]})",
                 Field::dense_layers) == "[0-2, 4]");
  CHECK(field_in(R"({"model_type": "qwen3_next", "num_hidden_layers": 8})", Field::linear_layers) == "[0-2, 4-6]");
  CHECK(field_in(R"({"model_type": "qwen2", "use_sliding_window": true})", Field::window_layers) == "[28-31]");
  CHECK(field_in(R"({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 32})", Field::window) ==
        "none");
}

TEST_CASE("model shape: text_config, rope_parameters and families that are not known") {
  constexpr std::string_view k_nested = R"({"model_type": "llava", "tie_word_embeddings": true, "hidden_size": 8,
    "text_config": {"model_type": "llama", "rope_parameters": {"rope_type": "yarn", "rope_theta": 5e5, "factor": 4}}})";
  CHECK(field_in(k_nested, Field::hidden_size) == "4096");
  CHECK(field_in(k_nested, Field::own_output_layer) == "none");
  CHECK(field_in(k_nested, Field::rope_base) == "500000");
  CHECK(field_in(k_nested, Field::scaling_factor) == "4");
  constexpr std::string_view k_other = R"({"model_type": "ours", "hidden_size": 64, "limit": [0, Infinity]})";
  CHECK(field_in(k_other, Field::hidden_size) == "64");
  CHECK(field_in(k_other, Field::rope_base) == "untold");
  CHECK(field_in(k_other, Field::qk_norm) == "untold");
}

TEST_CASE("model shape: a senseless value is refused with its place") {
  CHECK_THROWS_WITH_AS(field_in("{\"model_type\": \"llama\",\n \"hidden_size\": \"large\"}", Field::layers),
                       "config.json:2:17: hidden_size must be a whole number from 1 to 2147483648", Error);
  for (const std::string_view keys :
       {R"("num_hidden_layers": 10001)", R"("num_attention_heads": 0)", R"("num_attention_heads": null)",
        R"("hidden_size": 16)", R"("rope_theta": [1])", R"("tie_word_embeddings": 7)", R"("layer_types": ["a"])",
        R"("rope_scaling": {"type": "yarn"})"}) {
    INFO(std::string(keys));
    CHECK_THROWS_AS(field_in(R"({"model_type": "mistral", )" + std::string(keys) + "}", Field::layers), Error);
  }
}

TEST_CASE("model shape: what stops the load is an error, and all else a warning") {
  constexpr std::string_view k_error = "weights-do-not-fit-model";
  constexpr std::string_view k_warning = "model-weights-differ";
  check_model_cases({
    {"mindspeed-llm", "", "--load a --finetune", ""},
    {"mindspeed-llm", "config.intermediate_size=2048", "--load a --finetune", k_error},
    {"mindspeed-llm", "config.intermediate_size=2048", "", k_warning},
    {"mindspeed-llm", "config.intermediate_size=2048", "--load ./a/ --save a --save-interval 9", k_warning},
    {"mindspeed-llm", "config.num_hidden_layers=9", "--load a", k_error},
    {"mindspeed-llm", "config.num_hidden_layers=9", "--load a --load-checkpoint-loosely", k_warning},
    {"mindspeed-llm", "config.num_hidden_layers=7", "--load a --noop-layers 7", ""},
    {"mindspeed-llm", "config.num_attention_heads=8", "--load a --finetune", k_warning},
    {"mindspeed-llm", "config.num_key_value_heads=4", "--load a", k_error},
    {"mindspeed-llm", "config.model_type=ours config.hidden_size=512", "--load a",
     "model-matched-in-part model-weights-differ"},
    {"megatron@0.12", "config.num_hidden_layers=7", "--load a", k_error},
    {"megatron@0.12", "config.num_hidden_layers=9", "--load a", k_warning},
    {"megatron@0.12", "config.num_hidden_layers=9", "--load a --ckpt-format torch", k_error},
    {"megatron@0.19", "config.num_hidden_layers=7", "--load a", k_warning},
    {"megatron@0.19", "config.intermediate_size=2048", "--pretrained-checkpoint a", k_error},
    {"megatron@0.19", "config.vocab_size=31990", "--padded-vocab-size 32000", ""},
    {"megatron@0.19", "config.vocab_size=31990", "--padded-vocab-size 32128", k_warning},
  });
}

TEST_CASE("model shape: positions and windows") {
  constexpr std::string_view k_differ = "model-positions-differ";
  constexpr std::string_view k_yarn =
    R"(config.rope_scaling='{"type":"yarn","factor":4,"original_max_position_embeddings":2048}')";
  constexpr std::string_view k_llama3 = R"(config.rope_scaling='{"rope_type":"llama3","factor":32,"low_freq_factor":1,)"
                                        R"("high_freq_factor":4,"original_max_position_embeddings":8192}')";
  constexpr std::string_view k_mistral =
    "config.model_type=mistral config.num_key_value_heads=16 config.sliding_window=512";
  check_model_cases({
    {"megatron", "", "--rotary-base 500000", k_differ},
    {"megatron", "config.max_position_embeddings=2048", "--rotary-base 500000", ""},
    {"megatron", k_llama3, "--use-rope-scaling --rope-scaling-factor 32", "model-trait-not-supported"},
    {"megatron@0.18", k_yarn, "", "model-trait-not-supported"},
    {"megatron@0.19", k_yarn, "", k_differ},
    {"megatron@0.19", k_yarn,
     "--position-embedding-type yarn --rotary-scaling-factor 4 --yarn-original-max-position-embeddings 2048", ""},
    {"mindspeed-llm@2.2", k_yarn,
     "--rope-scaling-type yarn --rope-scaling-factor 4 --rope-scaling-original-max-position-embeddings 2048", ""},
    {"mindspeed-llm", k_yarn,
     "--rope-scaling-type yarn --rope-scaling-factor 4 --rope-scaling-original-max-position-embeddings 2048", k_differ},
    {"megatron@0.14", k_mistral, "", "model-trait-not-supported"},
    {"megatron@0.14", k_mistral, "--seq-length 512", ""},
    {"megatron@0.19", k_mistral, "--window-size 511,0", ""},
    {"megatron@0.19", k_mistral, "--window-size 511,0 --window-attn-skip-freq 2", "model-setting-differs"},
    {"mindspeed-llm", k_mistral, "--use-flash-attn", "model-setting-differs"},
    {"mindspeed-llm", k_mistral, "--use-flash-attn --sliding-window 512", ""},
  });
}

TEST_CASE("model shape: a router is judged by what it computes") {
  constexpr std::string_view k_mixtral =
    "config.model_type=mixtral config.num_key_value_heads=16 config.rope_theta=10000 config.rms_norm_eps=1e-6";
  constexpr std::string_view k_differs = "model-routing-differs";
  check_model_cases({
    {"megatron", k_mixtral, "--num-experts 8", ""},
    {"megatron", k_mixtral, "--num-experts 8 --moe-router-pre-softmax", k_differs},
    {"megatron", k_mixtral, "--num-experts 8 --moe-router-score-function sigmoid", k_differs},
    {"megatron", k_mixtral, "--num-experts 8 --moe-router-num-groups 2 --moe-router-group-topk 2", ""},
    {"megatron", k_mixtral, "--num-experts 8 --moe-router-num-groups 2 --moe-router-group-topk 1", k_differs},
    {"mindspeed-llm", k_mixtral, "--num-experts 8 --moe-router-pre-softmax --norm-topk-prob", ""},
    {"mindspeed-llm", k_mixtral, "--num-experts 8 --moe-router-load-balancing-type softmax_topk", k_differs},
    {"mindspeed-llm", k_mixtral,
     "--num-experts 8 --moe-router-load-balancing-type pai_megatron_aux_loss --norm-topk-prob", k_differs},
  });
}

TEST_CASE("model shape: a fix names the flags and the spec of the job's own release") {
  constexpr std::string_view k_qwen3 =
    "config.model_type=qwen3 config.num_key_value_heads=16 config.head_dim=64 config.vocab_size=32000";
  const auto help = [](const Example& example) {
    const Diagnostic* found = example.find("model-weights-differ");
    return found == nullptr ? "" : found->help;
  };
  CHECK(help(check_against("megatron", k_qwen3, "")) == "add --qk-layernorm");
  CHECK(help(check_against("mindspeed-llm", k_qwen3, "--qk-layernorm")) ==
        "add --spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec");
  constexpr std::string_view k_dense_first =
    "config.model_type=glm4_moe config.num_key_value_heads=16 config.vocab_size=32000 config.n_shared_experts=0 "
    "config.first_k_dense_replace=2";
  constexpr std::string_view k_experts = "--num-experts 128 --moe-ffn-hidden-size 1408";
  CHECK(help(check_against("megatron", k_dense_first, k_experts)) == "add --moe-layer-freq '[0]*2+[1]*6'");
  CHECK(help(check_against("mindspeed-llm", k_dense_first, k_experts)) == "add --first-k-dense-replace 2");
}

TEST_CASE("model shape: default dropout is a fault only where trained weights are loaded") {
  constexpr std::string_view k_rule = "default-dropout-on-pretrained-model";
  const std::string llama = "--swiglu --normalization RMSNorm --position-embedding-type rope ";
  const auto raises = [&](const std::string& example) { return check_example("megatron", example).raises(k_rule); };
  CHECK(raises(llama + "--load a --no-load-optim"));
  CHECK(raises(llama + "--pretrained-checkpoint a --attention-dropout 0"));
  CHECK_FALSE(raises(llama));
  CHECK_FALSE(raises(llama + "--load a"));
  CHECK_FALSE(raises(llama + "--load a --save a --save-interval 9 --no-load-optim"));
  CHECK_FALSE(raises(llama + "--load a --finetune --attention-dropout 0.1 --hidden-dropout 0.1"));
  CHECK_FALSE(raises("--load a --finetune"));
  CHECK_FALSE(raises("config.attention_dropout=0.1 " + llama + "--load a --finetune"));
}
