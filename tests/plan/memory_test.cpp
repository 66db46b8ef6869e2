// Expected values are worked out from the tensors' shapes, as docs/memory.md lists them.

#include <doctest/doctest.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "plan/memory/assessment.hpp"
#include "plan/memory/budget.hpp"
#include "plan/memory/not_modelled.hpp"
#include "support/example.hpp"

namespace trainplan::memory_test {
namespace {

using memory::k_mib;

// 8 layers, 4,096 tokens and 1,024 features, so that one hidden state is 8 MiB and 128 features are 1 MiB.
const std::string k_model =
  " --swiglu --disable-bias-linear --normalization RMSNorm --no-persist-layer-norm --position-embedding-type rope"
  " --untie-embeddings-and-output-weights --vocab-size 32767 --ffn-hidden-size 4096 --attention-dropout 0"
  " --hidden-dropout 0 --use-flash-attn ";
const std::string k_fused = "--use-fused-rmsnorm --use-fused-swiglu ";
const std::string k_two_stages = "--pipeline-model-parallel-size 2 ";
const std::string k_lora = "--lora-r 8 --lora-target-modules linear_proj ";

/// Four attention matrices, three of the MLP that are each four times as large, and two norms.
constexpr double k_layer_parameters = 16 * k_mib + 2 * 1024;
constexpr double k_word_parameters = 32 * k_mib;
constexpr double k_parameters = 8 * k_layer_parameters + 2 * k_word_parameters + 1024;

// The rest are in MiB.
/// Two norms' inputs and outputs; q, k, v and the output; the softmax's statistics; the rotations; the MLP.
constexpr double k_layer = 4 * 8 + 4 * 8 + 4 + 2 + 3 * 32;
/// The final norm's input and output, and the softmax of 128 Mi logits in fp32.
constexpr double k_head = 2 * 8 + 4 * 128;
constexpr double k_narrow_logits = 2 * 128;
constexpr double k_mask = 4;

/// `front` is what must stand before the flags: an entry script or variables.
testing::Example checked(std::string_view stack, const std::string& flags, const std::string& front = "") {
  testing::Example example = testing::check_example(stack,
                                                    front + k_model + (stack == "megatron" ? "" : k_fused) + flags);
  CHECK(example.rules(Severity::error) == "");
  return example;
}

memory::Estimate estimated(std::string_view stack, const std::string& flags, const std::string& front = "") {
  const testing::Example example = checked(stack, flags, front);
  Reader c(example.checked.resolution);
  const memory::Assessment found = memory::assess(c);
  REQUIRE_MESSAGE(found.estimate.has_value(), found.obstacle);
  return found.estimate.value_or(memory::Estimate());
}

double mib(std::int64_t bytes) {
  return static_cast<double>(bytes) / k_mib;
}

double activations(const memory::Estimate& estimate, std::size_t stage) {
  return mib(estimate.stages.at(stage).memory.breakdown.activations);
}

TEST_CASE("one stage holds its state, one microbatch and the loss") {
  const StageMemory stage = estimated("mindspeed", "").stages.at(0).memory;
  const double parameters = k_parameters / k_mib;
  CHECK(mib(stage.breakdown.weights) == 2 * parameters);
  CHECK(mib(stage.breakdown.gradients) == 4 * parameters);
  CHECK(mib(stage.breakdown.optimizer) == 12 * parameters);
  CHECK(mib(stage.breakdown.activations) == 8 * k_layer + k_head);
  CHECK(mib(stage.breakdown.scratch) == k_mask + k_narrow_logits);
  CHECK(stage.peak_bytes == stage.breakdown.total());
  CHECK(mib(stage.allocated_bytes) == 18 * parameters + k_mask);
  CHECK(mib(stage.peak_bytes - stage.first_step_peak_bytes) == 8 * parameters);
  CHECK(stage.pinned_host_bytes == 0);
}

TEST_CASE("with few tokens the optimizer's step is the peak") {
  // fp16 gradients are widened for the step, and the passes run without those copies.
  const StageMemory stage = estimated("mindspeed", "--seq-length 128 --fp16 without --bf16").stages.at(0).memory;
  CHECK(mib(stage.allocated_bytes) == 20 * k_parameters / k_mib + k_mask);
  CHECK(mib(stage.peak_bytes - stage.allocated_bytes) == 16);
  CHECK(stage.first_step_peak_bytes == stage.peak_bytes);
  CHECK(stage.breakdown.activations == 0);
}

TEST_CASE("each optimizer option has its bytes for a parameter") {
  struct Row {
    std::string_view stack;
    std::string flags;
    double on_device;
    double on_host = 0;
  };
  const std::string sharded = "--use-distributed-optimizer ";
  const Row rows[] = {
    {"mindspeed", sharded, 6 + 12.0 / 8},
    {"mindspeed", sharded + "--context-parallel-size 2", 6 + 12.0 / 8},
    {"mindspeed", "--grad-reduce-in-bf16", 4 + 16},
    {"mindspeed", "--reuse-fp32-param", 6 + 10},
    {"mindspeed", sharded + "--swap-optimizer", 6, 12.0 / 8},
    {"mindspeed", "--compress-optimizer", 6 + 4 + 6.9, 4},
    {"mindspeed-llm", "--o2-optimizer", 6 + 8},
    {"mindspeed-llm", "--o2-gradient", 6 + 12},
    {"mindspeed-llm", sharded + "--enable-high-availability", 6 + 12.0 / 4},
    {"mindspeed-llm", sharded + "--enable-high-availability --distributed-optimizer-no-replica", 6 + 12.0 / 8},
  };
  for (const Row& row : rows) {
    INFO(row.flags);
    const StageMemory stage = estimated(row.stack, row.flags).stages.at(0).memory;
    CHECK((mib(stage.allocated_bytes) - k_mask) * k_mib / k_parameters == doctest::Approx(row.on_device));
    CHECK(mib(stage.pinned_host_bytes) * k_mib / k_parameters == doctest::Approx(row.on_host));
  }
}

TEST_CASE("experts are sharded across their own data-parallel ranks") {
  const memory::Estimate moe = estimated(
    "mindspeed",
    "--use-distributed-optimizer --num-experts 8 --expert-model-parallel-size 4 --moe-ffn-hidden-size 1024");
  const double experts = 8 * 2 * 3 * k_mib;
  const double rest = k_parameters - 8 * 12 * k_mib + 8 * 8 * 1024;
  CHECK(mib(moe.stages.at(0).memory.breakdown.optimizer) == 12 * (rest / 8 + experts / 2) / k_mib);
}

TEST_CASE("a layer keeps what its shape and the memory features leave") {
  struct Row {
    std::string_view stack;
    std::string flags;
    std::size_t layer;
    double kept;
    double on_host = 0;
  };
  const std::string full = "--recompute-granularity full --recompute-method ";
  const std::string ring = "--context-parallel-size 2 --context-parallel-algo megatron_cp_algo";
  const std::string moe = "--num-experts 8 --moe-ffn-hidden-size 1024 --moe-token-dispatcher-type alltoall ";
  // Two copies of each token: 16 MiB go in, 32 come out of the first matrix, and 16 are kept before and after the
  // router's weights. The router keeps 8 scores twice in fp32.
  const double moe_layer = k_layer - 96 + 16 + 32 + 2 * 16 + 0.25;
  const Row rows[] = {
    {"mindspeed", "", 0, k_layer},
    {"mindspeed", "--hidden-dropout 0.1", 0, k_layer + 2 * 4},
    {"mindspeed", "--group-query-attention --num-query-groups 4", 0, k_layer - 12},
    {"mindspeed", "--tensor-model-parallel-size 2", 0, 32 + 2 + (32 + 4 + 96) / 2.0},
    {"mindspeed", "--tensor-model-parallel-size 2 --sequence-parallel", 0, 2 + (k_layer - 2) / 2},
    {"mindspeed", ring, 0, k_layer / 2},
    {"mindspeed", "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo", 0, (k_layer + 8) / 2},
    {"mindspeed", "--noop-layers 3", 3, 0},
    {"mindspeed", full + "block --recompute-num-layers 3", 2, 8},
    {"mindspeed", full + "block --recompute-num-layers 3", 3, k_layer},
    {"mindspeed", full + "uniform --recompute-num-layers 2", 2, 8},
    {"mindspeed", full + "uniform --recompute-num-layers 2", 3, 0},
    {"mindspeed", "--recompute-norm", 7, k_layer - 16},
    {"mindspeed", "--recompute-activation-function --recompute-activation-function-num-layers 2", 1, k_layer - 32},
    {"mindspeed", "--recompute-activation-function --recompute-activation-function-num-layers 2", 2, k_layer},
    {"mindspeed", "--swap-attention", 0, k_layer - 40, 40},
    {"mindspeed", "--swap-attention --recompute-num-layers 1", 0, k_layer - 40 - 96, 40},
    {"mindspeed", "--compress-activation 2", 0, k_layer},
    {"mindspeed", "--compress-activation 2", 1, 6 + 160 * 0.75, 80},
    {"mindspeed", "--compress-dense level0", 0, k_layer - 16, 32},
    {"mindspeed", "--compress-dense level1", 0, k_layer - 48, 64},
    {"mindspeed", moe, 0, moe_layer},
    {"mindspeed", moe + "--moe-shared-expert-intermediate-size 1024", 0, moe_layer + 3 * 8},
    {"mindspeed-llm", k_lora, 0, k_layer - 16 - 32},
    // q and k have 16 heads of 192 features, v and the output of 128. Each latent is kept before and after its norm.
    {"mindspeed-llm",
     "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention --q-lora-rank 256 "
     "--kv-lora-rank 128 --mla-fa-without-pad",
     0, k_layer - 32 + 2 * 24 + 2 * 16 + (2 * 256 + 2 * 128 + 64) / 128.0},
  };
  for (const Row& row : rows) {
    INFO(row.flags, ", layer ", row.layer);
    const memory::LayerUse use = estimated(row.stack, row.flags).stages.at(0).layers.at(0).at(row.layer);
    CHECK(use.kept / k_mib == row.kept);
    CHECK(use.on_host / k_mib == row.on_host);
  }
}

TEST_CASE("Megatron's own attention keeps every score") {
  const auto kept = [](const std::string& flags) {
    return estimated("megatron", flags).stages.at(0).layers.at(0).at(0).kept / k_mib;
  };
  // There are 256 Mi scores. Each unfused norm keeps 16 MiB more, and the fused rotation keeps nothing.
  CHECK(kept("") == k_layer - 4 - 2 + 2 * 256 + 2 * 16);
  // Transformer Engine has flash attention, which on a GPU keeps one float for each row.
  CHECK(kept("--transformer-impl transformer_engine") == k_layer - 4 - 2 + 0.25);
}

TEST_CASE("MindSpeed-LLM's Mamba scan keeps a square block for each head and chunk") {
  const memory::Estimate mamba = estimated(
    "mindspeed-llm", "--spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec --mamba-expand 2",
    "pretrain_mamba.py");
  // 32 heads of 64 features, 8 groups with a state of 128, and chunks of 256 tokens.
  const double convolution = 2 * (2048 + 2 * 8 * 128) / 128.0;
  const double scan = 3 * 16 + 10 * 32 + 4 * 32 + 2 * 8;
  const double gated_norm = 4 * 32 + 16;
  CHECK(mamba.stages.at(0).layers.at(0).at(0).kept / k_mib == 2 * 8 + convolution + scan + gated_norm);
}

TEST_CASE("a 1F1B stage holds a microbatch for itself and for each later stage") {
  const memory::Estimate deep = estimated("mindspeed", "--pipeline-model-parallel-size 4");
  CHECK(activations(deep, 0) == 4 * 2 * k_layer);
  CHECK(activations(deep, 2) == 2 * 2 * k_layer);
  CHECK(activations(deep, 3) == 2 * k_layer + k_head);
  // The last input and its gradient stay.
  CHECK(mib(deep.stages[1].memory.allocated_bytes) == 18 * 2 * k_layer_parameters / k_mib + k_mask + 2 * 8);
  CHECK(activations(estimated("mindspeed", "--pipeline-model-parallel-size 4 --global-batch-size 4"), 0) ==
        2 * 2 * k_layer);
  CHECK(mib(estimated("mindspeed", k_two_stages + "--swap-attention").stages.at(0).memory.pinned_host_bytes) ==
        2 * 4 * 40);
}

TEST_CASE("interleaved chunks count as they are, and not as their average") {
  const std::string chunks = k_two_stages + "--num-layers-per-virtual-pipeline-stage 2 ";
  const memory::Estimate even = estimated("mindspeed", chunks);
  CHECK(activations(even, 0) == 5 * 2 * k_layer);
  CHECK(activations(even, 1) == 3 * 2 * k_layer + k_head);
  // Stage 0 has at most four of its first chunk in flight, and then one of the second, here with one real layer.
  CHECK(activations(estimated("mindspeed", chunks + "--noop-layers 4"), 0) == (4 * 2 + 1) * k_layer);
  // With the gap in the first chunk, the fullest mix is three of the first and two of the second.
  CHECK(activations(estimated("mindspeed", chunks + "--noop-layers 0"), 0) == (3 + 2 * 2) * k_layer);
}

TEST_CASE("DualPipeV puts the loss on the first stage") {
  const memory::Estimate folded = estimated("mindspeed", k_two_stages + "--schedules-method dualpipev");
  CHECK(activations(folded, 0) == 5 * 2 * k_layer + k_head);
  CHECK(activations(folded, 1) == 5 * 2 * k_layer);
  CHECK(folded.fullest() == 0);
}

TEST_CASE("a recomputed group of layers comes back whole") {
  const StageMemory stage = estimated(
                              "mindspeed",
                              k_two_stages +
                                "--recompute-granularity full --recompute-method uniform --recompute-num-layers 4")
                              .stages.at(0)
                              .memory;
  // Two inputs wait, one of them the group's own. The MLP's backward pass needs 64 MiB and two hidden states.
  CHECK(mib(stage.peak_bytes - stage.allocated_bytes) == 8 + 4 * k_layer + 64 + 2 * 8);
}

TEST_CASE("each prediction layer has a loss of its own") {
  // It also keeps the inputs and the outputs of two norms.
  CHECK(activations(estimated("mindspeed-llm", "--mtp-num-layers 1"), 0) == 9 * k_layer + 4 * 8 + 2 * k_head);
}

TEST_CASE("fine-tuning freezes, quantizes or doubles the model") {
  const std::string samples =
    "--tokenizer-type PretrainedFromHF --tokenizer-name-or-path tokenizer --padded-vocab-size 32768 --data-path data "
    "--split 100,0,0 ";
  const auto tune = [&](const std::string& flags) {
    return estimated("mindspeed-llm", samples + flags + " without --mock-data", "posttrain_gpt.py");
  };
  const std::string adapted = "--stage sft --is-instruction-dataset " + k_lora;
  const double adapters = 8 * 8 * 2 * 1024;
  const MemoryBreakdown lora = tune(adapted).stages.at(0).memory.breakdown;
  CHECK(mib(lora.weights) == 2 * (k_parameters + adapters) / k_mib);
  CHECK(mib(lora.gradients + lora.optimizer) == 16 * adapters / k_mib);
  // Each sample has a mask of 4,096 squared, and the frozen output layer keeps no input.
  CHECK(mib(lora.activations) == 16 + 8 * (k_layer - 48) + k_head - 8);

  const memory::Estimate quantized = tune(adapted + "--qlora");
  CHECK(mib(lora.weights - quantized.stages.at(0).memory.breakdown.weights) == 8 * 16 * (2 - 0.5 - 4.0 / 64));

  const memory::Estimate paired = tune("--stage dpo --is-pairwise-dataset");
  CHECK(mib(paired.stages.at(0).memory.breakdown.weights) == 2 * 2 * k_parameters / k_mib);
  // The two samples share their rotations.
  CHECK(activations(paired, 0) == 2 * (16 + 8 * (k_layer - 1) + k_head));
}

TEST_CASE("huge jobs are estimated, and impossible sizes are declined") {
  const memory::Estimate deep = estimated(
    "mindspeed", "--num-layers 2048 --pipeline-model-parallel-size 2048 --global-batch-size 640000000",
    "WORLD_SIZE=131072");
  CHECK(activations(deep, 0) == 2048 * k_layer);
  const memory::Estimate wide = estimated("mindspeed",
                                          "--num-layers 128 --pipeline-model-parallel-size 32 "
                                          "--num-layers-per-virtual-pipeline-stage 1 --global-batch-size 1073741824",
                                          "WORLD_SIZE=131072");
  CHECK(activations(wide, 0) == (2 * 31 + 3 * 32 + 1) * k_layer);

  for (const char* sizes : {"--seq-length 4611686018427387904 --max-position-embeddings 4611686018427387904",
                            "--hidden-size 1099511627776"}) {
    const testing::Example example = testing::check_example("mindspeed", k_model + sizes);
    Reader c(example.checked.resolution);
    const memory::Assessment found = memory::assess(c);
    CHECK_FALSE(found.estimate.has_value());
    CHECK(found.obstacle.starts_with("that needs "));
  }
}

TEST_CASE("features that the estimate leaves out are named") {
  const auto named = [](std::string_view stack, const std::string& flags) {
    const testing::Example example = testing::check_example(stack, k_model + flags);
    Reader c(example.checked.resolution);
    return join(memory::flags_not_modelled(c), " ");
  };
  CHECK(named("mindspeed", "--swap-attention --reuse-fp32-param") == "");
  CHECK(named("mindspeed", "--smart-swap --hccl-group-buffer dp:100") == "--smart-swap --hccl-group-buffer");
  CHECK(named("mindspeed-llm", "--stage sft --no-pad-to-seq-lengths " + k_lora) == "--no-pad-to-seq-lengths");
}

TEST_CASE("each process group in use takes twice HCCL_BUFFSIZE") {
  const auto buffers = [](const std::string& front, const std::string& flags) {
    const testing::Example example = checked("mindspeed", "--use-distributed-optimizer " + flags, front);
    Reader c(example.checked.resolution);
    return mib(budget_for(c, device_named("910b3")).communication_bytes);
  };
  CHECK(buffers("WORLD_SIZE=1", "") == 0);
  // The world and the data-parallel group, and then the tensor and pipeline groups too.
  CHECK(buffers("", "") == 2 * 400);
  CHECK(buffers("", k_two_stages + "--tensor-model-parallel-size 2") == 4 * 400);
  CHECK(buffers("HCCL_BUFFSIZE=50", "") == 2 * 100);
  CHECK(buffers("HCCL_BUFFSIZE=much", "") == 2 * 400);
}

const std::string k_engine_layers = "--transformer-impl transformer_engine --no-create-attention-mask-in-dataloader ";

StageMemory on_gpu(const std::string& flags, std::string_view stack = "megatron") {
  const testing::Example example = testing::check_example(stack, k_model + k_engine_layers + flags);
  Reader c(example.checked.resolution);
  return memory::assess(c).estimate.value().stages.back().memory;
}

TEST_CASE("a GPU keeps workspaces, and with fused accumulation a placeholder for each shape of weight") {
  const double state = 18 * k_parameters / k_mib;
  const std::string unfused = "--no-gradient-accumulation-fusion ";
  CHECK(mib(on_gpu(unfused).allocated_bytes) == state + 3 * 32);
  CHECK(mib(on_gpu(unfused + "--attention-backend unfused").allocated_bytes) == state + 3 * 32);
  CHECK(mib(on_gpu("").allocated_bytes) == state + 3 * 32 + 2 * 16);
  CHECK(mib(on_gpu("", "megatron@0.14").allocated_bytes) == state + 3 * 32 + 2 * 16 + 2 * 32);
}

TEST_CASE("Megatron's fused loss holds the logits in fp32 twice, and a deferred gradient holds them in 16 bits") {
  CHECK(mib(on_gpu("--cross-entropy-loss-fusion").peak_bytes - on_gpu("").peak_bytes) == 4 * 128);
  const std::string deferred = k_two_stages + "--defer-embedding-wgrad-compute --wgrad-deferral-limit 2";
  CHECK(mib(on_gpu(deferred).peak_bytes - on_gpu(k_two_stages).peak_bytes) == 2 * (k_narrow_logits + 8));
}

TEST_CASE("FP8 caches each matrix twice, and halves the inputs that linear layers keep") {
  const MemoryBreakdown plain = on_gpu("").breakdown;
  const MemoryBreakdown narrow = on_gpu("--fp8-format hybrid").breakdown;
  CHECK(mib(narrow.weights - plain.weights) == 8 * 2 * 16);
  CHECK(mib(narrow.activations - plain.activations) == 8 * (-4 - 4 - 16 + 4));
  CHECK(on_gpu("--fp8-format hybrid --fp8-param-gather --use-distributed-optimizer").breakdown.weights ==
        plain.weights);
}

TEST_CASE("the data loader's mask is on the device whole, whatever the context parallelism") {
  const std::string job =
    "--transformer-impl transformer_engine --seq-length 131072 --max-position-embeddings 131072 "
    "--context-parallel-size 8";
  const StageMemory stage = estimated("megatron", job).stages.at(0).memory;
  CHECK(mib(stage.peak_bytes - stage.allocated_bytes) == (16 + 2) * 1024);
}

TEST_CASE("with one replica, --reuse-fp32-param copies the largest parameter in its step") {
  const auto scratch = [](const std::string& world) {
    return estimated("mindspeed", "--reuse-fp32-param --use-distributed-optimizer", world)
             .stages.at(0)
             .state.step_scratch /
           k_mib;
  };
  CHECK(scratch("WORLD_SIZE=1") == 4 * 32);
  CHECK(scratch("WORLD_SIZE=2") == 16);
}

TEST_CASE("check warns from the margin up") {
  // The peak, two communicators and the runtime.
  const double peak = 18 * k_parameters / k_mib + k_mask + 8 * k_layer + k_head + k_narrow_logits;
  const double reserved = 2 * 400 + 4 * 1024;
  const auto warning = [&](double usable, const std::string& flags = "") {
    testing::Example example = checked("mindspeed", flags);
    memory::check_memory(example.checked, {.memory_bytes = static_cast<std::int64_t>((reserved + usable) * k_mib)});
    const Diagnostic* found = example.find("stage-may-not-fit");
    found = found != nullptr ? found : example.find("memory-not-estimated");
    return found == nullptr ? "" : found->message + (found->notes.empty() ? "" : "; " + found->notes.back());
  };
  CHECK(warning(1.1 * peak + 1) == "");
  CHECK(contains(warning(1.1 * peak - 1), "leaves less than the margin of 10%"));
  CHECK(contains(warning(peak + 1), "leaves less than the margin of 10%"));
  CHECK(contains(warning(peak - 1), "more than the"));
  CHECK(contains(warning(peak - 1), "fail in its second step"));
  CHECK_FALSE(contains(warning(peak / 2), "second step"));
  CHECK(warning(2 * peak, "--hccl-group-buffer dp:100") ==
        "the job appears to fit, but the memory estimate leaves out the effect of --hccl-group-buffer");
  CHECK(contains(warning(2 * peak, "--spec my.own spec"), "--spec that is not known"));
}

TEST_CASE("a device is named by its chip or by its memory") {
  constexpr std::int64_t k_gib = std::int64_t{1} << 30;
  CHECK(device_named("Ascend910B4").memory_bytes == 32 * k_gib);
  CHECK(device_named("910b3").name == "Ascend910B3");
  CHECK_THROWS_AS(device_named("910"), Error);
  for (const char* text : {"64GiB", "64G", "64 gib", "65536MiB"}) {
    CHECK(parse_device_memory(text) == 64 * k_gib);
  }
  CHECK(parse_device_memory("64GB") == 64'000'000'000);
  for (const char* text : {"", "64", "GiB", "-64GiB", "64TiB", "1.2.3G", "1MiB", "99999999999999999999G"}) {
    CHECK_THROWS_AS(parse_device_memory(text), Error);
  }
}

}  // namespace
}  // namespace trainplan::memory_test
