#include "plan/fit/fit.hpp"

#include <doctest/doctest.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"
#include "support/example.hpp"

namespace trainplan::fit {
namespace {

constexpr std::string_view k_small_llama =
  "--use-flash-attn --swiglu --disable-bias-linear --normalization RMSNorm --ffn-hidden-size 4096 "
  "--position-embedding-type rope --attention-dropout 0 --hidden-dropout 0 --untie-embeddings-and-output-weights "
  "--no-create-attention-mask-in-dataloader --vocab-size 1023 ";

Request request_for(double gib, std::vector<Flag> kept = {}) {
  Device device = device_named("Ascend910B3");
  device.runtime_bytes = 0;
  device.memory_bytes = static_cast<std::int64_t>(gib * memory::k_gib);
  return {.device = device, .machine = machine_for(device.rates, {}), .kept = std::move(kept)};
}

/// A search with the job that it points into.
struct Fitted {
  Fitted(std::string_view stack, std::string_view before, std::string_view flags, const Request& request)
      : example(testing::check_example(stack, fmt::format("HCCL_BUFFSIZE=1 {} {} {}", before, k_small_llama, flags))),
        result(search(example.checked, {.stack = std::string(stack)}, request)) {}

  const Proposal& best() const {
    REQUIRE_FALSE(result.proposals.empty());
    return result.proposals.front();
  }

  testing::Example example;
  Result result;
};

std::string changes_of(const Proposal& proposal) {
  std::vector<std::string> changes;
  for (const Edit& edit : proposal.edits) {
    const std::string_view spelling = proposal.checked.job->setup->flags().spelling_of(edit.flag);
    changes.push_back(edit.value.is_none() ? fmt::format("no {}", spelling)
                                           : fmt::format("{}={}", spelling, edit.value.to_string()));
  }
  return join(changes, " ");
}

Value stated(const Proposal& proposal, Flag flag) {
  return proposal.checked.resolution.parsed(flag);
}

const std::vector<Flag> k_all_sizes = {flag::tensor_model_parallel_size, flag::pipeline_model_parallel_size,
                                       flag::context_parallel_size, flag::micro_batch_size};

/// The job's own step on a machine of 100 TFLOP/s where nothing else takes any time.
Seconds ideal_step(std::string_view world, std::string_view flags) {
  Request request = request_for(64, k_all_sizes);
  result.machine = {.flops = 1e14,
                     .matmul_efficiency = 1,
                     .attention_efficiency = 1,
                     .memory_bandwidth = 1e30,
                     .node_bandwidth = 1e30,
                     .network_bandwidth = 1e30,
                     .host_bandwidth = 1e30,
                     .latency = 0};
  return Fitted("mindspeed", world, flags, request).result.current.value().step;
}

// Forward operations for one sample of 4,096 tokens.
constexpr double k_layer_products = 2.0 * 4096 * 1024 * (4 * 1024 + 3 * 4096);
constexpr double k_layer_attention = 2.0 * 4096 * 4096 * 1024;
constexpr double k_head_products = 2.0 * 4096 * 1024 * 1024;
constexpr double k_layer_seconds = (3 * k_layer_products + 3.5 * k_layer_attention) / 1e14;
constexpr double k_head_seconds = 3 * k_head_products / 1e14;

doctest::Approx about(double expected) {
  return doctest::Approx(expected).scale(0).epsilon(1e-6);
}

TEST_CASE("a transfer uses the links that its group has") {
  Machine machine{.node_bandwidth = 70, .network_bandwidth = 5, .link_efficiency = 1, .latency = 0};
  CHECK(gather_time(machine, {1, 1}, 800).total() == 0);
  CHECK(gather_time(machine, {8, 1}, 800).inside == about(700.0 / 70));
  CHECK(gather_time(machine, {8, 1}, 800).across == 0);
  CHECK(gather_time(machine, {4, 8}, 800).inside == 0);
  CHECK(gather_time(machine, {4, 8}, 800).across == about(600.0 / 5));
  CHECK(gather_time(machine, {16, 1}, 800).across == about(50.0 / 5));
  CHECK(exchange_time(machine, {16, 1}, 800).across == about(400.0 / 5));
  CHECK(send_time(machine, {2, 8}, 800).across == about(800.0 / 5));
  CHECK(gather_time(machine, {2, 1}, 800).inside == about(400.0 / 70));
  machine.mesh_links = 7;
  CHECK(gather_time(machine, {2, 1}, 800).inside == about(400.0 / 10));
  CHECK(exposed(machine, 10, 100) == about(2));
  CHECK(exposed(machine, 10, 3) == about(7));
}

TEST_CASE("the step time has the terms that a count of operations gives") {
  const double all_samples = 32 * (8 * k_layer_seconds + k_head_seconds);
  CHECK(ideal_step("WORLD_SIZE=1", "").total() == about(all_samples));
  CHECK(ideal_step("WORLD_SIZE=8", "--tensor-model-parallel-size 2 --context-parallel-size 2").total() ==
        about(all_samples / 8));
  CHECK(ideal_step("WORLD_SIZE=1",
                   "--recompute-granularity full --recompute-method block --recompute-num-layers 3")[Term::recompute] ==
        about(32 * 3 * (k_layer_products + k_layer_attention) / 1e14));

  const Seconds piped = ideal_step("WORLD_SIZE=4", "--pipeline-model-parallel-size 4");
  CHECK(piped[Term::compute] == about(32 * (2 * k_layer_seconds + k_head_seconds)));
  CHECK(piped[Term::bubble] == about(3 * 2 * k_layer_seconds));
  CHECK(ideal_step("WORLD_SIZE=4",
                   "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1")[Term::bubble] ==
        about(3 * k_layer_seconds));
}

TEST_CASE("tensor parallelism costs eight collectives in each layer, and two for the loss") {
  Request request = request_for(64, k_all_sizes);
  result.machine.latency = 0;
  const Fitted fitted("mindspeed", "", "--tensor-model-parallel-size 8 --sequence-parallel", request);
  const Seconds step = fitted.result.current.value().step;
  CHECK(step[Term::tensor] == about(32 * (8 * 8 + 2) * (2.0 * 4096 * 1024 * 7 / 8) / (196e9 * 0.8)));
  CHECK(step.communication.inside == about(step[Term::tensor]));
  CHECK(step.communication.across == 0);
}

TEST_CASE("pruning finds what checking every candidate finds") {
  for (const double gib : {2.0, 3.0}) {
    Request request = request_for(
      gib, {flag::context_parallel_size, flag::micro_batch_size, flag::compress_dense, flag::compress_optimizer,
            flag::recompute_norm, flag::swap_optimizer, flag::noop_layers, flag::account_for_loss_in_pipeline_split});
    const Fitted pruned("mindspeed", "WORLD_SIZE=2", "", request);
    request.prunes = false;
    const Fitted whole("mindspeed", "WORLD_SIZE=2", "", request);
    CHECK(pruned.result.candidates_checked * 4 < whole.result.candidates_checked);
    REQUIRE(pruned.result.proposals.size() > 1);
    REQUIRE(pruned.result.proposals.size() == whole.result.proposals.size());
    for (std::size_t place = 0; place < whole.result.proposals.size(); ++place) {
      CHECK(changes_of(pruned.result.proposals[place]) == changes_of(whole.result.proposals[place]));
    }
  }
}

TEST_CASE("it recomputes no more layers than it must") {
  std::vector<Flag> kept = k_all_sizes;
  kept.insert(kept.end(), {flag::swap_attention, flag::swap_optimizer, flag::compress_dense, flag::compress_optimizer,
                           flag::recompute_norm, flag::recompute_activation_function});
  const auto recomputing = [&](int layers) {
    const std::string flags = fmt::format(
      "--recompute-granularity full --recompute-method block --recompute-num-layers {}", layers);
    return Fitted("mindspeed", "WORLD_SIZE=1", flags, request_for(3.5, kept)).result.current.value();
  };
  const Fitted fitted("mindspeed", "WORLD_SIZE=1", "", request_for(3.5, kept));
  const auto layers = static_cast<int>(stated(fitted.best(), flag::recompute_num_layers).integer());
  CHECK(recomputing(layers).excess_bytes() <= 0);
  CHECK(recomputing(layers - 1).excess_bytes() > 0);
}

TEST_CASE("a layer count that no stage count divides is padded as the stack can") {
  const Request request = request_for(64, k_all_sizes);
  const std::string_view flags = "--num-layers 7 --pipeline-model-parallel-size 4";
  const Fitted ascend("mindspeed-llm", "", flags, request);
  CHECK_FALSE(ascend.result.current);
  CHECK(stated(ascend.best(), flag::num_layers) == 8);
  CHECK(stated(ascend.best(), flag::noop_layers) == "7");

  const Fitted megatron("megatron", "", std::string(flags) + " --transformer-impl transformer_engine", request);
  CHECK(stated(megatron.best(), flag::num_layers) == 7);
  CHECK(stated(megatron.best(), flag::account_for_loss_in_pipeline_split) == true);

  // This scales each layer's output by the number of layers, so padding would train another model.
  CHECK(Fitted("mindspeed-llm", "", std::string(flags) + " --scale-depth 1.4", request).result.proposals.empty());
}

TEST_CASE("flags that belong to the old layout go with it") {
  const Request request = request_for(64);
  const Fitted listed("mindspeed-llm", "WORLD_SIZE=1", "--pipeline-model-parallel-size 2 --num-layer-list 5,3",
                      request);
  CHECK(contains(changes_of(listed.best()), "--pipeline-model-parallel-size=1 no --num-layer-list"));

  const Fitted deferred("mindspeed", "WORLD_SIZE=1", "--pipeline-model-parallel-size 2 --defer-embedding-wgrad-compute",
                        request);
  CHECK(contains(changes_of(deferred.best()), "no --defer-embedding-wgrad-compute"));
}

TEST_CASE("an assumption is read in its unit, and nonsense is refused") {
  Machine machine;
  assume(machine, "network-bandwidth=12.5");
  assume(machine, "overlap=50");
  CHECK(machine.network_bandwidth == about(12.5e9));
  CHECK(machine.overlap == about(0.5));
  for (const char* text : {"flops", "flops=0", "flops=nan", "overlap=101", "node-size=2.5", "speed=1", ""}) {
    CHECK_THROWS_AS(assume(machine, text), Error);
  }
}

}  // namespace
}  // namespace trainplan::fit
