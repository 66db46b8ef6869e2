// A kernel's traffic is given as the number of tensors of one size that it reads and writes. An fp32 tensor counts
// twice.

#include "plan/time/counter.hpp"

namespace trainplan::timing {

using memory::k_fp32;

void Counter::add_linear(Part& part, Product shape, bool fuses_gradients) const {
  // The backward pass has a product of the same size for the input's gradient, and one for the weight's.
  const double gradients = m_work.tuning.is_frozen ? 1 : 2;
  part.forward.products.push_back(shape);
  part.model_flops += (1 + gradients) * shape.flops();
  const double weights = shape.inputs * shape.outputs * shape.count;
  const double summed = m_work.tuning.is_frozen ? 0 : 2 * m_execution.gradient_bytes * weights;
  // A fused product adds to the buffer while it computes. Otherwise a kernel of its own does.
  part.add_kernels(2, 0, fuses_gradients ? summed / 2 : summed + m_work.element * weights);
  part.backward.launches += fuses_gradients ? 1 : 2;
  if (shape.is_fp8) {
    // Each input and each gradient is cast, and stored in both orders.
    part.add_kernels(2, 2 * m_work.element * shape.rows * shape.inputs * shape.count,
                     2 * m_work.element * shape.rows * shape.outputs * shape.count);
  }
  shape.count *= gradients;
  part.backward.products.push_back(shape);
}

void Counter::add_linear(Part& part, double rows, double inputs, double outputs) const {
  add_linear(part, {rows, inputs, outputs, 1, m_work.has_fp8}, m_work.fuses_gradients);
}

void Counter::add_tensor_transfers(Part& part, double first_outputs, double second_inputs) const {
  const memory::Degrees& split = m_work.split;
  const bool overlaps = m_execution.overlaps.tensor;
  if (split.is_tp_2d()) {
    const double column_bytes = m_work.element * m_work.tokens() / split.tp_x;
    const Collective rows{Term::tensor, Pattern::gather, {split.tp_x, 1}, m_work.gathered_bytes() / split.tp_y, 2,
                          overlaps};
    const Collective columns{
      Term::tensor, Pattern::gather, {split.tp_y, split.tp_x}, column_bytes * (first_outputs + second_inputs) / 2, 2,
      overlaps};
    part.add_both_ways(rows);
    part.add_both_ways(columns);
    // The inputs are gathered again for the weights' gradients.
    part.backward.collectives.push_back({Term::tensor, Pattern::gather, rows.group, rows.bytes, 1, true});
    part.backward.collectives.push_back(
      {Term::tensor, Pattern::gather, columns.group, column_bytes * second_inputs, 1, true});
    return;
  }
  const Group ranks{split.tp, 1};
  const double bytes = m_work.gathered_bytes();
  part.forward.collectives.push_back({Term::tensor, Pattern::gather, ranks, bytes, 2, overlaps});
  // The first layer's backward pass always runs beside its two transfers.
  part.backward.collectives.push_back({Term::tensor, Pattern::gather, ranks, bytes, 2, true});
  if (split.has_sequence_parallel) {
    part.backward.collectives.push_back({Term::tensor, Pattern::gather, ranks, bytes, 1, overlaps});
  }
}

/// A layer from the hidden size and one back to it, with the gathering before them and the summing after.
void Counter::add_linear_pair(Part& part, double first_outputs, double second_inputs) const {
  const memory::Degrees& split = m_work.split;
  const double across = split.is_tp_2d() ? split.tp_y : 1;
  add_linear(part, m_work.tokens(), m_work.hidden / across, first_outputs * across / split.tp);
  add_linear(part, m_work.tokens(), second_inputs * across / split.tp, m_work.hidden / across);
  add_tensor_transfers(part, first_outputs, second_inputs);
}

void Counter::add_norm(Part& part, double bytes) const {
  if (m_work.has_fused_norm && !m_work.split.is_tp_2d()) {
    part.add_kernels(2, 2 * bytes, 4 * bytes);
  } else {
    part.add_kernels(8, 16 * bytes, 32 * bytes);
  }
}

/// What stands round the attention and round the feed-forward part alike.
void Counter::add_frame(Part& part) const {
  const double bytes = m_work.stream_bytes();
  add_norm(part, bytes);
  if (m_work.has_post_norms) {
    add_norm(part, bytes);
  }
  part.add_kernels(1, 3 * bytes, 3 * bytes);
  if (m_work.has_hidden_dropout) {
    part.add_kernels(1, bytes, 3 * bytes);
  }
  if (m_work.streams > 1) {
    // Unfused, mixing makes the product of every stream with every weight in fp32.
    const double touches = m_work.has_fused_streams ? 4 : 8 + 4 * m_work.streams;
    part.add_kernels(m_work.has_fused_streams ? 4 : 100, touches * m_work.residual_bytes(),
                     2 * touches * m_work.residual_bytes());
  }
}

/// `bytes` are those of its result.
void Counter::add_activation(Part& part, double bytes, double calls) const {
  if (m_work.has_fused_activation) {
    part.add_kernels(calls, (m_work.gate + 1) * bytes, (2 * m_work.gate + 1) * bytes);
  } else {
    part.add_kernels(3 * calls, 5 * bytes, 13 * bytes);
  }
}

void Counter::add_mlp(Part& part, double width) const {
  if (width > 0) {
    add_linear_pair(part, m_work.gate * width, width);
    add_activation(part, m_work.sliced_bytes(width), 1);
  }
}

LayerParts Counter::layer(const model::Layer& layer) const {
  LayerParts parts;
  for (int copy = 0; copy < (layer.is_double ? 2 : 1); ++copy) {
    if (layer.attention != model::Attention::none) {
      add_frame(parts.frame);
      add_attention(parts, layer);
    }
    if (layer.feed_forward != model::FeedForward::none) {
      add_frame(parts.frame);
    }
    if (layer.feed_forward == model::FeedForward::dense || layer.is_double) {
      add_mlp(parts.mlp, m_work.ffn);
    }
  }
  if (layer.feed_forward == model::FeedForward::moe) {
    add_mlp(parts.mlp, m_work.experts.shared_width);
    add_router(parts.router);
    add_experts(parts.experts);
  }
  return parts;
}

Part Counter::embedding() const {
  Part part;
  // The lookup's gradient is a whole table, which is cleared and then added to the buffer.
  const double table = m_work.tuning.is_frozen ? 0 : m_work.vocabulary * m_work.hidden / m_work.split.tp;
  part.add_kernels(20, 6 * m_work.gathered_bytes(),
                   6 * m_work.gathered_bytes() + 2 * (m_work.element + m_execution.gradient_bytes) * table);
  part.add_both_ways({Term::tensor, Pattern::gather, {m_work.split.tp, 1}, m_work.gathered_bytes()});
  return part;
}

Part Counter::head() const {
  Part part;
  add_norm(part, m_work.stream_bytes());
  add_linear(part, {m_work.tokens(), m_work.hidden, m_work.vocabulary / m_work.split.tp}, m_work.fuses_gradients);
  part.add_both_ways({Term::tensor, Pattern::gather, {m_work.split.tp, 1}, m_work.gathered_bytes()});
  const double wide = k_fp32 * m_work.logits();
  if (m_work.has_in_place_loss) {
    part.add_kernels(15, 2 * wide, wide);
  } else if (m_work.has_compiled_loss) {
    part.add_kernels(20, 6 * wide, 2 * wide);
  } else if (m_work.tuning.has_reference_model) {
    // Both models' logits are joined, and a log-softmax of each is taken in tensor operations.
    part.add_kernels(60, 16 * wide, 28 * wide);
  } else {
    // Widened, and then a pass each for the maximum, the difference, the exponential, the sum and the quotient.
    part.add_kernels(40, 9.5 * wide, 3.5 * wide);
  }
  if (m_work.caps_logits) {
    part.add_kernels(3, 3 * wide, 3.5 * wide);
  }
  return part;
}

}  // namespace trainplan::timing
