// Expected values are worked out from the model's shapes, on machines where all else is free.

#include <doctest/doctest.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "plan/memory/assessment.hpp"
#include "plan/time/step.hpp"
#include "plan/time/step_time.hpp"
#include "plan/time/transfers.hpp"
#include "support/example.hpp"

namespace trainplan::timing {
namespace {

constexpr std::string_view k_timed_model =
  "--use-flash-attn --swiglu --disable-bias-linear --normalization RMSNorm --ffn-hidden-size 4096 "
  "--num-attention-heads 8 --position-embedding-type rope --attention-dropout 0 --hidden-dropout 0 "
  "--untie-embeddings-and-output-weights --no-create-attention-mask-in-dataloader --vocab-size 1023 ";

/// It has 100 TFLOP/s, and nothing else takes any time.
constexpr Machine k_ideal{.flops = 1e14,
                          .memory_bandwidth = 1e30,
                          .node_bandwidth = 1e30,
                          .network_bandwidth = 1e30,
                          .host_bandwidth = 1e30,
                          .fp8_speedup = 2};

// Forward operations for one sample of 4,096 tokens. A query sees half of the keys, and the diagonal's block.
constexpr double k_layer_products = 2.0 * 4096 * 1024 * (4 * 1024 + 3 * 4096);
constexpr double k_key_operations = 4.0 * 4096 * 1024;
constexpr double k_layer_attention = k_key_operations * (2048 + 128);
constexpr double k_head_products = 2.0 * 4096 * 1024 * 1024;
constexpr double k_layer_seconds = (3 * k_layer_products + 3.5 * k_layer_attention) / 1e14;
constexpr double k_head_seconds = 3 * k_head_products / 1e14;
constexpr double k_step_seconds = 32 * (8 * k_layer_seconds + k_head_seconds);

doctest::Approx near(double expected) {
  return doctest::Approx(expected).scale(0).epsilon(1e-6);
}

Seconds timed(std::string_view front, std::string_view flags, const Machine& machine = k_ideal,
              std::string_view stack = "mindspeed") {
  const testing::Example example = testing::check_example(stack, fmt::format("{} {} {}", front, k_timed_model, flags));
  Reader c(example.checked.resolution);
  const memory::Assessment found = memory::assess(c);
  REQUIRE_MESSAGE(found.estimate.has_value(), found.obstacle);
  return step_time(machine, execution_of(c), found.model, found.estimate.value_or(memory::Estimate())).seconds;
}

TEST_CASE("a transfer uses the links that its group has") {
  Machine machine{.node_bandwidth = 70, .network_bandwidth = 5, .reached = {.overlap = 0.8}};
  const auto time = [&](Pattern pattern, Group group) {
    return transfer_time(machine, {Term::data, pattern, group, 800});
  };
  CHECK(time(Pattern::gather, {1, 1}).total() == 0);
  CHECK(time(Pattern::gather, {8, 1}).inside == near(700.0 / 70));
  CHECK(time(Pattern::gather, {8, 1}).across == 0);
  CHECK(time(Pattern::gather, {4, 8}).inside == 0);
  CHECK(time(Pattern::gather, {4, 8}).across == near(600.0 / 5));
  CHECK(time(Pattern::gather, {16, 1}).total() == near(750.0 / 8 / 5));
  CHECK(time(Pattern::exchange, {16, 1}).across == near(400.0 / 5));
  CHECK(time(Pattern::send, {2, 8}).across == near(800.0 / 5));
  CHECK(time(Pattern::gather, {2, 1}).inside == near(400.0 / 70));
  // Of a token's two copies, one or both are for the other node three times in four.
  CHECK(transfer_time(machine, {Term::expert, Pattern::exchange, {16, 1}, 800, 1, false, 2}).across ==
        near(400 * 0.75 / 5));
  machine.mesh_links = 7;
  CHECK(time(Pattern::gather, {2, 1}).inside == near(400.0 / 10));
  CHECK(time(Pattern::gather, {16, 1}).total() == near(700.0 / 70 + 50.0 / 5));
  CHECK(exposed(machine, 10, 100) == near(2));
  CHECK(exposed(machine, 10, 5) == near(6));
}

TEST_CASE("a thin product is slower for each operation") {
  Machine machine = k_ideal;
  machine.reached.matmul_ramp = 100;
  const Product thin{1e9, 100, 1e9};
  CHECK(price(machine, {.products = {thin}}).total() == near(2 * thin.flops() / 1e14));
}

TEST_CASE("the step time has the terms that a count of operations gives") {
  CHECK(timed("WORLD_SIZE=1", "").total() == near(k_step_seconds));
  CHECK(timed("WORLD_SIZE=8", "--tensor-model-parallel-size 2 --context-parallel-size 2").total() ==
        near(k_step_seconds / 8));
  CHECK(timed("WORLD_SIZE=1",
              "--recompute-granularity full --recompute-method block --recompute-num-layers 3")[Term::recompute] ==
        near(32 * 3 * (k_layer_products + k_layer_attention) / 1e14));

  const Seconds piped = timed("WORLD_SIZE=4", "--pipeline-model-parallel-size 4");
  CHECK(piped[Term::compute] == near(32 * (2 * k_layer_seconds + k_head_seconds)));
  CHECK(piped[Term::bubble] == near(3 * 2 * k_layer_seconds));
  CHECK(
    timed("WORLD_SIZE=4", "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1")[Term::bubble] ==
    near(3 * k_layer_seconds));
}

TEST_CASE("a mask or a window sets the keys that a query sees") {
  const auto added_keys = [](std::string_view flags) {
    return (timed("WORLD_SIZE=1", flags, k_ideal, "mindspeed-llm").total() - k_step_seconds) /
           (32 * 8 * 3.5 * k_key_operations / 1e14);
  };
  CHECK(added_keys("--attention-mask-type general") == near(2048 - 128));
  CHECK(added_keys("--sliding-window 1024") == near(1024 - 1024.0 * 1024 / (2 * 4096) - 2048));
}

TEST_CASE("DPO runs pairs through two models, frozen weights get no gradient, and FP8 halves the layers' products") {
  const double forward = 32 * (8 * (k_layer_products + k_layer_attention) + k_head_products) / 1e14;
  CHECK(timed("posttrain_gpt.py WORLD_SIZE=1", "--stage dpo", k_ideal, "mindspeed-llm").total() ==
        near(2 * (k_step_seconds + forward)));
  CHECK(timed("WORLD_SIZE=1", "--lora-target-modules linear_proj", k_ideal, "mindspeed-llm").total() ==
        near(k_step_seconds - 32 * (8 * k_layer_products + k_head_products) / 1e14));
  CHECK(
    timed("WORLD_SIZE=1", "--transformer-impl transformer_engine --fp8-format hybrid", k_ideal, "megatron").total() ==
    near(k_step_seconds - 32 * 8 * 1.5 * k_layer_products / 1e14));
}

TEST_CASE("every rank waits for the busiest experts, unless their rows are padded") {
  Machine uneven = k_ideal;
  uneven.reached.imbalance = 0.5;
  const std::string experts = "--num-experts 8 --expert-model-parallel-size 8 --moe-token-dispatcher-type alltoall ";
  const double products = 4 * 8 * 3 * 2 * (2.0 * 4096 * 1024 * 3 * 4096) / 1e14;
  CHECK(timed("", experts, uneven).total() - timed("", experts).total() == near(0.5 * products));
  const std::string padded = experts + "--moe-expert-capacity-factor 1 --moe-pad-expert-input-to-capacity";
  CHECK(timed("", padded, uneven).total() == timed("", padded).total());
}

TEST_CASE("launches show only when the host is the slower") {
  Machine machine = k_ideal;
  machine.reached.launch = 1e-6;
  CHECK(timed("WORLD_SIZE=1", "", machine)[Term::launch] < 0.002 * k_step_seconds);
  machine.reached.launch = 1e3;
  CHECK(timed("WORLD_SIZE=1", "", machine)[Term::launch] /
          timed("WORLD_SIZE=1", "--micro-batch-size 2", machine)[Term::launch] ==
        near(2));
}

TEST_CASE("sequence parallelism has five transfers for each pair of linear layers, and four at the model's ends") {
  Machine machine = k_ideal;
  machine.node_bandwidth = 1e11;
  machine.reached.overlap = 0;
  const Seconds step = timed("", "--tensor-model-parallel-size 8 --sequence-parallel", machine);
  CHECK(step[Term::tensor] == near(32 * (8 * 2 * 5 + 4) * (2.0 * 4096 * 1024 * 7 / 8) / 1e11));
  CHECK(step.communication.inside == near(step[Term::tensor]));
}

TEST_CASE("the fast links span a node in use, or a whole pod") {
  const auto domain = [](std::string_view chip, std::string_view front) {
    const testing::Example example = testing::check_example("mindspeed", front);
    Reader c(example.checked.resolution);
    return machine_for(c, device_named(chip)).node_size;
  };
  CHECK(domain("H100", "WORLD_SIZE=12") == 6);
  CHECK(domain("H100", "WORLD_SIZE=12 LOCAL_WORLD_SIZE=4") == 4);
  CHECK(domain("GB200", "WORLD_SIZE=64") == 72);
  CHECK(domain("Ascend910_9392", "WORLD_SIZE=32") == 384);
  CHECK(domain("Ascend910_9391", "WORLD_SIZE=32") == 64);
  CHECK(domain("Ascend910_9392", "WORLD_SIZE=32 HCCL_INTER_HCCS_DISABLE=TRUE") == 16);
}

TEST_CASE("an assumption is read in its unit, and nonsense is refused") {
  CHECK(assumed("network-bandwidth", "12.5").value == near(12.5e9));
  CHECK(assumed("overlap", "50").value == near(0.5));
  for (const auto& [name, value] : {std::pair("flops", ""),
                                    {"flops", "0"},
                                    {"flops", "nan"},
                                    {"overlap", "101"},
                                    {"node-size", "2.5"},
                                    {"speed", "1"}}) {
    CHECK_THROWS_AS(assumed(name, value), Error);
  }
}

}  // namespace
}  // namespace trainplan::timing
