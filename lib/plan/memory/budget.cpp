#include "plan/memory/budget.hpp"

#include <algorithm>

#include "base/number.hpp"
#include "flags/handles.hpp"
#include "job/architecture.hpp"
#include "job/rank_groups.hpp"
#include "job/traits.hpp"
#include "plan/memory/workload.hpp"

namespace trainplan {
namespace {

// How far measured peaks lie above the estimate; see docs/memory.md.
constexpr double k_dense_margin = 0.10;
constexpr double k_sparse_margin = 0.20;

/// PyTorch sees 60.96 GiB of a 64 GiB NPU and 79.11 of an 80 GiB GPU. The rest is an allowance for the runtime's own
/// allocations inside that.
constexpr std::int64_t k_npu_runtime_bytes = std::int64_t{4} << 30;
constexpr std::int64_t k_gpu_runtime_bytes = std::int64_t{2} << 30;

constexpr std::int64_t k_default_hccl_megabytes = 200;
constexpr std::int64_t k_most_hccl_megabytes = 1 << 20;
/// NCCL's buffers depend on the topology, so this is an allowance.
constexpr std::int64_t k_nccl_megabytes = 256;

/// A process group gets its buffers when it is first used, so this counts the groups that training uses.
std::int64_t communicators_in_use(Reader& c) {
  const Int tp = c[flag::tensor_model_parallel_size];
  const Int pp = c[flag::pipeline_model_parallel_size];
  const Int cp = c[flag::context_parallel_size];
  const Int dp = c[flag::data_parallel_size];
  const bool has_experts = c.on(flag::num_experts);
  const Int ep = has_experts ? c[flag::expert_model_parallel_size] : 1;
  const Int etp = has_experts ? architecture::expert_tensor_parallel_size(c) : 1;
  const bool is_ring = cp > 1 && !c.is(flag::context_parallel_algo, "ulysses_cp_algo");
  const bool is_in_use[] = {
    // The world, and the group that sums the gradient norm.
    true,
    tp * pp > 1 && !c.on(flag::use_distributed_optimizer),
    tp > 1,
    pp > 1,
    // Tied embeddings on two stages.
    pp > 1 && (!c.on(flag::untie_embeddings_and_output_weights) || c.on(flag::mtp_num_layers)),
    // The loss's average, and the gradients' if context parallelism makes that another group.
    dp > 1,
    cp > 1,
    cp > 1,
    dp * cp > 1 && c.on(flag::create_all_gather_group),
    is_ring && c.on(flag::use_cp_send_recv_overlap),
    is_ring && c.on(flag::ulysses_degree_in_cp),
    // The experts' exchange, their slices, the router's counts and their gradients.
    ep > 1,
    etp > 1,
    ep * etp > 1,
    has_experts && expert_replicas(c) > 1,
    // TP-2D's rows, its columns and its attention.
    c.on(flag::tp_2d),
    c.on(flag::tp_2d),
    c.on(flag::tp_2d),
  };
  return tp * pp * cp * dp > 1 ? std::ranges::count(is_in_use, true) : 0;
}

std::int64_t communicator_bytes(Reader& c) {
  const auto mib = static_cast<std::int64_t>(memory::k_mib);
  if (!traits(c).runs_on_npus) {
    return k_nccl_megabytes * mib;
  }
  const std::int64_t megabytes = parse_python_int(c.env("HCCL_BUFFSIZE").value_or(""))
                                   .value_or(k_default_hccl_megabytes);
  // One buffer to send from and one to receive into.
  return 2 * std::clamp<std::int64_t>(megabytes, 1, k_most_hccl_megabytes) * mib;
}

}  // namespace

DeviceBudget budget_for(Reader& c, const Device& device) {
  const bool is_sparse = c.on(flag::num_experts) || architecture::has_latent_attention(c);
  return {.device = device,
          .communication_bytes = communicators_in_use(c) * communicator_bytes(c),
          .runtime_bytes = device.chip_on(c.stack()).is_gpu() ? k_gpu_runtime_bytes : k_npu_runtime_bytes,
          .margin = device.margin.value_or(is_sparse ? k_sparse_margin : k_dense_margin)};
}

}  // namespace trainplan
