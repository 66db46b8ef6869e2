#include <algorithm>

#include "plan/memory/saved_tensors.hpp"
#include "plan/time/counter.hpp"

namespace trainplan::timing {
namespace {

using memory::Saved;
using model::Attention;

/// A causal kernel works out whole the blocks on the diagonal, which adds about this many keys for each query.
constexpr double k_diagonal_keys = 128;
/// The features of an indexer's head, and the tokens that the delta rule takes at once.
constexpr double k_indexer_head_size = 128;
constexpr double k_delta_chunk = 64;

/// The keys that the average query sees.
double causal_keys(const Execution& execution, double sequence) {
  const double window = std::min(execution.window, sequence);
  return sequence / 2 - execution.windowed_share * (sequence - window) * (sequence - window) / (2 * sequence);
}

}  // namespace

void Counter::add_rotation(Part& part, double bytes) const {
  if (!m_work.has_rope) {
    return;
  }
  if (m_execution.has_fused_rope) {
    part.add_kernels(m_work.is_ascend ? 10 : 2, 2 * bytes, 2 * bytes);
  } else {
    part.add_kernels(20, 12 * bytes, 14 * bytes);
  }
}

void Counter::add_softmax_projections(Part& part, bool is_gated) const {
  const double queries = m_work.heads * m_work.head_size;
  const double keys = m_work.query_groups * m_work.head_size;
  add_linear_pair(part, (is_gated ? 2 : 1) * queries + 2 * keys, queries);
  // The three are copied out of the projection's result, and their gradients are joined.
  const double split = m_work.sliced_bytes(queries + 2 * keys);
  part.add_kernels(3, 2 * split, 2 * split);
  add_rotation(part, m_work.sliced_bytes(queries + keys));
  if (m_work.has_head_norms) {
    add_norm(part, m_work.sliced_bytes(queries));
    add_norm(part, m_work.sliced_bytes(keys));
  }
}

void Counter::add_latent_projections(Part& part) const {
  const memory::LatentSizes& sizes = m_work.latent;
  const double heads = m_work.heads / m_work.split.tp;
  const double own_tokens = m_work.tokens() / m_work.split.stream();
  const double latents = sizes.query_rank + sizes.key_rank + sizes.rotary;
  add_linear(part, own_tokens, m_work.hidden, latents);
  add_linear(part, m_work.tokens(), sizes.query_rank > 0 ? sizes.query_rank : m_work.hidden,
             heads * (sizes.plain + sizes.rotary));
  add_linear(part, m_work.tokens(), sizes.key_rank, heads * (sizes.plain + sizes.value));
  add_linear(part, m_work.tokens(), heads * sizes.value, m_work.hidden);
  add_norm(part, m_work.element * own_tokens * sizes.query_rank);
  add_norm(part, m_work.element * own_tokens * sizes.key_rank);
  add_rotation(part, m_work.sliced_bytes(m_work.heads * sizes.rotary));
  // Queries, keys and values are cut apart and put together again, and then padded or transposed.
  const double copies = sizes.copies_output || m_work.reorders_attention_output ? 3 : 2;
  const double assembled = m_work.sliced_bytes(m_work.heads * (2 * sizes.padded_query + sizes.padded_value));
  part.add_kernels(6 * copies, 2 * copies * assembled, 2 * copies * assembled);
  add_tensor_transfers(part, 0, 0);
}

/// `widths` are those of a query and a value together.
void Counter::add_flash_attention(Part& part, double scores, double widths) const {
  // The backward pass works the scores out again.
  const double backward = 2.5;
  // Drawing a random number costs about as much as the softmax.
  const double softmaxes = m_work.has_attention_dropout ? 2 * scores : scores;
  part.forward.attention_flops += 2 * scores * widths;
  part.forward.attention_scores += softmaxes;
  part.backward.attention_flops += backward * 2 * scores * widths;
  part.backward.attention_scores += backward * softmaxes;
  part.forward.is_deterministic = part.backward.is_deterministic = m_execution.is_deterministic;
  part.add_kernels(6, 0, 0);
}

/// Every score is written to memory, masked or not.
void Counter::add_plain_attention(Part& part, double widths) const {
  const double heads = m_work.batch * m_work.heads / m_work.split.tp;
  part.add_product({m_work.sequence / m_work.split.cp, widths / 2, m_work.sequence, 2 * heads});
  const double bytes = m_work.element * m_work.scores();
  const double softmax = m_execution.has_fused_softmax ? 2 : m_work.has_fp32_softmax ? 14 : 6;
  part.add_kernels(8, softmax * bytes, 1.5 * softmax * bytes);
  if (m_work.has_attention_dropout) {
    part.add_kernels(1, 2.5 * bytes, 2.5 * bytes);
  }
}

void Counter::add_context_transfers(Part& part, double widths, double key_heads) const {
  const memory::Degrees& split = m_work.split;
  const double queries_and_output = m_work.sliced_bytes(m_work.heads * widths);
  const double keys_and_values = m_work.sliced_bytes(key_heads * widths);
  const Group heads{split.ulysses, split.is_tp_2d() ? split.tp_x : split.tp};
  if (split.ulysses > 1) {
    part.add_both_ways({Term::context, Pattern::exchange, heads, (queries_and_output + keys_and_values) / 4, 4});
    part.add_kernels(8, 4 * (queries_and_output + keys_and_values), 4 * (queries_and_output + keys_and_values));
  }
  // In a ring the keys travel during the work on the block before, on the way back with their gradients. Each
  // block's result is then merged into the others', in fp32.
  const double turns = split.ring() - 1;
  const Group ring{split.ring(), heads.stride * heads.size};
  part.forward.collectives.push_back({Term::context, Pattern::send, ring, keys_and_values, turns, true});
  part.backward.collectives.push_back({Term::context, Pattern::send, ring, 2 * keys_and_values, turns, true});
  const double merged = m_execution.has_fused_ring_update ? 3 : 10;
  part.add_kernels(turns * (merged + 10), turns * merged * queries_and_output,
                   turns * 3 * (queries_and_output + keys_and_values));
}

void Counter::add_softmax_core(Part& part, bool is_latent) const {
  const memory::LatentSizes& sizes = m_work.latent;
  const double widths = is_latent ? sizes.padded_query + sizes.padded_value : 2 * m_work.head_size;
  const double queries = m_work.scores() / m_work.sequence;
  const double keys = causal_keys(m_execution, m_work.sequence);
  if (m_work.has_flash_attention) {
    add_flash_attention(
      part,
      queries * std::min(m_work.sequence, m_execution.has_general_mask ? m_work.sequence : keys + k_diagonal_keys),
      widths);
  } else {
    add_plain_attention(part, widths);
  }
  part.model_flops += 6 * queries * keys * (is_latent ? sizes.plain + sizes.rotary + sizes.value : widths);
  add_context_transfers(part, widths, is_latent ? m_work.heads : m_work.key_heads());
}

/// An unfused indexer has all its scores in fp32, before and after their weighting.
void Counter::add_indexer(Part& part, double keys, double heads) const {
  part.add_product({m_work.tokens() * heads, k_indexer_head_size, keys, heads > 0 ? 1.0 : 0.0});
  const double bytes = memory::k_fp32 * m_work.tokens() * keys * heads;
  part.add_kernels(40, 6 * bytes, 8 * bytes);
  if (m_work.latent.has_unfused_indexer_loss) {
    // It works attention's scores out once more, with a softmax in fp32.
    part.forward.products.push_back({m_work.scores() / m_work.sequence, m_work.latent.padded_query, m_work.sequence});
    part.add_kernels(20, 8 * memory::k_fp32 * m_work.scores(), 0);
  }
}

/// A query sees its window, and the pools before it or as many of them as an indexer picks.
void Counter::add_compressed_attention(LayerParts& parts, const model::Layer& layer) const {
  const memory::CompressedSizes& sizes = m_work.compressed;
  const double queries = m_work.heads * sizes.head_size / m_work.split.tp;
  Part& around = parts.projections;
  add_linear(around, m_work.tokens() / m_work.split.stream(), m_work.hidden, sizes.query_rank + sizes.head_size);
  add_linear(around, m_work.tokens(), sizes.query_rank, queries);
  add_linear(around, m_work.tokens(), queries, sizes.output_rank / sizes.groups);
  add_linear(around, m_work.tokens(), sizes.output_rank / m_work.split.tp, m_work.hidden);
  add_norm(around, m_work.element * m_work.tokens() * queries);
  add_rotation(around, m_work.element * m_work.tokens() * queries);
  add_tensor_transfers(around, 0, 0);

  const double pools = layer.pooled > 0 ? m_work.sequence / static_cast<double>(layer.pooled) : 0;
  const double keys = sizes.window + (layer.has_indexer ? std::min(pools / 2, sizes.picked) : pools / 2);
  add_flash_attention(parts.core, m_work.scores() / m_work.sequence * keys, 2 * sizes.head_size);
  parts.core.model_flops += 12 * m_work.tokens() * queries * keys;
  if (layer.has_indexer) {
    add_indexer(parts.core, pools, sizes.indexer_heads);
  }
  parts.core.add_both_ways({Term::context,
                            Pattern::gather,
                            {m_work.split.cp, m_work.split.tp},
                            m_work.element * m_work.sequence * m_work.batch * sizes.head_size});
}

/// Mamba and the gated delta net. Their scans are bound by memory, so they are counted by the tensors that they keep.
void Counter::add_mixer(LayerParts& parts, const model::Layer& layer) const {
  const bool is_delta = layer.attention == Attention::gated_delta;
  const memory::MixerSizes& sizes = is_delta ? m_work.delta_net : m_work.mamba;
  add_linear_pair(parts.projections, sizes.projected, sizes.inner);
  const memory::LayerTensors tensors = memory::tensors_of(m_work, {.attention = layer.attention});
  const double kept = tensors[Saved::queries_keys_values] + tensors[Saved::attention_output] + tensors[Saved::scan];
  const bool is_fused = is_delta ? m_execution.has_fused_delta_rule : m_work.has_fused_mixer;
  // Unfused, the delta rule has one loop over the rows of a chunk and one over the chunks.
  const double launches = is_fused ? 20 : is_delta ? 8 * k_delta_chunk + 20 * m_work.sequence / k_delta_chunk : 150;
  const double touches = is_fused ? 2 : 5;
  parts.core.add_kernels(launches, touches * kept, 2 * touches * kept);
  const memory::ScanSizes& scan = m_work.scan;
  if (scan.chunk > 0) {
    // Inside each chunk it is attention, and between chunks a product with the state.
    const double chunks = m_work.tokens() / scan.chunk * scan.heads / m_work.split.tp;
    const double head_size = sizes.inner / scan.heads;
    for (const Product& product :
         {Product{scan.chunk, scan.state, scan.chunk, chunks}, Product{scan.chunk, scan.chunk, head_size, chunks},
          Product{scan.chunk, scan.state, head_size, 2 * chunks}}) {
      parts.core.add_product(product);
      parts.core.model_flops += 3 * product.flops();
    }
  }
}

void Counter::add_attention(LayerParts& parts, const model::Layer& layer) const {
  const Attention kind = layer.attention;
  if (kind == Attention::compressed) {
    add_compressed_attention(parts, layer);
  } else if (kind == Attention::gated_delta || kind == Attention::state_space) {
    add_mixer(parts, layer);
  } else if (kind == Attention::latent) {
    add_latent_projections(parts.projections);
    add_softmax_core(parts.core, true);
    if (layer.has_indexer) {
      add_indexer(parts.core, m_work.sequence, m_work.latent.indexer_heads);
    }
  } else {
    add_softmax_projections(parts.projections, kind == Attention::gated_softmax);
    add_softmax_core(parts.core, false);
  }
}

}  // namespace trainplan::timing
