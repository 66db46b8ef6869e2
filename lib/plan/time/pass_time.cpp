#include "plan/time/pass_time.hpp"

#include <algorithm>
#include <cmath>

#include "plan/time/transfers.hpp"

namespace trainplan::timing {
namespace {

using memory::Saved;

/// The softmax of a score takes as long as this many operations of attention's products, and the efficiency is that of
/// heads of 128 features.
constexpr double k_softmax_flops = 256;
constexpr double k_usual_score_flops = 4 * 128;
/// The host's work for a collective, in launches.
constexpr double k_collective_launches = 3;

double product_seconds(const Machine& machine, const Product& product) {
  if (product.flops() <= 0) {
    return 0;
  }
  const double edges = machine.reached.matmul_ramp * (1 / product.rows + 1 / product.inputs + 1 / product.outputs);
  return product.flops() * (1 / (product.is_fp8 ? machine.fp8_speedup : 1) + edges) /
         (machine.flops * machine.reached.matmul);
}

double attention_seconds(const Machine& machine, const Quantities& pass) {
  const double flops = (pass.attention_flops + k_softmax_flops * pass.attention_scores) /
                       (1 + k_softmax_flops / k_usual_score_flops);
  return flops / (machine.flops * machine.reached.attention) *
         (pass.is_deterministic ? machine.reached.determinism : 1);
}

double launches_in(const Quantities& pass) {
  double launches = pass.launches - pass.late_launches;
  for (const Collective& collective : pass.collectives) {
    launches += collective.group.size > 1 ? k_collective_launches * collective.times : 0;
  }
  return launches;
}

/// The host queues kernels ahead of the device, so the slower of the two sets the pace. Neither works evenly, and so
/// they also hold each other up when they are about level.
double wait_for_host(double device_seconds, double host_seconds) {
  return std::cbrt(std::pow(device_seconds, 3) + std::pow(host_seconds, 3)) - device_seconds;
}

double dropped_bytes(const memory::LayerTensors& tensors, memory::SavedSet dropped) {
  double bytes = 0;
  for (std::size_t index = 0; index < tensors.saved.size(); ++index) {
    bytes += dropped.has(static_cast<Saved>(index)) ? tensors.saved.at(index) : 0;
  }
  return bytes;
}

}  // namespace

void PassCost::add(const PassCost& other, double times) {
  forward.add(other.forward, times);
  backward.add(other.backward, times);
  model_flops += times * other.model_flops;
}

Seconds price(const Machine& machine, const Quantities& pass) {
  double compute = traffic_seconds(machine, pass.bytes) + attention_seconds(machine, pass);
  for (const Product& product : pass.products) {
    compute += product_seconds(machine, product);
  }
  Seconds time;
  time.add(Term::compute, compute);
  for (const Collective& collective : pass.collectives) {
    const Transfer whole = transfer_time(machine, collective);
    const double cover = collective.is_overlapped ? std::min(compute, whole.total()) : 0;
    time.add(collective.term, exposed(machine, whole, cover));
    compute -= cover;
  }
  return time;
}

PassCost PassTimer::cost_of(const Part& part) const {
  PassCost cost{price(m_machine, part.forward), price(m_machine, part.backward), part.model_flops};
  for (Seconds* pass : {&cost.forward, &cost.backward}) {
    pass->add(Term::compute, part.is_uneven ? m_machine.reached.imbalance * (*pass)[Term::compute] : 0);
  }
  return cost;
}

void PassTimer::add_launches(PassCost& cost, std::initializer_list<const Part*> parts) const {
  for (const auto& [time, pass] : {std::pair(&cost.forward, &Part::forward), {&cost.backward, &Part::backward}}) {
    double queued = 0;
    double late = 0;
    for (const Part* part : parts) {
      queued += m_execution.replays_graphs ? 0 : launches_in(part->*pass);
      late += (part->*pass).late_launches;
    }
    const double launch = m_machine.reached.launch;
    time->add(Term::launch, std::max(0.0, wait_for_host(time->total(), launch * queued)) + launch * late);
  }
}

void PassTimer::add_reference_model(PassCost& cost) const {
  if (m_work.tuning.has_reference_model) {
    const Seconds once = cost.forward;
    cost.forward.add(once);
  }
}

/// What the backward pass computes again, short of the whole layer.
double PassTimer::seconds_redone(const LayerParts& parts, const model::Layer& layer, memory::SavedSet dropped) const {
  const auto forward = [&](const Part& part) { return cost_of(part).forward; };
  const memory::LayerTensors tensors = memory::tensors_of(m_work, layer);
  // What is brought back is written once, from about as much that is read.
  double again = traffic_seconds(m_machine, 2 * dropped_bytes(tensors, dropped));
  if (dropped.has(Saved::scores)) {
    again += forward(parts.core).total() - traffic_seconds(m_machine, 2 * tensors[Saved::scores]);
  }
  // The queries, keys and values take about half of the projections' work.
  again += dropped.has(Saved::queries_keys_values) ? forward(parts.projections)[Term::compute] / 2 : 0;
  if (dropped.has(Saved::router)) {
    // Nothing but recomputing the whole block drops the router's results.
    return again + forward(parts.mlp).total() + forward(parts.router).total() + forward(parts.experts).total();
  }
  const double first_share = m_work.gate / (m_work.gate + 1);
  again += dropped.has(Saved::first_outputs) ? first_share * forward(parts.mlp)[Term::compute] : 0;
  again += dropped.has(Saved::expert_first_outputs) ? first_share * forward(parts.experts)[Term::compute] : 0;
  again += dropped.has(Saved::expert_inputs) ? forward(parts.experts)[Term::expert] / 2 : 0;
  return again;
}

PassCost PassTimer::layer(const model::Layer& layer, const memory::LayerUse& use) const {
  const LayerParts parts = m_counter.layer(layer);
  const auto all = {&parts.frame, &parts.projections, &parts.core, &parts.mlp, &parts.router, &parts.experts};
  PassCost cost;
  for (const Part* part : all) {
    cost.add(cost_of(*part));
  }
  add_launches(cost, all);
  cost.backward.add(Term::recompute, use.treatment.recomputes_layer
                                       ? cost.forward.total()
                                       : seconds_redone(parts, layer, use.treatment.dropped));
  // All that the host holds goes there and comes back. The codec shares the device with the layer's own work.
  for (Seconds* pass : {&cost.forward, &cost.backward}) {
    pass->add(Term::swap, exposed(m_machine, host_copy_seconds(m_machine, use.on_host), pass->total()));
    pass->add(Term::compression, use.compressed / m_machine.codec_bandwidth);
  }
  add_reference_model(cost);
  return cost;
}

/// The data loader's mask is copied from the host to the first and the last stage, and the pass waits for it.
PassCost PassTimer::end_of_model(const Part& part, bool takes_batch) const {
  PassCost cost = cost_of(part);
  add_launches(cost, {&part});
  add_reference_model(cost);
  if (takes_batch && m_work.has_loader_mask) {
    cost.forward.add(Term::swap, host_copy_seconds(m_machine, m_work.batch * m_work.sequence * m_work.sequence));
  }
  return cost;
}

PassCost PassTimer::embedding() const {
  return end_of_model(m_counter.embedding(), true);
}

PassCost PassTimer::head() const {
  return end_of_model(m_counter.head(), m_work.split.pp > 1);
}

PassCost PassTimer::handover(double chunk_forward_seconds, bool is_interleaved) const {
  const memory::Degrees& split = m_work.split;
  const Group stages{split.pp, split.tp * split.cp * (m_execution.has_stages_adjacent ? 1 : split.dp)};
  const Transfer sent = exposed(
    m_machine, transfer_time(m_machine, {Term::pipeline, Pattern::send, stages, m_work.residual_bytes()}),
    is_interleaved && m_execution.overlaps.pipeline ? chunk_forward_seconds : 0);
  PassCost cost;
  cost.forward.add(Term::pipeline, sent);
  cost.backward.add(Term::pipeline, sent);
  return cost;
}

}  // namespace trainplan::timing
