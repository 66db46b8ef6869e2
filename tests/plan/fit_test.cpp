#include "plan/fit/fit.hpp"

#include <doctest/doctest.h>

#include <algorithm>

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
  // The runtime takes its share on top of that.
  device.memory_bytes = static_cast<std::int64_t>((gib + (device.chip->is_gpu() ? 2 : 4)) * memory::k_gib);
  return {.device = device, .kept = std::move(kept)};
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

}  // namespace
}  // namespace trainplan::fit
