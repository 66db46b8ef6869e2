#include "plan/fit/pass_time.hpp"

#include <algorithm>

#include "flags/handles.hpp"

namespace trainplan::fit {
namespace {

using memory::Saved;
using model::Attention;
using model::FeedForward;

/// A tensor that is saved was written once and read once. The backward pass does the same for it and its gradient.
constexpr double k_forward_touches = 2;
constexpr double k_backward_touches = 4;

void add_both_ways(PassCost& cost, Term term, Transfer transfer) {
  cost.forward.add(term, transfer);
  cost.backward.add(term, transfer);
}

double dropped_bytes(const memory::LayerTensors& tensors, memory::SavedSet dropped) {
  double bytes = 0;
  for (std::size_t index = 0; index < tensors.saved.size(); ++index) {
    bytes += dropped.has(static_cast<Saved>(index)) ? tensors.saved.at(index) : 0;
  }
  return bytes;
}

}  // namespace

Overlaps overlaps_of(Reader& c) {
  const auto any_of = [&](std::initializer_list<Flag> flags) {
    return std::ranges::any_of(flags, [&](Flag option) { return c.parsed(option).is_truthy(); });
  };
  return {
    .tensor = any_of({flag::tp_comm_overlap, flag::use_ascend_mc2, flag::use_ascend_coc, flag::coc_fused_kernel,
                      flag::enable_overlap_ag_with_matmul, flag::enable_overlap_matmul_with_rs}),
    .experts = any_of({flag::moe_alltoall_overlap_comm, flag::moe_allgather_overlap_comm, flag::moe_fb_overlap,
                       flag::moe_alltoall_mc2, flag::overlap_moe_expert_parallel_comm}),
    .pipeline = any_of({flag::overlap_p2p_comm}),
    .gradients = any_of({flag::overlap_grad_reduce}),
    .parameters = any_of({flag::overlap_param_gather}),
  };
}

void PassCost::add(const PassCost& other, double times) {
  forward.add(other.forward, times);
  backward.add(other.backward, times);
}

/// Each pass reads the weights whatever the rows, and the backward pass adds to their fp32 gradients. That is what
/// makes a small microbatch slow.
PassCost PassTimer::product(double rows, double weights_used, double weights_held) const {
  const double arithmetic = 2 * rows * weights_used / (m_machine.flops * m_machine.matmul_efficiency);
  PassCost cost;
  cost.forward.add(Term::compute, arithmetic + traffic_seconds(m_work.element * weights_held));
  cost.backward.add(Term::compute,
                    2 * arithmetic + traffic_seconds((m_work.element + 2 * memory::k_fp32) * weights_held));
  return cost;
}

/// A layer from the hidden size and one back to it, with the gathering before them and the summing after.
PassCost PassTimer::linear_pair(double first_outputs, double second_inputs) const {
  const memory::Degrees& split = m_work.split;
  const double weights = m_work.hidden * (first_outputs + second_inputs) / split.tp;
  PassCost cost = product(m_work.tokens(), weights, weights);
  Transfer transfer = 2 * gather_time(m_machine, {split.tp, 1}, m_work.gathered_bytes());
  if (split.is_tp_2d()) {
    const double column_bytes = m_work.element * m_work.tokens() / split.tp_x;
    transfer = 2 * gather_time(m_machine, {split.tp_x, 1}, m_work.gathered_bytes() / split.tp_y) +
               gather_time(m_machine, {split.tp_y, split.tp_x}, column_bytes * first_outputs) +
               gather_time(m_machine, {split.tp_y, split.tp_x}, column_bytes * second_inputs);
  }
  add_both_ways(cost, Term::tensor, exposed(m_machine, transfer, m_overlaps.tensor ? cost.forward.total() : 0));
  return cost;
}

PassCost PassTimer::compressed_projections() const {
  const memory::CompressedSizes& sizes = m_work.compressed;
  const double split = m_work.heads * sizes.head_size * (sizes.query_rank + sizes.output_rank / sizes.groups);
  const double whole = m_work.hidden * (sizes.query_rank + sizes.head_size);
  PassCost cost = linear_pair(split / m_work.hidden, sizes.output_rank);
  cost.add(product(m_work.tokens() / m_work.split.stream(), whole, whole));
  return cost;
}

/// A query sees its window, and the pools before it or as many of them as an indexer picks.
PassCost PassTimer::compressed_core(const model::Layer& layer) const {
  const memory::CompressedSizes& sizes = m_work.compressed;
  const double pools = layer.pooled > 0 ? m_work.sequence / static_cast<double>(2 * layer.pooled) : 0;
  const double keys = sizes.window + (layer.has_indexer ? std::min(pools, sizes.picked) : pools);
  const double forward = 4 * m_work.tokens() * m_work.heads / m_work.split.tp * keys * sizes.head_size /
                         (m_machine.flops * m_machine.attention_efficiency);
  PassCost cost;
  cost.forward.add(Term::compute, forward);
  cost.backward.add(Term::compute, 2.5 * forward);
  const double key_bytes = m_work.element * m_work.sequence * m_work.batch * sizes.head_size;
  add_both_ways(cost, Term::context, gather_time(m_machine, {m_work.split.cp, m_work.split.tp}, key_bytes));
  return cost;
}

PassCost PassTimer::projections(Attention kind) const {
  const double queries = m_work.heads * m_work.head_size;
  const double keys = 2 * m_work.query_groups * m_work.head_size;
  if (kind == Attention::softmax || kind == Attention::gated_softmax) {
    return linear_pair((kind == Attention::gated_softmax ? 2 : 1) * queries + keys, queries);
  }
  if (kind == Attention::compressed) {
    return compressed_projections();
  }
  if (kind != Attention::latent) {
    const memory::MixerSizes& mixer = kind == Attention::gated_delta ? m_work.delta_net : m_work.mamba;
    return kind == Attention::none ? PassCost() : linear_pair(mixer.projected, mixer.inner);
  }
  const memory::LatentSizes& sizes = m_work.latent;
  const double query_inputs = sizes.query_rank > 0 ? sizes.query_rank : m_work.hidden;
  const double up = m_work.heads *
                    (query_inputs * (sizes.plain + sizes.rotary) + sizes.key_rank * (sizes.plain + sizes.value));
  const double down = m_work.hidden * (sizes.query_rank + sizes.key_rank + sizes.rotary);
  PassCost cost = linear_pair(up / m_work.hidden, m_work.heads * sizes.value);
  cost.add(product(m_work.tokens() / m_work.split.stream(), down, down));
  return cost;
}

PassCost PassTimer::attention_core(Attention kind) const {
  if (kind != Attention::softmax && kind != Attention::gated_softmax && kind != Attention::latent) {
    return {};
  }
  const memory::Degrees& split = m_work.split;
  const bool is_latent = kind == Attention::latent;
  const double widths = is_latent ? m_work.latent.padded_query + m_work.latent.padded_value : 2 * m_work.head_size;
  // Flash attention skips the masked half, and works the scores out again in its backward pass.
  const double forward = (m_work.has_flash_attention ? 1 : 2) * m_work.scores() * widths /
                         (m_machine.flops * m_machine.attention_efficiency);
  const double backward = (m_work.has_flash_attention ? 2.5 : 2) * forward;
  PassCost cost;
  cost.forward.add(Term::compute, forward);
  cost.backward.add(Term::compute, backward);

  const double queries_and_output = m_work.sliced_bytes(m_work.heads * widths);
  const double keys_and_values = m_work.sliced_bytes((is_latent ? m_work.heads : m_work.key_heads()) * widths);
  const Group heads{split.ulysses, split.is_tp_2d() ? split.tp_x : split.tp};
  add_both_ways(cost, Term::context,
                2 * exchange_time(m_machine, heads, queries_and_output / 2) +
                  2 * exchange_time(m_machine, heads, keys_and_values / 2));
  // In a ring the keys travel during the work on the block before, on the way back with their gradients. Each
  // block's result is then merged into the others'.
  const double turns = split.ring() - 1;
  const Transfer round = turns * send_time(m_machine, {split.ring(), heads.stride * heads.size}, keys_and_values);
  const double merging = turns * traffic_seconds(k_backward_touches * queries_and_output);
  cost.forward.add(Term::context, exposed(m_machine, round, forward));
  cost.backward.add(Term::context, exposed(m_machine, 2 * round, backward));
  cost.forward.add(Term::compute, merging);
  cost.backward.add(Term::compute, merging);
  return cost;
}

PassCost PassTimer::mlp(double width) const {
  return width > 0 ? linear_pair(m_work.gate * width, width) : PassCost();
}

/// Tokens on their way to the experts. The way back takes as long.
Transfer PassTimer::dispatch() const {
  const memory::Degrees& split = m_work.split;
  if (m_work.experts.gathers_tokens) {
    return gather_time(m_machine, {split.ep * split.etp, 1}, m_work.stream_bytes() * split.ep * split.etp);
  }
  const double sent = m_work.element * m_work.routed_rows() * m_work.experts.token_width;
  return exchange_time(m_machine, {split.ep, split.etp}, sent) +
         gather_time(m_machine, {split.etp, 1}, sent * split.etp);
}

/// Routing is taken to be even.
PassCost PassTimer::routed_experts() const {
  const memory::ExpertSizes& sizes = m_work.experts;
  const memory::Degrees& split = m_work.split;
  const double expert = (m_work.gate + 1) * sizes.token_width * sizes.width;
  const double rows = sizes.top_k * sizes.capacity * m_work.tokens() / split.tp;
  PassCost cost = product(rows, expert, expert * sizes.count / (split.ep * split.etp));
  const Transfer both_trips = 2 * dispatch();
  cost.forward.add(Term::expert, exposed(m_machine, both_trips, m_overlaps.experts ? cost.forward.total() : 0));
  cost.backward.add(Term::expert, exposed(m_machine, both_trips, m_overlaps.experts ? cost.backward.total() : 0));
  return cost;
}

PassCost PassTimer::layer(const model::Layer& layer, const memory::LayerUse& use) const {
  const double copies = layer.is_double ? 2 : 1;
  const bool has_experts = layer.feed_forward == FeedForward::moe;
  const PassCost around_core = projections(layer.attention);
  const PassCost core = layer.attention == Attention::compressed ? compressed_core(layer)
                                                                 : attention_core(layer.attention);
  PassCost feed_forward;
  if (layer.feed_forward == FeedForward::dense || layer.is_double) {
    feed_forward.add(mlp(m_work.ffn), copies);
  }
  if (has_experts) {
    feed_forward.add(routed_experts());
    feed_forward.add(mlp(m_work.experts.shared_width));
  }
  const memory::LayerTensors tensors = memory::tensors_of(m_work, layer);
  PassCost cost = feed_forward;
  cost.add(around_core, copies);
  cost.add(core, copies);
  cost.forward.add(Term::compute, traffic_seconds(k_forward_touches * tensors.total()));
  cost.backward.add(Term::compute, traffic_seconds(k_backward_touches * tensors.total()));

  const memory::SavedSet dropped = use.treatment.dropped;
  double again = traffic_seconds(k_forward_touches * dropped_bytes(tensors, dropped));
  again += dropped.has(Saved::scores) ? copies * core.forward.total() : 0;
  // The queries, keys and values take about half of the projections' work.
  again += dropped.has(Saved::queries_keys_values) ? copies * around_core.forward[Term::compute] / 2 : 0;
  if (dropped.has(Saved::router)) {
    // Nothing but recomputing the whole block drops the router's results.
    again += feed_forward.forward.total();
  } else {
    const double first_share = m_work.gate / (m_work.gate + 1);
    const bool spares_experts = has_experts && !dropped.has(Saved::expert_first_outputs);
    const PassCost redone = spares_experts ? mlp(m_work.experts.shared_width) : feed_forward;
    again += dropped.has(Saved::first_outputs) ? first_share * redone.forward[Term::compute] : 0;
    again += has_experts && dropped.has(Saved::expert_inputs) ? exposed(m_machine, dispatch().total(), cost.total())
                                                              : 0;
  }
  cost.backward.add(Term::recompute, use.treatment.recomputes_layer ? cost.forward.total() : again);

  // All that the host holds goes there and comes back. The codec shares the device with the layer's own work.
  for (Seconds* pass : {&cost.forward, &cost.backward}) {
    pass->add(Term::swap, exposed(m_machine, host_copy_seconds(m_machine, use.on_host), pass->total()));
    pass->add(Term::compression, use.compressed / m_machine.codec_bandwidth);
  }
  return cost;
}

PassCost PassTimer::head() const {
  const double weights = m_work.hidden * m_work.vocabulary / m_work.split.tp;
  PassCost cost = product(m_work.tokens(), weights, weights);
  const double softmax = traffic_seconds(k_backward_touches * memory::k_fp32 * m_work.logits());
  cost.forward.add(Term::compute, softmax);
  cost.backward.add(Term::compute, softmax);
  add_both_ways(cost, Term::tensor, gather_time(m_machine, {m_work.split.tp, 1}, m_work.gathered_bytes()));
  return cost;
}

PassCost PassTimer::handover(double chunk_forward_seconds, bool is_interleaved) const {
  const memory::Degrees& split = m_work.split;
  const Transfer sent = send_time(m_machine, {split.pp, split.tp * split.cp * split.dp}, m_work.residual_bytes());
  PassCost cost;
  add_both_ways(cost, Term::pipeline,
                exposed(m_machine, sent, is_interleaved && m_overlaps.pipeline ? chunk_forward_seconds : 0));
  return cost;
}

}  // namespace trainplan::fit
