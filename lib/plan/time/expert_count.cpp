#include <algorithm>

#include "plan/time/counter.hpp"

namespace trainplan::timing {

void Counter::add_router(Part& part) const {
  const double tokens = m_work.tokens() / m_work.split.stream();
  add_linear(part, {tokens, m_work.hidden, m_work.experts.count}, false);
  if (m_work.experts.has_wide_router) {
    part.add_kernels(2, 5 * m_work.stream_bytes(), 7 * m_work.stream_bytes());
  }
  // The softmax, the choice, the balancing loss and the counts are many small kernels over all tokens and experts.
  const double scores = memory::k_fp32 * tokens * m_work.experts.count;
  part.add_kernels(40, 30 * scores, 20 * scores);
  if (m_work.experts.token_width != m_work.hidden) {
    add_linear(part, tokens, m_work.hidden, 2 * m_work.experts.token_width);
  }
}

/// The tokens' way to the experts and back.
void Counter::add_dispatch(Part& part) const {
  const memory::Degrees& split = m_work.split;
  const memory::ExpertSizes& sizes = m_work.experts;
  const bool overlaps = m_execution.overlaps.experts;
  const double sent = m_work.element * m_work.routed_rows() * sizes.token_width;
  const double received = sent * split.etp;
  // Unfused, the way back clears a tensor and adds every row into it, and so does the way there's gradient.
  const double touches = m_execution.has_fused_permutation ? 3 : 8;
  part.add_kernels(m_execution.has_fused_permutation ? 10 : 20, touches * received, touches * received);
  if (sizes.gathers_tokens) {
    const double gathered = m_work.stream_bytes() * split.ep * split.etp;
    part.add_both_ways({Term::expert, Pattern::gather, {split.ep * split.etp, 1}, gathered, 2, overlaps});
    part.add_kernels(0, 2 * gathered, 2 * gathered);
    return;
  }
  if (m_execution.merges_expert_copies) {
    part.add_both_ways(
      {Term::expert, Pattern::exchange, {split.ep * split.etp, 1}, received, 2, overlaps, sizes.top_k * split.etp});
    return;
  }
  // The ranks first trade their counts, and work the sizes of the pieces out.
  part.forward.launches += m_execution.has_even_routing ? 0 : 15;
  part.add_both_ways({Term::expert, Pattern::exchange, {split.ep, split.etp}, sent, 2, overlaps});
  part.add_both_ways({Term::expert, Pattern::gather, {split.etp, 1}, received, 2, overlaps});
  if (sizes.count > split.ep && split.ep * split.etp > 1) {
    // What arrives is in the order of its senders, and is sorted by expert. Unfused, each piece is a tensor.
    part.add_kernels(m_execution.has_fused_permutation ? 4 : 4 + sizes.count * split.etp / 8, 4 * received,
                     4 * received);
  }
}

void Counter::add_experts(Part& part) const {
  const memory::Degrees& split = m_work.split;
  const memory::ExpertSizes& sizes = m_work.experts;
  const double local = std::max(1.0, sizes.count / split.ep);
  const double rows = sizes.top_k * sizes.capacity * m_work.tokens() / split.tp * split.etp / local;
  const double width = sizes.width / split.etp;
  // A grouped product starts one kernel for each expert on a GPU, and one in all on an NPU.
  const double calls = sizes.is_grouped ? 1 : local;
  add_linear(part, {rows, sizes.token_width, m_work.gate * width, local, m_work.has_fp8}, sizes.fuses_gradients);
  add_linear(part, {rows, width, sizes.token_width, local, m_work.has_fp8}, sizes.fuses_gradients);
  const double more_launches = sizes.is_grouped ? (m_work.is_ascend ? 0 : 2 * local) : 6 * (local - 1);
  part.forward.launches += more_launches;
  // Two products for each of those, and a hook for each weight's gradient.
  part.backward.launches += 3 * more_launches;
  const double activated = m_work.element * rows * local * width;
  add_activation(part, activated, calls);
  if (!sizes.weighs_in_activation) {
    part.add_kernels(calls, 2 * activated, 5 * activated);
  }
  add_dispatch(part);
  part.is_uneven = !m_execution.has_even_routing && split.ep > 1;
  // The host has to read the experts' counts before it can go on.
  part.forward.late_launches = m_execution.has_even_routing ? 0 : part.forward.launches;
}

}  // namespace trainplan::timing
