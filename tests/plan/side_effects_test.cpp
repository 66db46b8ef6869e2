#include "plan/fit/side_effects.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "check/flag_words.hpp"
#include "flags/handles.hpp"
#include "plan/fit/fit.hpp"
#include "support/example.hpp"

namespace trainplan::fit::side_effects_test {
namespace {

const std::string k_experts =
  "--use-flash-attn --disable-bias-linear --num-experts 8 --vocab-size 1023 --moe-token-dispatcher-type ";
const std::string k_capacity = " --moe-expert-capacity-factor 1.0";
const std::string k_dense = "--use-flash-attn --vocab-size 1023 ";
const Edit k_larger_micro_batch(flag::micro_batch_size, 2);
const Edit k_two_cp(flag::context_parallel_size, 2);
const Edit k_two_pp(flag::pipeline_model_parallel_size, 2);
const Edit k_sharded(flag::use_distributed_optimizer, true);
const Edits k_two_tp = {{flag::tensor_model_parallel_size, 2}, {flag::sequence_parallel, true}};

/// The names of the side effects, separated by blanks.
std::string effects(std::string_view stack, const std::string& flags, const Edits& edits) {
  const testing::Example example = testing::check_example(stack, flags);
  const Launch launch = edited_launch(*example.checked.job, edits);
  std::vector<std::string> names;
  for (const SideEffect& effect :
       side_effects_of(example.checked, edits, check_launch(launch, {.stack = std::string(stack)}))) {
    names.emplace_back(effect.name);
  }
  return join(names, " ");
}

Request request_for(double gib, std::vector<Flag> kept, std::vector<std::string> allowed = {}) {
  Device device = device_named("Ascend910B3");
  // The runtime takes its share on top of that.
  device.memory_bytes = static_cast<std::int64_t>((gib + (device.chip->is_gpu() ? 2 : 4)) * memory::k_gib);
  return {.device = device, .kept = std::move(kept), .allowed = std::move(allowed)};
}

bool touches(const Proposal& proposal, Flag flag) {
  return std::ranges::count(proposal.edits, flag, &Edit::flag) > 0;
}

TEST_CASE("a router that is given other tokens drops or balances others") {
  const std::string limited = k_experts + "alltoall" + k_capacity;
  CHECK(effects("megatron", limited, {k_larger_micro_batch}) == "token-routing");
  CHECK(effects("megatron", limited, {k_two_cp}) == "token-routing");
  CHECK(effects("megatron", limited, k_two_tp) == "token-routing");
  CHECK(effects("megatron", limited, {k_two_pp, {flag::expert_model_parallel_size, 2}}).empty());
  CHECK(effects("megatron", k_experts + "alltoall_seq" + k_capacity, k_two_tp).empty());
  CHECK(effects("megatron", k_experts + "alltoall", {k_larger_micro_batch, k_two_cp}).empty());
  CHECK(effects("megatron", k_experts + "alltoall --moe-router-load-balancing-type sinkhorn", {k_two_cp}) ==
        "token-routing");
}

TEST_CASE("a router's groups follow EP unless they are given") {
  const std::string grouped = k_experts +
                              "alltoall --expert-model-parallel-size 2 --moe-router-group-topk 1 "
                              "--moe-router-load-balancing-type group_limited_greedy";
  const Edits wider = {{flag::expert_model_parallel_size, 4}};
  CHECK(effects("mindspeed-llm", grouped, wider) == "token-routing");
  CHECK(effects("mindspeed-llm", grouped + " --moe-router-num-groups 2", wider).empty());
  CHECK(effects("mindspeed-llm", grouped + " --moe-aux-loss-coeff 0.01", {k_two_cp}) == "balancing-loss");
}

TEST_CASE("losses that are taken for each microbatch change with its size") {
  const std::string balanced = k_experts + "alltoall --moe-aux-loss-coeff 0.01";
  CHECK(effects("megatron", balanced, {k_larger_micro_batch}) == "balancing-loss");
  CHECK(effects("megatron", balanced, {k_two_cp}).empty());
  CHECK(
    effects("megatron", balanced + " --moe-router-load-balancing-type seq_aux_loss", {k_larger_micro_batch}).empty());
  CHECK(effects("megatron", k_dense + "--eod-mask-loss", {k_larger_micro_batch}) == "loss-averaging");
  CHECK(effects("megatron", k_dense + "--eod-mask-loss --calculate-per-token-loss", {k_larger_micro_batch}).empty());
  CHECK(effects("megatron", k_dense, {k_larger_micro_batch}).empty());
}

TEST_CASE("a layout can change the data, the model and its defects") {
  CHECK(effects("megatron", k_dense + "--dataloader-type cyclic", {k_two_pp}) == "data-order");
  CHECK(effects("megatron", k_dense + "--decrease-batch-size-if-needed --global-batch-size 12", {k_two_pp}) ==
        "batch-size");
  CHECK(effects("megatron", k_dense + "--decrease-batch-size-if-needed", {k_two_pp}).empty());
  const std::string scheduled = k_dense + "--step-batch-size-schedule 0:16 ";
  CHECK(effects("megatron@0.19.0", scheduled + "without --global-batch-size", {k_two_pp}) == "batch-size");
  CHECK(
    effects("megatron@0.19.0", scheduled + "--train-samples 3200 without --global-batch-size --train-iters", {k_two_pp})
      .empty());
  CHECK(effects("megatron", "--vocab-size 1100", k_two_tp) == "vocabulary-padding");
  CHECK(effects("mindspeed", k_dense, {{flag::num_layers, 9}, {flag::noop_layers, "8"}}) == "initial-weights");
  CHECK(effects("mindspeed-llm", "--vocab-size 1023 --sliding-window 128", {{flag::use_flash_attn, true}}) ==
        "attention-options");
  CHECK(contains(effects("mindspeed", k_dense + "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2",
                         {{flag::tp_2d, Value()}, {flag::tp_x, Value()}, {flag::tp_y, Value()}}),
                 "defect"));
}

TEST_CASE("what a checkpoint can follow depends on its format and on what is loaded") {
  const std::string plain = k_dense + "--load ckpt --ckpt-format torch ";
  const std::string distributed = k_dense + "--load ckpt --ckpt-format torch_dist ";
  CHECK(effects("megatron", k_dense, {k_sharded, k_two_pp}).empty());
  CHECK(effects("megatron", plain, {k_sharded}) == "optimizer-format");
  CHECK(effects("megatron", distributed, {k_sharded}) == "optimizer-format");
  CHECK(effects("mindspeed", plain, {{flag::compress_optimizer, true}}) == "optimizer-format");
  CHECK(effects("megatron", plain + "--no-load-optim", {k_sharded}).empty());
  CHECK(effects("megatron", plain + "--finetune", {k_sharded}).empty());
  CHECK(effects("megatron", plain, {k_two_cp, k_larger_micro_batch}).empty());
  CHECK(effects("megatron", plain, {k_two_pp}) == "checkpoint-conversion optimizer-state");
  CHECK(effects("megatron", plain + "--finetune", {k_two_pp}) == "checkpoint-conversion");
  CHECK(effects("megatron", distributed, {k_two_pp}) == "checkpoint-conversion random-state");
  CHECK(effects("megatron", distributed + "--no-load-rng --use-distributed-optimizer --no-ckpt-fully-parallel-save",
                {k_two_pp}) == "checkpoint-conversion optimizer-state");
}

TEST_CASE("the search avoids serious side effects unless they are allowed") {
  const testing::Example job = testing::check_example(
    "mindspeed", k_experts + "alltoall_seq --moe-grouped-gemm --transformer-impl local --seq-length 256" + k_capacity);
  const std::vector<Flag> kept = {flag::tensor_model_parallel_size, flag::pipeline_model_parallel_size};
  const Result careful = search(job.checked, {.stack = "mindspeed"}, request_for(64, kept));
  REQUIRE_FALSE(careful.proposals.empty());
  for (const Proposal& proposal : careful.proposals) {
    CHECK_FALSE(touches(proposal, flag::micro_batch_size));
    CHECK(proposal.side_effects.empty());
  }
  REQUIRE(careful.avoided_effects.size() == 1);
  CHECK(careful.avoided_effects.front().name == "token-routing");

  const Result allowing = search(job.checked, {.stack = "mindspeed"}, request_for(64, kept, {"token-routing"}));
  REQUIRE_FALSE(allowing.proposals.empty());
  CHECK(touches(allowing.proposals.front(), flag::micro_batch_size));
  CHECK(allowing.proposals.front().side_effects.size() == 1);
  CHECK(allowing.avoided_effects.empty());
}

TEST_CASE("a serious side effect is proposed, and named, when nothing fits without it") {
  const testing::Example job = testing::check_example(
    "mindspeed", "HCCL_BUFFSIZE=1 " + k_dense + "--seq-length 128 --load ckpt --ckpt-format torch");
  const std::vector<Flag> kept = {flag::tensor_model_parallel_size, flag::pipeline_model_parallel_size};
  const Result roomy = search(job.checked, {.stack = "mindspeed"}, request_for(64, kept));
  REQUIRE_FALSE(roomy.proposals.empty());
  CHECK_FALSE(touches(roomy.proposals.front(), flag::use_distributed_optimizer));

  const Result tight = search(job.checked, {.stack = "mindspeed"}, request_for(1.4, kept));
  REQUIRE_FALSE(tight.proposals.empty());
  CHECK(touches(tight.proposals.front(), flag::use_distributed_optimizer));
  REQUIRE(tight.proposals.front().side_effects.size() == 1);
  CHECK(tight.proposals.front().side_effects.front().name == "optimizer-format");
}

}  // namespace
}  // namespace trainplan::fit::side_effects_test
