#include "plan/memory/buffers.hpp"

#include <algorithm>

#include "flags/handles.hpp"
#include "job/traits.hpp"

namespace trainplan::memory {
namespace {

/// Flash attention on an NPU takes a causal mask of this side, whatever the sequence's length.
constexpr double k_compressed_mask_side = 2048;
/// What CUBLAS_WORKSPACE_CONFIG=:4096:8 asks for, which deterministic jobs set.
constexpr double k_deterministic_blas_mib = 32;
/// cuBLAS has a workspace for the forward thread and one for the backward thread. Grouped products have four streams.
constexpr double k_blas_threads = 2;
constexpr double k_grouped_streams = 4;

/// Megatron's global buffer is as large as its largest use.
double global_buffer_bytes(const Workload& work, bool has_experts) {
  const Degrees& split = work.split;
  const bool gathers_tokens = has_experts && work.experts.gathers_tokens && !work.experts.overlaps_communication &&
                              split.etp * split.ep > 1;
  // Transformer Engine's unfused attention does not use it.
  const bool holds_scores = (!work.has_flash_attention && !work.has_gpu_engine) || work.latent.has_unfused_indexer_loss;
  const double shared = std::max({split.has_sequence_parallel && split.tp > 1 ? work.gathered_bytes() : 0,
                                  gathers_tokens ? work.stream_bytes() * split.etp * split.ep : 0,
                                  holds_scores ? work.element * work.scores() : 0});
  return shared + (split.is_tp_2d() ? work.element * work.tokens() * work.gate * work.ffn / split.tp_x : 0);
}

}  // namespace

LastingBuffers::LastingBuffers(Reader& c, const Workload& work, const Chip& chip)
    : m_work(work), m_keeps_layer_placeholders(work.has_gpu_engine && work.fuses_gradients) {
  read_masks(c);
  if (!work.is_ascend) {
    read_workspaces(c, chip);
  }
}

void LastingBuffers::read_masks(Reader& c) {
  const double square = m_work.sequence * m_work.sequence;
  if (m_work.is_ascend) {
    m_shared = m_work.has_flash_attention ? k_compressed_mask_side * k_compressed_mask_side : m_work.batch * square;
  }
  if (m_work.tuning.builds_masks && !c.on(flag::no_pad_to_seq_lengths)) {
    // The layers keep the last microbatch's.
    m_shared = m_work.batch * square;
  }
  if (c.is(flag::position_embedding_type, "alibi")) {
    const double biases = c.on(flag::square_alibi_mask) ? square * m_work.heads / m_work.split.tp : 0;
    m_shared += (k_fp32 + m_work.element * m_work.batch) * biases;
    m_per_layer = traits(c).keeps_alibi_mask_in_each_layer && m_work.has_flash_attention ? square : 0;
  }
}

void LastingBuffers::read_workspaces(Reader& c, const Chip& chip) {
  const bool is_enlarged = c.on(flag::deterministic_mode) || c.env("CUBLAS_WORKSPACE_CONFIG") == ":4096:8";
  const double engine = m_work.has_gpu_engine ? chip.engine_workspace_mib * k_mib : 0;
  m_shared += k_blas_threads * (is_enlarged ? k_deterministic_blas_mib : chip.blas_workspace_mib) * k_mib + engine;
  m_for_experts = m_work.experts.is_grouped ? k_grouped_streams * engine : 0;
}

/// With fused accumulation, autograd is still handed a gradient for each weight. One for each shape is kept for good.
double LastingBuffers::placeholder_bytes(const model::Stage& stage) const {
  double layer_matrices = 0;
  double expert = 0;
  double output_layer = 0;
  for (const model::Chunk& chunk : stage.chunks) {
    for (const model::Layer& layer : chunk.layers) {
      layer_matrices = std::max(layer_matrices, (layer.weights.dense - layer.weights.non_matrix).real());
      expert = std::max(expert, layer.weights.expert.real() * m_work.split.ep / std::max(1.0, m_work.experts.count));
    }
    output_layer = chunk.losses > 0 ? m_work.vocabulary * m_work.hidden / m_work.split.tp : output_layer;
  }
  return m_work.element * ((m_keeps_layer_placeholders ? layer_matrices + expert : 0) +
                           (m_work.keeps_output_placeholder ? output_layer : 0));
}

double LastingBuffers::bytes_in(const model::Stage& stage) const {
  double bytes = m_shared + placeholder_bytes(stage);
  bool has_experts = false;
  for (const model::Chunk& chunk : stage.chunks) {
    // The chunk keeps its last input, and that keeps its gradient. DPO sends both models' inputs as one.
    bytes += chunk.is_first ? 0 : (m_work.tuning.has_reference_model ? 4 : 2) * m_work.residual_bytes();
    for (const model::Layer& layer : chunk.layers) {
      bytes += layer.attention == model::Attention::none ? 0 : m_per_layer;
      has_experts = has_experts || layer.feed_forward == model::FeedForward::moe;
    }
  }
  return bytes + global_buffer_bytes(m_work, has_experts) + (has_experts ? m_for_experts : 0);
}

}  // namespace trainplan::memory
