// Parameters, memory and fit for what came after Megatron-LM 0.12 and the Ascend stacks' 26.0.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/pipeline_layout.hpp"
#include "plan/fit/fit.hpp"
#include "plan/memory/assessment.hpp"
#include "plan/memory/not_modelled.hpp"
#include "plan/model/parameters.hpp"
#include "support/example.hpp"

namespace trainplan::later_releases_test {
namespace {

using memory::k_mib;
using Counts = std::vector<std::int64_t>;

constexpr std::string_view k_newest = "megatron@0.19.0";

// 8 layers, 4,096 tokens and 1,024 features, so that one hidden state is 8 MiB.
const std::string k_model =
  " --swiglu --disable-bias-linear --normalization RMSNorm --position-embedding-type rope --ffn-hidden-size 4096"
  " --untie-embeddings-and-output-weights --attention-dropout 0 --hidden-dropout 0 --vocab-size 32767 ";
const std::string k_engine = k_model + "--transformer-impl transformer_engine ";
const std::string k_npu = k_model + "--use-flash-attn --use-fused-rmsnorm --use-fused-swiglu ";
const std::string k_two_stages = " --pipeline-model-parallel-size 2 ";
const std::string k_layout = " --pipeline-model-parallel-layout ";
const std::string k_experts = " --num-experts 8 --moe-grouped-gemm --moe-token-dispatcher-type alltoall ";
const std::string k_latent =
  " --multi-latent-attention --q-lora-rank 256 --kv-lora-rank 128 --qk-head-dim 128 --qk-pos-emb-head-dim 64"
  " --v-head-dim 128 --qk-layernorm ";
const std::string k_hybrid = "pretrain_hybrid.py" + k_engine;

constexpr std::int64_t k_hidden = 1024;
constexpr std::int64_t k_matrices = 16 * k_hidden * k_hidden;
constexpr std::int64_t k_layer = k_matrices + 2 * k_hidden;
constexpr std::int64_t k_words = 32768 * k_hidden;
/// Its three norms, and the projection of its two inputs.
constexpr std::int64_t k_prediction = (2 * k_hidden + 3) * k_hidden;

testing::Example checked(std::string_view stack, const std::string& flags) {
  testing::Example example = testing::check_example(stack, flags);
  CHECK_MESSAGE(example.rules(Severity::error) == "", flags);
  return example;
}

Counts counted(std::string_view stack, const std::string& flags) {
  const testing::Example example = checked(stack, flags);
  Reader c(example.checked.resolution);
  const StageParameters parameters = count_parameters(c, place_layers(c));
  REQUIRE_MESSAGE(!parameters.counts.empty(), parameters.remark);
  return parameters.counts;
}

std::int64_t added_by(std::string_view stack, const std::string& flags, const std::string& more) {
  return counted(stack, flags + " " + more).front() - counted(stack, flags).front();
}

memory::StageEstimate stage_of(std::string_view stack, const std::string& flags, std::size_t rank = 0) {
  const testing::Example example = checked(stack, flags);
  Reader c(example.checked.resolution);
  const memory::Assessment found = memory::assess(c);
  REQUIRE_MESSAGE(found.estimate.has_value(), found.obstacle);
  return found.estimate.value_or(memory::Estimate()).stages.at(rank);
}

double activations(std::string_view stack, const std::string& flags, std::size_t rank = 0) {
  return static_cast<double>(stage_of(stack, flags, rank).memory.breakdown.activations) / k_mib;
}

/// For one microbatch.
double kept_by_first_chunk(std::string_view stack, const std::string& flags) {
  const memory::StageEstimate stage = stage_of(stack, flags);
  double kept = 0;
  for (const memory::LayerUse& use : stage.layers.at(0)) {
    kept += use.kept / k_mib;
  }
  return kept;
}

std::string left_out(std::string_view stack, const std::string& flags) {
  const testing::Example example = testing::check_example(stack, flags);
  Reader c(example.checked.resolution);
  return join(memory::flags_not_modelled(c), ", ");
}

/// A search with the job that it points into.
struct Fitted {
  Fitted(std::string_view stack, const std::string& flags, double gib, std::vector<Flag> kept)
      : example(testing::check_example(stack, "HCCL_BUFFSIZE=1 " + flags)) {
    Device device = device_named(stack.starts_with("megatron") ? "H100" : "Ascend910B3");
    // The runtime takes its share on top of that.
    device.memory_bytes = static_cast<std::int64_t>((gib + (device.chip->is_gpu() ? 2 : 4)) * memory::k_gib);
    result = fit::search(example.checked, {.stack = std::string(stack)}, {.device = device, .kept = std::move(kept)});
  }

  Value best(Flag flag) const {
    REQUIRE_FALSE(result.proposals.empty());
    return result.proposals.front().checked.resolution.parsed(flag);
  }

  testing::Example example;
  fit::Result result;
};

const std::vector<Flag> k_sizes = {flag::tensor_model_parallel_size, flag::pipeline_model_parallel_size,
                                   flag::context_parallel_size, flag::micro_batch_size};

TEST_CASE("the later releases' models have the sizes that their makers publish") {
  const std::string common =
    " --normalization RMSNorm --untie-embeddings-and-output-weights --transformer-impl transformer_engine"
    " --make-vocab-size-divisible-by 1 --position-embedding-type rope ";
  const std::string gpt_oss_20b =
    "--num-layers 24 --hidden-size 2880 --num-attention-heads 64 --kv-channels 64 --group-query-attention"
    " --num-query-groups 8 --num-experts 32 --moe-ffn-hidden-size 2880 --quick-geglu --softmax-type learnable"
    " --vocab-size 201088";
  const std::string qwen3_next_80b =
    "--num-layers 48 --hidden-size 2048 --kv-channels 256 --group-query-attention --num-query-groups 2 --qk-layernorm"
    " --attention-output-gate --experimental-attention-variant gated_delta_net --linear-attention-freq 4 --swiglu"
    " --disable-bias-linear --num-experts 512 --moe-ffn-hidden-size 512 --moe-shared-expert-intermediate-size 512"
    " --moe-shared-expert-gate --vocab-size 151936";
  const std::string nemotron_h_8b =
    "--num-layers 52 --hidden-size 4096 --ffn-hidden-size 21504 --num-attention-heads 32 --group-query-attention"
    " --num-query-groups 8 --squared-relu --disable-bias-linear --mamba-num-heads 128 --vocab-size 131072"
    " --hybrid-layer-pattern M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M*-M-M-M-M-M-";
  CHECK(counted(k_newest, common + gpt_oss_20b) == Counts{20'914'757'184});
  CHECK(counted(k_newest, common + qwen3_next_80b) == Counts{79'674'391'296});
  CHECK(counted(k_newest, "pretrain_hybrid.py" + common + nemotron_h_8b) == Counts{8'100'852'736});
}

TEST_CASE("a layout puts the prediction layers, their embedding and the final norm where it says") {
  const std::string four = k_engine + "--pipeline-model-parallel-size 4 --mtp-num-layers 1" + k_layout;
  CHECK(counted(k_newest, four + "Et*4|t*4|m|L") ==
        Counts{k_words + 4 * k_layer, 4 * k_layer + k_hidden, k_words + k_layer + k_prediction, k_words});
  CHECK(counted("megatron@0.14.0", four + "Et*4|t*4||mL") ==
        Counts{k_words + 4 * k_layer, 4 * k_layer, 0, 2 * k_words + k_layer + k_prediction + k_hidden});
  // Both losses are on the last stage, each with the final norm's tensors and a softmax in fp32.
  CHECK(activations(k_newest, four + "Et*4|t*4|m|L", 3) == 2 * (2 * 8 + 4 * 128));
}

TEST_CASE("a repeated prediction layer has one set of weights, and the activations of every depth") {
  const std::string three = k_engine + "--mtp-num-layers 3 ";
  CHECK(added_by(k_newest, three, "--mtp-use-repeated-layer") == -2 * (k_layer + k_prediction));
  CHECK(activations(k_newest, three + "--mtp-use-repeated-layer") == activations(k_newest, three));
}

TEST_CASE("a hybrid pattern gives each stage its layers, and each depth of prediction its own") {
  constexpr std::int64_t k_attention = (4 * k_hidden + 1) * k_hidden;
  constexpr std::int64_t k_mlp = (12 * k_hidden + 1) * k_hidden;
  constexpr std::int64_t k_moe = (k_hidden * 8 * 12 + 8 + 1) * k_hidden;
  CHECK(counted(k_newest, k_hybrid + k_two_stages + k_experts + "--hybrid-layer-pattern *-*|E*-*-/*E/*E") ==
        Counts{k_words + 2 * k_attention + k_mlp,
               2 * k_words + k_hidden + k_moe + 2 * (k_attention + k_mlp) + 2 * (k_attention + k_moe + k_prediction)});
}

TEST_CASE("weights that came or moved with a release are counted from that release") {
  // Each router's bias.
  const std::string experts = replace_all(k_engine, "--disable-bias-linear", "--no-bias-swiglu-fusion") +
                              "--num-experts 4";
  constexpr std::int64_t k_other_biases = (3 + 1) * k_hidden + k_hidden * 4 * (8 + 1);
  CHECK(counted("megatron@0.15.3", experts).front() -
          counted("megatron@0.15.3", k_engine + "--num-experts 4").front() ==
        8 * (k_other_biases + 4));

  const std::string split = k_engine + k_latent + "--tensor-model-parallel-size 2";
  CHECK(counted("megatron@0.14.0", split).front() - counted("megatron@0.13.1", split).front() ==
        8 * k_hidden * (256 + 128 + 64) / 2);
  CHECK(added_by(k_newest, split, "--mla-down-proj-fusion") == -8 * k_hidden * (256 + 128 + 64) / 2);

  CHECK(added_by(k_newest, k_engine + k_experts, "--moe-latent-size 256") ==
        8 * (2 * k_hidden * 256 - (k_hidden - 256) * 8 * 3 * 4096));

  constexpr std::int64_t k_indexer = std::int64_t{256} * 4 * 128 + k_hidden * (128 + 4) + std::int64_t{2} * 128;
  const std::string sparse =
    "--experimental-attention-variant dsa --dsa-indexer-n-heads 4 --dsa-indexer-head-dim 128 --dsa-indexer-topk 64 ";
  const std::string dense = k_engine + k_latent + "--no-rope-fusion";
  CHECK(added_by(k_newest, dense, sparse) == 8 * k_indexer);
  CHECK(added_by(k_newest, dense, sparse + "--dsa-indexer-topk-freq 4") == 2 * k_indexer);
}

TEST_CASE("squared ReLU wins over quick GEGLU, and has no gate") {
  CHECK(added_by(k_newest, "--disable-bias-linear --squared-relu", "--quick-geglu") == 0);
}

TEST_CASE("DeepSeek-V4's layers have the weights that MindSpeed-LLM builds") {
  const std::string v4 =
    "pretrain_deepseek4.py --disable-bias-linear --normalization RMSNorm --swiglu --use-flash-attn"
    " --position-embedding-type deepseek4 --rope-scaling-original-max-position-embeddings 4096"
    " --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec"
    " --compress-ratios 0 0 4 128 4 128 4 0 --o-groups 4 --o-lora-rank 64 --moe-ffn-hidden-size 256 --kv-compress"
    " --enable-dsa-indexer --index-n-heads 4 --index-head-dim 128 --n-hash-layers 3 --sequence-parallel"
    " --tensor-model-parallel-size 2" +
    k_latent + k_experts + k_two_stages;
  const std::string_view stack = "mindspeed-llm@26.1.0";
  CHECK(counted(stack, v4 + "--enable-mhc").front() == 34'993'272);

  // A recomputed layer keeps its input, which is four streams of 4 MiB.
  const std::string recomputed = v4 +
                                 "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1";
  CHECK(kept_by_first_chunk(stack, recomputed) == 4 * 4);
  CHECK(kept_by_first_chunk(stack, recomputed + " --enable-mhc") == 4 * 16);
}

TEST_CASE("a noop layer at the end needs no compression ratio") {
  const std::string v4 =
    "pretrain_deepseek4.py --disable-bias-linear --use-flash-attn --position-embedding-type deepseek4"
    " --rope-scaling-original-max-position-embeddings 4096 --noop-layers 7 --mtp-num-layers 1"
    " --spec mindspeed_llm.tasks.models.spec.deepseek4_spec layer_spec"
    " --mtp-spec mindspeed_llm.tasks.models.spec.deepseek4_spec mtp_spec" +
    k_latent + "--compress-ratios 0 0 0 0 0 0 128";
  CHECK(counted("mindspeed-llm@26.1.0", v4) == counted("mindspeed-llm@26.1.0", v4 + " 128"));
}

TEST_CASE("Muon keeps one moment for a matrix, and its layer-wise form deals out whole tensors") {
  constexpr double k_all_matrices = 8.0 * k_matrices;
  constexpr double k_rest = 2.0 * k_words + 17 * k_hidden;
  const auto optimizer_bytes = [](std::string_view stack, const std::string& flags) {
    const memory::TrainingState state = stage_of(stack, flags).state;
    return state.master_weights + state.moments;
  };
  const std::string muon = k_engine + "--optimizer muon ";
  CHECK(optimizer_bytes(k_newest, muon) == 8 * k_all_matrices + 12 * k_rest);
  CHECK(optimizer_bytes(k_newest, muon + "--muon-scalar-optimizer lion") == 8 * (k_all_matrices + k_rest));
  CHECK(optimizer_bytes(k_newest, k_engine + "--optimizer adaptive_muon") == 12 * (k_all_matrices + k_rest));
  CHECK(optimizer_bytes(k_newest, muon + "--use-distributed-optimizer") == k_all_matrices + 12 * k_rest / 8);

  // Without a layout, one of the eight ranks has the whole embedding.
  const double whole_embedding = k_all_matrices + 12.0 * k_words;
  CHECK(optimizer_bytes("megatron@0.16.1", k_engine + "--optimizer dist_muon") == whole_embedding);
  CHECK(optimizer_bytes("mindspeed@26.1.0", k_npu + "--optimizer muon --use-distributed-optimizer") == whole_embedding);

  // With 32 ranks, the one that has the MLP's first matrix has twice its share, and every rank's part is padded to
  // that.
  const memory::TrainingState padded = stage_of(k_newest, "WORLD_SIZE=32" + muon + "--use-distributed-optimizer").state;
  CHECK(padded.gradients == 4 * (2 * k_all_matrices + k_rest));
}

TEST_CASE("Megatron-FSDP shards inside each instance, in the formats of its release") {
  constexpr double k_parameters = 8.0 * k_layer + 2 * k_words + k_hidden;
  const std::string fsdp = "CUDA_DEVICE_MAX_CONNECTIONS=8" + k_engine +
                           "--use-megatron-fsdp --ckpt-format fsdp_dtensor --use-distributed-optimizer"
                           " --data-parallel-sharding-strategy optim_grads_params --no-gradient-accumulation-fusion ";
  CHECK(stage_of("megatron@0.18.2", fsdp).state.gradients == 4 * k_parameters / 8);
  CHECK(stage_of(k_newest, fsdp).state.gradients == 2 * k_parameters / 8);
  CHECK(stage_of(k_newest, fsdp + "--megatron-fsdp-main-params-dtype bf16").state.master_weights ==
        2 * k_parameters / 8);

  const std::string hybrid = fsdp + "--num-distributed-optimizer-instances 2 ";
  CHECK(stage_of(k_newest, hybrid).state.weights == 2 * k_parameters / 4);
  CHECK(stage_of(k_newest, hybrid).state.moments == 8 * k_parameters / 4);
  CHECK(stage_of(k_newest, hybrid + "--outer-dp-sharding-strategy optim").state.moments == 8 * k_parameters / 8);
}

TEST_CASE("offloading moves the named modules' tensors to the host") {
  const std::string plain = "NVTE_CPU_OFFLOAD_V1=1" + k_engine;
  const std::string attention = plain + "--fine-grained-activation-offloading --offload-modules core_attn attn_proj ";
  const double all = activations(k_newest, plain);
  CHECK(all - activations(k_newest, attention) == 8 * 32);
  CHECK(static_cast<double>(stage_of(k_newest, attention).memory.pinned_host_bytes) == 8 * 32 * k_mib);
  CHECK(all - activations(k_newest, attention + "--activation-offload-fraction 0.25") == 2 * 32);
  CHECK(activations(k_newest, attention + "--min-offloaded-tensor-size 100000000") == all);
  // Transformer Engine builds a dense layer's norms into its linear layers.
  CHECK(activations(k_newest, plain + "--fine-grained-activation-offloading --offload-modules attn_norm mlp_norm") ==
        all);
  CHECK(all - activations(k_newest, plain + "--cpu-offloading-num-layers 3") == 3 * (8 * 8 + 3 * 32));
}

TEST_CASE("--swap-layer-input moves the inputs of recomputed layers, all but the stage's last") {
  const std::string_view stack = "mindspeed@26.1.0";
  const std::string recomputed = k_npu + k_two_stages +
                                 "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1 ";
  CHECK(kept_by_first_chunk(stack, recomputed) == 4 * 8);
  CHECK(kept_by_first_chunk(stack, recomputed + "--swap-layer-input") == 8);
  CHECK(static_cast<double>(stage_of(stack, recomputed + "--swap-layer-input").memory.pinned_host_bytes) ==
        2 * 3 * 8 * k_mib);
}

TEST_CASE("expert overlap has one more chunk in flight") {
  const std::string interleaved = k_engine + k_experts + k_two_stages +
                                  "--expert-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 ";
  const double chunk = kept_by_first_chunk(k_newest, interleaved);
  CHECK(activations(k_newest, interleaved) == 5 * chunk);
  CHECK(activations(k_newest, interleaved + "--overlap-moe-expert-parallel-comm") == doctest::Approx(6 * chunk));
}

TEST_CASE("what the later releases add and the estimate leaves out is named") {
  CHECK(left_out(k_newest, k_engine + "--optimizer muon --cuda-graph-impl none --mlp-chunks-for-training 1") == "");
  CHECK(left_out(k_newest, k_engine + "--optimizer soap --use-nccl-ub") == "--use-nccl-ub, --optimizer soap");
  CHECK(left_out(k_newest, k_engine + "--cuda-graph-impl local") == "--cuda-graph-impl local");
  CHECK(left_out(k_newest, k_engine + "--cuda-graph-scope full_iteration --no-check-for-nan-in-loss-and-grad") ==
        "--cuda-graph-impl full_iteration");
  for (const std::string_view stack : {"megatron@0.14.0", "megatron@0.15.3", "megatron@0.19.0"}) {
    CHECK(left_out(stack, k_engine + "--enable-cuda-graph") == "--enable-cuda-graph");
  }
  CHECK(left_out(k_newest, k_engine + "--num-experts 8 --moe-token-dispatcher-type flex") ==
        "--moe-token-dispatcher-type flex");
  CHECK(left_out(k_newest, k_hybrid + "--hybrid-layer-pattern MMMM*-*-") == "--hybrid-layer-pattern MMMM*-*-");
  CHECK(left_out("mindspeed@26.1.0", k_npu + "--ttp-enabled") == "--ttp-enabled");
}

TEST_CASE("fit spells out the stages where the release can") {
  const std::string uneven = "WORLD_SIZE=4" + k_engine + "--num-layers 14 --pipeline-model-parallel-size 4 ";
  const auto layers_in = [](const Fitted& fitted) {
    const Value layout = fitted.best(flag::pipeline_model_parallel_layout);
    return layout.is_none() ? "" : parse_pipeline_layout(layout.text()).symbols();
  };
  CHECK(layers_in(Fitted(k_newest, uneven, 80, k_sizes)) == "E" + std::string(14, 't') + "L");
  CHECK(layers_in(Fitted(k_newest, uneven + "--mtp-num-layers 1", 80, k_sizes)) == "E" + std::string(14, 't') + "mL");
  CHECK(layers_in(Fitted("megatron@0.12.1", uneven, 80, k_sizes)) == "");

  const std::string npu = "WORLD_SIZE=4" + k_npu + "--num-layers 10 --pipeline-model-parallel-size 4";
  std::vector<Flag> without_noops = k_sizes;
  without_noops.insert(without_noops.end(), {flag::num_layers, flag::account_for_loss_in_pipeline_split});
  CHECK(layers_in(Fitted("mindspeed@26.1.0", npu, 64, without_noops)) == "E" + std::string(10, 't') + "L");
}

TEST_CASE("fit drops a job's layout with the stages that it was for") {
  const Fitted fitted(k_newest, k_engine + k_two_stages + k_layout + "Et|t*7L", 80, {flag::tensor_model_parallel_size});
  CHECK(fitted.best(flag::pipeline_model_parallel_size) == Value(1));
  CHECK(fitted.best(flag::pipeline_model_parallel_layout).is_none());
}

TEST_CASE("fit moves the bars of a hybrid pattern, and nothing else in it") {
  const Fitted fitted(k_newest, "WORLD_SIZE=2 " + k_hybrid + k_two_stages + "--hybrid-layer-pattern M|-M-*-M-/M-", 80,
                      k_sizes);
  const Value pattern = fitted.best(flag::hybrid_layer_pattern);
  CHECK(pattern != Value("M|-M-*-M-/M-"));
  CHECK(replace_all(pattern.text(), "|", "") == "M-M-*-M-/M-");
}

TEST_CASE("fit gives Megatron-FSDP no pipeline stages") {
  const Fitted fitted(k_newest, k_engine + k_two_stages + "--use-megatron-fsdp --ckpt-format fsdp_dtensor", 80, {});
  REQUIRE_FALSE(fitted.result.proposals.empty());
  for (const auto& proposal : fitted.result.proposals) {
    CHECK(proposal.checked.resolution.parsed(flag::pipeline_model_parallel_size) == Value(1));
  }
}

TEST_CASE("fit shards Muon as each release spells that") {
  const std::string muon = k_engine + "--seq-length 128 --optimizer muon";
  CHECK(Fitted("megatron@0.16.1", muon, 3.2, k_sizes).best(flag::optimizer) == Value("dist_muon"));
  CHECK(Fitted(k_newest, muon, 3.2, k_sizes).best(flag::use_distributed_optimizer) == Value(true));
}

TEST_CASE("fit changes only flags that the release has") {
  for (const Stack& stack : all_stacks()) {
    const std::string name = fmt::format("{}@{}", stack.name, stack.version);
    const Fitted fitted(name, "WORLD_SIZE=4" + (stack.is(k_ascend) ? k_npu : k_engine) + "--num-layers 7", 3.5,
                        {flag::context_parallel_size, flag::micro_batch_size});
    INFO(name);
    CHECK_FALSE(fitted.result.proposals.empty());
    for (const fit::Proposal& proposal : fitted.result.proposals) {
      const Reader c(proposal.checked.resolution);
      CHECK(std::ranges::all_of(proposal.edits, [&](const Edit& edit) { return c.has_flag(edit.flag); }));
      CHECK_FALSE(proposal.checked.has(Severity::error));
    }
  }
}

}  // namespace
}  // namespace trainplan::later_releases_test
