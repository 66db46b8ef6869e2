#include "plan/memory/training_state.hpp"

#include <algorithm>

#include "flags/handles.hpp"
#include "job/optimizer_state.hpp"

namespace trainplan::memory {
namespace {

/// The workspace of the fused AdamW kernel.
constexpr double k_step_workspace_bytes = 16 * k_mib;
/// Three mantissa bytes for each moment, and room for a half and for two fifths of their exponent bytes.
constexpr double k_compressed_moment_bytes = 3.5 + 3.4;
constexpr double k_compressed_host_bytes = 4;
/// Four bits, and an fp32 scale for each block of 64.
constexpr double k_quantized_bytes = 0.5 + k_fp32 / 64;

double bytes_of_type(Reader& c, TextFlag type) {
  return c.is(type, "fp32") ? k_fp32 : c.is(type, "fp8") ? 1 : 2;
}

}  // namespace

StateSizes::StateSizes(Reader& c, const Workload& work)
    : m_work(work), m_gradient(c.on(flag::accumulate_allreduce_grads_in_fp32) ? k_fp32 : work.element) {
  read_optimizer(c);
  read_sharding(c);
}

void StateSizes::read_optimizer(Reader& c) {
  if (m_work.element < k_fp32) {
    // With --reuse-fp32-param the weight is the upper half of its master copy.
    m_master = is_enabled_by(c, flag::reuse_fp32_param) ? k_fp32 - m_work.element : k_fp32;
    m_widened_gradient = m_gradient < k_fp32 ? k_fp32 : 0;
  }
  if (c.is(flag::optimizer, "sgd")) {
    m_moments = k_fp32;
  } else if (c.is(flag::optimizer_class, "FusedEmaAdamW")) {
    m_moments = 3 * k_fp32;
  } else if (c.on(flag::o2_optimizer) || c.on(flag::quant_states)) {
    m_moments = c.on(flag::o2_optimizer) ? 4 : 2;
    m_widens_moments = true;
  } else if (c.on(flag::use_precision_aware_optimizer)) {
    m_moments = bytes_of_type(c, flag::exp_avg_dtype) + bytes_of_type(c, flag::exp_avg_sq_dtype);
    m_master = std::min(m_master, bytes_of_type(c, flag::main_params_dtype));
    m_widened_gradient = 0;
  }
  if (c.on(flag::optimizer_cpu_offload)) {
    m_offloaded_share = std::clamp(c[flag::optimizer_offload_fraction], 0.0, 1.0);
  }
  if (swaps_optimizer_state(c)) {
    m_swap_pieces = std::max(1.0, c[flag::swap_optimizer_times].real());
  }
  m_compresses = compresses_optimizer_state(c);
  // It replaces the step of the default AdamW, and of no other optimizer.
  if (c.is(flag::optimizer_class, "AdamW") && is_enabled_by(c, flag::virtual_optimizer)) {
    m_virtual_gib = c[flag::virtual_optimizer];
  }
}

void StateSizes::read_sharding(Reader& c) {
  const bool is_custom = c.on(flag::use_custom_fsdp);
  m_shards_weights = c.on(flag::use_torch_fsdp2) ||
                     (is_custom && c.is(flag::data_parallel_sharding_strategy, "optim_grads_params"));
  m_shards_gradients = m_shards_weights || (is_custom && c.is(flag::data_parallel_sharding_strategy, "optim_grads"));
  m_shards_optimizer = m_shards_gradients || (is_custom ? !c.is(flag::data_parallel_sharding_strategy, "no_shard")
                                                        : c.on(flag::use_distributed_optimizer));
  m_optimizer_copies = std::max(1.0, c[flag::num_distributed_optimizer_instances].real());
  if (c.on(flag::enable_high_availability) && !c.on(flag::distributed_optimizer_no_replica)) {
    // Each half of a data-parallel group holds the whole state, to repair the other from.
    m_optimizer_copies = 2;
  }
}

/// The dense parameters and the experts' each have an optimizer of their own, and the two step in turn.
void StateSizes::add(TrainingState& state, double trained, double frozen, double largest, double replicas) const {
  replicas = std::max(1.0, replicas);
  const double shard = trained / (m_shards_optimizer ? std::max(1.0, replicas / m_optimizer_copies) : 1);
  const double piece = std::min(largest, shard);
  state.weights += m_work.element * (trained + frozen) / (m_shards_weights ? replicas : 1);
  state.gradients += m_gradient * trained / (m_shards_gradients ? replicas : 1);
  state.widened_gradients += m_widened_gradient * shard;
  state.updated_parameters += shard;

  const double whole_state = (m_master + m_moments) * shard;
  if (m_swap_pieces > 0) {
    state.on_host += whole_state;
    state.swapped += whole_state;
    state.step_scratch = std::max(state.step_scratch, (m_master + m_moments) * std::max(shard / m_swap_pieces, piece));
    return;
  }
  state.on_host += m_offloaded_share * whole_state;
  state.swapped += m_offloaded_share * k_fp32 * shard;
  state.master_weights += (1 - m_offloaded_share) * m_master * shard;
  state.moments += (1 - m_offloaded_share) * (m_compresses ? k_compressed_moment_bytes : m_moments) * shard;
  if (m_compresses) {
    state.on_host += k_compressed_host_bytes * shard;
    state.compressed += m_moments * shard;
  }
  if (m_compresses || m_widens_moments) {
    state.step_scratch = std::max(state.step_scratch, 2 * k_fp32 * piece);
  }
}

TrainingState StateSizes::of(const model::Stage& stage, std::size_t pp_rank) const {
  TrainingState state{.step_scratch = k_step_workspace_bytes};
  const model::Weights weights = stage.weights();
  add(state, weights.dense.real(), weights.frozen_dense.real(), weights.largest_dense.real(),
      m_work.split.dense_replicas());
  add(state, weights.expert.real(), weights.frozen_expert.real(), weights.largest_expert.real(),
      m_work.split.expert_replicas());
  const double quantizing_saves = (m_work.element - k_quantized_bytes) * weights.quantized.real();
  if (!m_shards_weights) {
    state.weights -= quantizing_saves;
  }
  if (m_work.tuning.has_reference_model) {
    state.weights += m_work.element * weights.total().real() - quantizing_saves;
  }
  if (!m_virtual_gib.empty()) {
    const double moved = std::clamp(m_virtual_gib[std::min(pp_rank, m_virtual_gib.size() - 1)] * k_gib, 0.0,
                                    state.moments);
    state.moments -= moved;
    state.on_host += moved;
    state.swapped += moved;
  }
  if (m_shards_gradients) {
    double unit = 0;
    for (const model::Chunk& chunk : stage.chunks) {
      unit = std::max({unit, chunk.embedding.total().real(), chunk.head.total().real()});
      for (const model::Layer& layer : chunk.layers) {
        unit = std::max(unit, layer.weights.total().real());
      }
    }
    // The part at work and the one that is being fetched.
    state.gathered = unit * (m_gradient + (m_shards_weights ? 2 * m_work.element : 0));
  }
  return state;
}

}  // namespace trainplan::memory
