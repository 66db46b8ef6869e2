#include <fmt/core.h>

#include <algorithm>

#include "verify/checks/checks.hpp"
#include "verify/numeric/random.hpp"

// Without Gloo, a checkpoint's optimizer state travels between the hosts through the devices, a slice at a time.
namespace trainplan::verify {
namespace {

constexpr std::size_t k_scaled_slice_elements = std::size_t{1} << 16;
constexpr std::size_t k_scaled_whole_slices = 3;
/// How many of the data-parallel ranks take part when they are threads on the CPU.
constexpr std::size_t k_cpu_data_parallel_ranks = 4;
constexpr std::size_t k_most_state_elements = std::size_t{1} << 48;

struct StateExchange {
  std::size_t ranks = 1;
  std::size_t shard_bytes = 0;
  std::size_t slice_bytes = 0;
  double plan_scale = 1;

  Bytes shard_of(std::size_t member) const { return random_bytes(member, shard_bytes); }

  void gather(Rank& rank) const {
    Device& device = rank.device();
    const Group& group = rank.group("DP", ranks, 1);
    const Bytes own = shard_of(group.index);
    std::vector<Bytes> shards(group.index == 0 ? ranks : 1, Bytes(shard_bytes));
    // Only the first rank keeps everything. Each of the others checks its neighbour's part.
    const std::size_t first_kept = group.index == 0 ? 0 : group.index - 1;
    for (std::size_t start = 0; start < shard_bytes; start += slice_bytes) {
      const std::size_t bytes = std::min(slice_bytes, shard_bytes - start);
      const Buffer all = device.allocate_poisoned(bytes * ranks);
      rank.transfer(group, {Collective::all_gather, Dtype::fp32, device.upload({&own[start], bytes}), all},
                    "optimizer state", plan_scale);
      rank.finish("the all-gather of a slice");
      const Bytes slices = device.read(all);
      for (std::size_t kept = 0; kept < shards.size(); ++kept) {
        std::copy_n(&slices[(first_kept + kept) * bytes], bytes, &shards[kept][start]);
      }
    }
    for (std::size_t kept = 0; kept < shards.size(); ++kept) {
      rank.finding.expect_identical(fmt::format("the state gathered from member {}", first_kept + kept), Dtype::fp32,
                                    shards[kept], shard_of(first_kept + kept));
    }
  }

  void scatter(Rank& rank) const {
    Device& device = rank.device();
    const Group& group = rank.group("DP", ranks, 1);
    std::vector<Bytes> shards(group.index == 0 ? ranks : 0);
    for (std::size_t member = 0; member < shards.size(); ++member) {
      shards[member] = shard_of(member);
    }
    Bytes own(shard_bytes);
    for (std::size_t start = 0; start < shard_bytes; start += slice_bytes) {
      const std::size_t bytes = std::min(slice_bytes, shard_bytes - start);
      Bytes slices(bytes * shards.size());
      for (std::size_t member = 0; member < shards.size(); ++member) {
        std::copy_n(&shards[member][start], bytes, &slices[member * bytes]);
      }
      const Buffer slice = device.allocate_poisoned(bytes);
      rank.transfer(group, {Collective::scatter, Dtype::fp32, slices.empty() ? nullptr : device.upload(slices), slice},
                    "optimizer state", plan_scale);
      rank.finish("the scatter of a slice");
      std::ranges::copy(device.read(slice), &own[start]);
    }
    rank.finding.expect_identical("the scattered state", Dtype::fp32, own, shard_of(group.index));
  }
};

/// The largest stage's parameters. Where the vocabulary is unknown, those of its layers come close.
std::size_t stage_parameters(const Context& context) {
  std::size_t most = 0;
  if (context.plan["stages"].is_known()) {
    for (const PlanValue& stage : context.plan["stages"].items()) {
      most = std::max(most, stage["parameters"].is_known() ? stage["parameters"].whole(0, k_most_state_elements) : 0);
    }
  }
  if (most > 0) {
    return most;
  }
  const std::size_t widths = context.qkv_width() + context.attention_width() + context.fc1_width() + context.ffn();
  const std::size_t layers = context.plan.arg("num_layers").whole(1, 10'000) / context.plan.degree("pp");
  return std::clamp<std::size_t>(context.hidden() * widths / context.plan.degree("tp") * layers, 1,
                                 k_most_state_elements);
}

}  // namespace

void add_sliced_state_exchange(const Context& context, Suites& suites) {
  const Plan& plan = context.plan;
  if (!plan.arg("use_distributed_optimizer").is_on()) {
    suites.push_back(inactive_suite("disable-gloo-group", "only the distributed optimizer has state to exchange"));
    return;
  }
  // The optimizer's state is sharded over the context-parallel ranks too.
  const std::size_t real_ranks = plan.degree("dp") * plan.degree("cp");
  const bool are_cpu_threads = context.hardware.kind == BackendKind::cpu && !context.has_processes;
  const std::size_t ranks = std::min(real_ranks, are_cpu_threads ? k_cpu_data_parallel_ranks : context.most_ranks);
  if (ranks == 1 && real_ranks > 1) {
    suites.push_back(skipped_suite("disable-gloo-group", "an exchange needs two devices, and there is one"));
    return;
  }
  const std::size_t real_slice = plan.arg("hccl_slice_size").whole(1, k_most_state_elements);
  const std::size_t real_shard = (stage_parameters(context) + real_ranks - 1) / real_ranks;
  std::size_t slice = std::min(real_slice, real_shard);
  std::size_t shard = real_shard;
  if (!context.is_full_size) {
    // A short last slice stays, since that is where an offset goes wrong.
    const std::size_t rest = real_shard % slice;
    const std::size_t whole_slices = std::min(real_shard / slice, k_scaled_whole_slices);
    slice = std::min(slice, k_scaled_slice_elements);
    shard = (whole_slices * slice) + (rest < slice ? rest : slice / 2);
  }
  const StateExchange exchange{ranks, shard * sizeof(float), slice * sizeof(float),
                               as_real(real_shard) * as_real(real_ranks) / as_real(shard) / as_real(ranks)};
  const std::string shape = fmt::format("fp32, {} ranks, shards of {} elements, slices of {}",
                                        size_against_plan(ranks, real_ranks), size_against_plan(shard, real_shard),
                                        size_against_plan(slice, std::min(real_slice, real_shard)));
  const double all_slices = as_real(exchange.slice_bytes) * as_real(ranks + 1);
  suites.push_back({.checks = {{"disable-gloo-group/gather", shape, [=](Rank& rank) { exchange.gather(rank); }},
                               {"disable-gloo-group/scatter", shape, [=](Rank& rank) { exchange.scatter(rank); }}},
                    .abilities = {Ability::collectives},
                    .team_size = ranks,
                    .device_bytes = 2 * all_slices,
                    .host_bytes = (3 * as_real(exchange.shard_bytes)) + (2 * all_slices),
                    .leader_host_bytes = as_real(exchange.shard_bytes) * as_real(ranks)});
}

}  // namespace trainplan::verify
