#include "plan/time/step_time.hpp"

#include <algorithm>

#include "plan/time/transfers.hpp"

namespace trainplan::timing {
namespace {

/// A gradient is read for its norm, clipped, and read by AdamW, which reads and writes a master weight and two moments.
/// The master weight is then copied to the weight.
constexpr double k_update_bytes = 46;
/// For the step's own kernels, its checks and its log.
constexpr double k_update_launches = 500;

bool costs_the_same(const model::Layer& a, const memory::LayerUse& a_use, const model::Layer& b,
                    const memory::LayerUse& b_use) {
  return a.is_same_kind(b) && a_use.kept == b_use.kept && a_use.on_host == b_use.on_host &&
         a_use.treatment.recomputes_layer == b_use.treatment.recomputes_layer;
}

/// Few layers differ, so each kind is timed once.
class LayerCosts {
public:
  explicit LayerCosts(const PassTimer& timer) : m_timer(timer) {}

  PassCost of(const model::Layer& layer, const memory::LayerUse& use) {
    const auto known = std::ranges::find_if(
      m_entries, [&](const Entry& entry) { return costs_the_same(*entry.layer, *entry.use, layer, use); });
    if (known != m_entries.end()) {
      return known->cost;
    }
    m_entries.push_back({&layer, &use, m_timer.layer(layer, use)});
    return m_entries.back().cost;
  }

private:
  struct Entry {
    const model::Layer* layer;
    const memory::LayerUse* use;
    PassCost cost;
  };

  const PassTimer& m_timer;
  std::vector<Entry> m_entries;
};

PassCost chunk_cost(const PassTimer& timer, LayerCosts& costs, const model::Chunk& chunk,
                    const std::vector<memory::LayerUse>& uses) {
  PassCost cost;
  auto use = uses.begin();
  for (const auto* layers : {&chunk.layers, &chunk.mtp_layers}) {
    for (const model::Layer& layer : *layers) {
      cost.add(costs.of(layer, *use++));
    }
  }
  if (chunk.is_first) {
    cost.add(timer.embedding());
  }
  if (chunk.losses > 0) {
    cost.add(timer.head(), static_cast<double>(chunk.losses));
  }
  return cost;
}

}  // namespace

Seconds update_time(const Machine& machine, const Execution& execution, const memory::Workload& work,
                    const Schedule& schedule, const StageLoad& load) {
  const memory::Degrees& split = work.split;
  const memory::TrainingState& state = load.state;
  const Overlaps& overlaps = execution.overlaps;
  const auto over_replicas = [&](double bytes_each) {
    const double apart = execution.has_stages_adjacent ? split.pp : 1;
    const Group dense{split.dense_replicas(), split.tp * apart};
    const Group experts{split.expert_replicas(), split.ep * split.etp * apart};
    return transfer_time(machine, {Term::data, Pattern::gather, dense, bytes_each * load.dense_parameters}) +
           transfer_time(machine, {Term::data, Pattern::gather, experts, bytes_each * load.expert_parameters});
  };
  const double parameters = load.dense_parameters + load.expert_parameters;
  const Transfer gradients = over_replicas(std::max(work.element, state.gradients / std::max(1.0, parameters)));
  const Transfer weights = over_replicas(work.element);
  // Gradients are final only in the last backward pass of each chunk, and interleaving spreads those out.
  const double cover = std::max(
    1.0, static_cast<double>(schedule.group * (schedule.chunks - 1)) / static_cast<double>(schedule.chunks));
  const double backward_cover = overlaps.gradients ? cover * load.backward_seconds : 0;

  Seconds time;
  if (state.gathered > 0) {
    // A fully sharded model does this for every microbatch.
    time.add(Term::data, static_cast<double>(schedule.microbatches) *
                           exposed(machine, gradients + 2 * weights, load.forward_seconds + load.backward_seconds));
  } else if (state.updated_parameters < parameters) {
    time.add(Term::data, exposed(machine, gradients, backward_cover));
    time.add(Term::data, exposed(machine, weights, overlaps.parameters ? cover * load.forward_seconds : 0));
  } else {
    time.add(Term::data, exposed(machine, 2 * gradients, backward_cover));
  }
  // The gradient buffer is cleared and scaled as a whole.
  const double traffic = k_update_bytes * state.updated_parameters + 3 * state.gradients;
  time.add(Term::optimizer, traffic_seconds(machine, traffic) + k_update_launches * machine.reached.launch);
  time.add(Term::swap, 2 * host_copy_seconds(machine, state.swapped));
  time.add(Term::compression, 2 * state.compressed / machine.codec_bandwidth);
  return time;
}

StepTime step_time(const Machine& machine, const Execution& execution, const model::Model& model,
                   const memory::Estimate& estimate) {
  const Schedule& schedule = estimate.schedule;
  const PassTimer timer(machine, execution, estimate.work);
  LayerCosts costs(timer);
  ChunkTimes times(model.stages.size());
  double model_flops = 0;
  PassCost busiest;
  Seconds slowest_update;
  for (std::size_t rank = 0; rank < model.stages.size(); ++rank) {
    const model::Stage& stage = model.stages[rank];
    PassCost whole;
    for (std::size_t index = 0; index < stage.chunks.size(); ++index) {
      PassCost chunk = chunk_cost(timer, costs, stage.chunks[index], estimate.stages[rank].layers[index]);
      chunk.add(timer.handover(chunk.forward.total(), schedule.chunks > 1));
      times[rank].push_back({chunk.forward.total(), chunk.backward.total()});
      whole.add(chunk);
    }
    const model::Weights weights = stage.weights();
    const Seconds update = update_time(machine, execution, estimate.work, schedule,
                                       {weights.dense.real(), weights.expert.real(), estimate.stages[rank].state,
                                        whole.forward.total(), whole.backward.total()});
    model_flops += whole.model_flops * static_cast<double>(schedule.microbatches) /
                   static_cast<double>(schedule.stages);
    busiest = whole.total() > busiest.total() ? whole : busiest;
    slowest_update = update.total() > slowest_update.total() ? update : slowest_update;
  }
  Seconds step;
  step.add(busiest.forward, static_cast<double>(schedule.microbatches));
  step.add(busiest.backward, static_cast<double>(schedule.microbatches));
  if (schedule.stages > 1) {
    step.add(Term::bubble, std::max(0.0, step_length(schedule, times).length - step.total()));
  }
  step.add(slowest_update);
  return {step, std::move(times), model_flops};
}

}  // namespace trainplan::timing
