#include "plan/memory/training_state.hpp"

#include <algorithm>

#include "flags/handles.hpp"
#include "job/optimizer_state.hpp"
#include "job/traits.hpp"

namespace trainplan::memory {
namespace {

/// The workspace of the fused AdamW kernel.
constexpr double k_step_workspace_bytes = 16 * k_mib;
/// Three mantissa bytes for each moment, and room for a half and for two fifths of their exponent bytes.
constexpr double k_compressed_moment_bytes = 3.5 + 3.4;
constexpr double k_compressed_host_bytes = 4;
/// Four bits, and an fp32 scale for each block of 64.
constexpr double k_quantized_bytes = 0.5 + k_fp32 / 64;
/// Newton-Schulz has the update, the next one and two products at once, in fp32.
constexpr double k_orthogonalizing_bytes = 4 * k_fp32;

double bytes_of_type(Reader& c, TextFlag type) {
  return c.is(type, "fp32") ? k_fp32 : c.is(type, "fp8") ? 1 : 2;
}

}  // namespace

StateSizes::StateSizes(Reader& c, const Workload& work)
    : m_work(work), m_gradient(c.on(flag::accumulate_allreduce_grads_in_fp32) ? k_fp32 : work.element) {
  read_optimizer(c);
  read_sharding(c);
  m_rearranges_parameters = m_shards_optimizer && is_enabled_by(c, flag::reuse_fp32_param);
  if (work.has_fp8 && work.has_gpu_engine) {
    // A weight is cached in eight bits, as it is and transposed. With --fp8-param-gather those two are all there is.
    m_fp8_copies = c.on(flag::fp8_param_gather) ? 2 - work.element : 2;
  }
  if (uses_emerging_optimizer(c)) {
    read_matrix_optimizer(c);
  }
  if (c.on(flag::use_megatron_fsdp)) {
    read_megatron_fsdp(c);
  }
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

/// SOAP's preconditioners are left out.
void StateSizes::read_matrix_optimizer(Reader& c) {
  m_orthogonalizes = c.is_one_of(flag::optimizer, {"muon", "dist_muon", "adaptive_muon"});
  m_matrix_moments = c.is_one_of(flag::optimizer, {"adaptive_muon", "soap"}) ? 2 * k_fp32 : k_fp32;
  if (m_orthogonalizes && c.is(flag::muon_scalar_optimizer, "lion")) {
    m_moments = k_fp32;
  }
  m_is_layer_wise = uses_layer_wise_optimizer(c);
  m_has_layer_wise_layout = m_is_layer_wise && c.has_flag(flag::use_layer_wise_param_layout) &&
                            c.on(flag::use_layer_wise_param_layout);
}

void StateSizes::read_sharding(Reader& c) {
  const bool is_custom = c.on(flag::use_custom_fsdp) || c.on(flag::use_megatron_fsdp);
  m_shards_weights = c.on(flag::use_torch_fsdp2) ||
                     (is_custom && c.is(flag::data_parallel_sharding_strategy, "optim_grads_params"));
  m_shards_gradients = m_shards_weights || (is_custom && c.is(flag::data_parallel_sharding_strategy, "optim_grads"));
  m_shards_optimizer = m_shards_gradients || (is_custom ? !c.is(flag::data_parallel_sharding_strategy, "no_shard")
                                                        : c.on(flag::use_distributed_optimizer));
  m_optimizer_copies = std::max(1.0, c[flag::num_distributed_optimizer_instances].real());
  m_keeps_gathered_weights = c.on(flag::use_torch_fsdp2) && !c.on(flag::torch_fsdp2_reshard_after_forward);
  m_has_double_buffers = is_custom && c.on(flag::fsdp_double_buffer);
  if (c.on(flag::enable_high_availability) && !c.on(flag::distributed_optimizer_no_replica)) {
    // Each half of a data-parallel group holds the whole state, to repair the other from.
    m_optimizer_copies = 2;
  }
}

void StateSizes::read_megatron_fsdp(Reader& c) {
  // With several instances it shards inside each, and only the optimizer's state can be sharded across them.
  m_weight_copies = m_optimizer_copies;
  if (c.on(flag::enable_full_sharding_in_hsdp) || c.is(flag::outer_dp_sharding_strategy, "optim")) {
    m_optimizer_copies = 1;
  }
  if (!c.has_flag(flag::megatron_fsdp_main_params_dtype) || m_work.element == k_fp32) {
    return;
  }
  const auto is_stated = [&](TextFlag type) { return c.is_one_of(type, {"fp32", "bf16", "fp16"}); };
  // Without a format of their own, the optimizer updates the weights themselves, and gradients are as wide as they are.
  m_master = is_stated(flag::megatron_fsdp_main_params_dtype) ? bytes_of_type(c, flag::megatron_fsdp_main_params_dtype)
                                                              : 0;
  if (m_gradient < k_fp32 || traits(c).fsdp_chooses_gradient_format) {
    m_gradient = c.is(flag::megatron_fsdp_main_grads_dtype, "fp32") ? k_fp32 : m_work.element;
  }
  m_widened_gradient = m_gradient < m_master && !c.on(flag::use_precision_aware_optimizer) ? m_master : 0;
}

/// The parameters that the fullest of the group's ranks updates.
double StateSizes::shard_of(const Group& group) const {
  if (!m_is_layer_wise) {
    return group.trained / (m_shards_optimizer ? std::max(1.0, group.replicas / m_optimizer_copies) : 1);
  }
  const bool is_sliced = m_has_layer_wise_layout && !group.is_matrices;
  return std::max(group.trained / group.replicas, is_sliced ? 0 : std::min(group.largest, group.trained));
}

/// Each group has an optimizer of its own, and they step in turn.
void StateSizes::add(TrainingState& state, const Group& group) const {
  const double shard = shard_of(group);
  const double piece = std::min(group.largest, shard);
  const double moments = group.is_matrices ? m_matrix_moments.value_or(m_moments) : m_moments;
  const double holders = std::max(1.0, group.replicas / m_weight_copies);
  // A layout pads every rank's part of the buffers to the fullest one's.
  const double buffered = m_has_layer_wise_layout ? shard * group.replicas : group.trained;
  state.weights += m_work.element * (buffered + group.frozen) / (m_shards_weights ? holders : 1);
  state.gradients += m_gradient * buffered / (m_shards_gradients ? holders : 1);
  state.widened_gradients += m_widened_gradient * shard;
  state.updated_parameters += shard;
  if (group.is_matrices && m_orthogonalizes) {
    state.step_scratch = std::max(state.step_scratch, k_orthogonalizing_bytes * piece);
  }

  const double whole_state = (m_master + moments) * shard;
  if (m_swap_pieces > 0) {
    state.on_host += whole_state;
    state.swapped += whole_state;
    state.step_scratch = std::max(state.step_scratch, (m_master + moments) * std::max(shard / m_swap_pieces, piece));
    return;
  }
  state.on_host += m_offloaded_share * whole_state;
  state.swapped += m_offloaded_share * k_fp32 * shard;
  state.master_weights += (1 - m_offloaded_share) * m_master * shard;
  state.moments += (1 - m_offloaded_share) * (m_compresses ? k_compressed_moment_bytes : moments) * shard;
  if (m_compresses) {
    state.on_host += k_compressed_host_bytes * shard;
    state.compressed += moments * shard;
  }
  // With one replica, --reuse-fp32-param rearranges each parameter through a whole copy, and with more in blocks.
  const double copies = (m_compresses || m_widens_moments ? 2 : 0) +
                        (m_rearranges_parameters && group.replicas == 1 ? 1 : 0);
  state.step_scratch = std::max(state.step_scratch, copies * k_fp32 * piece);
}

/// The part at work and the one that is being fetched.
double StateSizes::gathered_bytes(const model::Stage& stage) const {
  double unit = 0;
  for (const model::Chunk& chunk : stage.chunks) {
    unit = std::max({unit, chunk.embedding.total().real(), chunk.head.total().real()});
    for (const model::Layer& layer : chunk.layers) {
      unit = std::max(unit, layer.weights.total().real());
    }
  }
  const double weights = m_keeps_gathered_weights ? stage.weights().total().real() : m_shards_weights ? 2 * unit : 0;
  return m_work.element * weights + m_gradient * unit * (m_has_double_buffers ? 2 : 1);
}

TrainingState StateSizes::of(const model::Stage& stage, std::size_t pp_rank) const {
  TrainingState state{.step_scratch = k_step_workspace_bytes};
  const model::Weights weights = stage.weights();
  const double dense_replicas = std::max(1.0, m_work.split.dense_replicas());
  const double expert_replicas = std::max(1.0, m_work.split.expert_replicas());
  const double matrices = m_matrix_moments ? (weights.dense - weights.non_matrix).real() : 0;
  add(state,
      {weights.dense.real() - matrices, weights.frozen_dense.real(), weights.largest_dense.real(), dense_replicas});
  add(state, {matrices, 0, weights.largest_matrix.real(), dense_replicas, true});
  add(state,
      {weights.expert.real(), weights.frozen_expert.real(), weights.largest_expert.real(), expert_replicas, true});
  if (m_is_layer_wise && !m_has_layer_wise_layout && dense_replicas > 1) {
    // After the step, the ranks gather one another's tensors into a flat copy.
    const double copied = std::max(weights.dense.real(), expert_replicas > 1 ? weights.expert.real() : 0);
    state.step_scratch = std::max(state.step_scratch, m_work.element * copied);
  }
  const double quantizing_saves = (m_work.element - k_quantized_bytes) * weights.quantized.real();
  if (!m_shards_weights) {
    state.weights += m_fp8_copies * (weights.dense - weights.non_matrix + weights.expert).real() - quantizing_saves;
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
    state.gathered = gathered_bytes(stage);
  }
  return state;
}

}  // namespace trainplan::memory
