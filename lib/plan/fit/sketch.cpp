#include "plan/fit/sketch.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "flags/handles.hpp"

namespace trainplan::fit {
namespace {

double blend(double other, double counted, double share) {
  return other + share * (counted - other);
}

double share_counted(const Choice& choice, const Ladder& ladder) {
  return std::clamp(static_cast<double>(choice.rung) / static_cast<double>(ladder.full), 0.0, 1.0);
}

double resting_bytes(const memory::TrainingState& state) {
  return state.weights + state.gradients + state.master_weights + state.moments;
}

}  // namespace

std::optional<Probe> probe_of(const Economy& economy, const Subject& subject, const Editor& editor) {
  Edits edits = subject.on_one_device;
  merge(edits, economy.edits);
  // With a count of one, the first layer shows what counting does and the second what the rest get.
  const bool is_counted = economy.count == Economy::Count::own ? editor.is_on(flag::recompute_num_layers)
                                                               : economy.count != Economy::Count::unused;
  if (is_counted) {
    merge(edits, {{flag::recompute_num_layers, 1}});
  }
  return decided([&] {
    Probe probe{economy, resolve(editor.job(), edits)};
    Reader c(probe.state);
    probe.work = memory::workload_of(c);
    probe.chunk = plan_stages(c, place_layers(c)).front().chunks.front();
    // Whatever these cannot read would be missing under every layout.
    memory::Savings(c, probe.work).uses_in(probe.chunk, subject.whole);
    memory::StateSizes(c, probe.work).of({}, 0);
    return probe;
  });
}

Sketcher::Sketcher(const Subject& subject, const Machine& machine, const Overlaps& overlaps, const Layouts& layouts,
                   const std::vector<Probe>& activations, const std::vector<Probe>& optimizers)
    : m_subject(subject),
      m_machine(machine),
      m_overlaps(overlaps),
      m_activations(activations),
      m_optimizers(optimizers),
      m_slicings(layouts.slicing_count()) {
  for (const model::Layer& layer : subject.whole.layers) {
    const auto known = std::ranges::find_if(m_kinds, [&](const Kind& kind) { return kind.layer.is_same_kind(layer); });
    Kind& kind = known != m_kinds.end() ? *known : m_kinds.emplace_back(Kind{layer});
    kind.share += 1 / static_cast<double>(subject.whole.layers.size());
  }
}

Sketcher::SlicingSketch& Sketcher::slicing_of(const Layout& layout) {
  std::optional<SlicingSketch>& sketch = m_slicings[layout.slicing->index];
  if (!sketch) {
    memory::Workload work = layout.applied_to(m_subject.work);
    // An economy may switch it on, and it is the faster.
    work.has_flash_attention = work.has_flash_attention || work.is_ascend;
    const PassTimer timer(m_machine, m_overlaps, work);
    sketch = SlicingSketch{.head_seconds = timer.head().total(), .head = memory::head_tensors(work)};
    for (const Kind& kind : m_kinds) {
      sketch->plain_seconds += kind.share * timer.layer(kind.layer, {}).total();
    }
    for (const model::Layer& prediction : m_subject.whole.mtp_layers) {
      sketch->head_seconds += timer.head().total() + timer.layer(prediction, {}).total();
      sketch->head.saved += memory::head_tensors(work).saved;
    }
  }
  return *sketch;
}

Sketcher::EconomySketch Sketcher::sketch_economy(const Probe& probe) const {
  Reader c(probe.state);
  const memory::Workload work = m_layout->applied_to(probe.work);
  const memory::Savings savings(c, work);
  const PassTimer timer(m_machine, m_overlaps, work);
  EconomySketch sketch;
  for (const Kind& kind : m_kinds) {
    const std::vector<memory::LayerUse> uses = savings.uses_in(probe.chunk, {.layers = {kind.layer, kind.layer}});
    for (const auto& [use, layer] : {std::pair(&uses.front(), &sketch.counted), {&uses.back(), &sketch.other}}) {
      const PassCost cost = timer.layer(kind.layer, *use);
      layer->forward_seconds += kind.share * cost.forward.total();
      layer->backward_seconds += kind.share * cost.backward.total();
      layer->kept += kind.share * use->kept;
      layer->hosted += kind.share * use->hosted;
      layer->scratch += kind.share * (use->restored + use->backward_scratch);
    }
  }
  return sketch;
}

const Sketcher::EconomySketch& Sketcher::economy_of(const Choice& choice) {
  std::vector<EconomySketch>& economies = slicing_of(*m_layout).economies;
  if (economies.empty()) {
    for (const Probe& probe : m_activations) {
      economies.push_back(sketch_economy(probe));
    }
  }
  return economies[choice.activations];
}

Sketcher::StageSketch Sketcher::sketch_stage(std::int64_t rank) const {
  const Pipeline& pipeline = *m_layout->pipeline;
  const Schedule schedule = m_layout->schedule();
  const model::Chunk& whole = m_subject.whole;
  StageSketch stage{.layers = static_cast<double>(pipeline.layers[static_cast<std::size_t>(rank)]),
                    .in_flight = static_cast<double>(schedule.most_in_flight(rank)) / static_cast<double>(pipeline.chunks),
                    .has_head = rank == schedule.rank_with_loss()};
  const memory::Degrees& split = m_work.split;
  double dense = (rank == 0 ? whole.embedding.dense.real() : 0) + (stage.has_head ? whole.head.dense.real() : 0);
  double expert = 0;
  double frozen = 0;
  double quantized = 0;
  for (const Kind& kind : m_kinds) {
    const model::Weights& weights = kind.layer.weights;
    dense += kind.share * stage.layers * weights.dense.real();
    expert += kind.share * stage.layers * weights.expert.real();
    const double held = kind.share * stage.layers *
                        (weights.frozen_dense.real() / split.tp +
                         weights.frozen_expert.real() / (split.ep * split.etp));
    frozen += held;
    quantized += held * weights.quantized.real() / std::max(1.0, (weights.frozen_dense + weights.frozen_expert).real());
  }
  const model::Weights weights{.dense = std::llround(dense / split.tp),
                               .expert = std::llround(expert / (split.ep * split.etp)),
                               .frozen_dense = std::llround(frozen),
                               .quantized = std::llround(quantized)};
  const model::Stage parts{{{.head = weights}}};
  for (const Probe& probe : m_optimizers) {
    Reader c(probe.state);
    stage.loads.push_back({weights.dense.real(), weights.expert.real(),
                           memory::StateSizes(c, m_work).of(parts, static_cast<std::size_t>(rank))});
  }
  return stage;
}

/// No schedule beats that of even stages. Nor does it beat any one stage's work, with the wait for the stages before it
/// at both ends of the step.
double Sketcher::pipeline_seconds(const Layout& layout, double layer_seconds, double handover_seconds) {
  const Pipeline& pipeline = *layout.pipeline;
  const auto microbatches = static_cast<double>(layout.microbatches);
  const auto stages = static_cast<double>(pipeline.stages());
  const auto chunks = static_cast<double>(pipeline.chunks);
  const double head = slicing_of(layout).head_seconds;
  const std::int64_t head_rank = layout.schedule().rank_with_loss();
  double before = 0;
  double longest = 0;
  for (std::int64_t rank = 0; const std::int64_t layers : pipeline.layers) {
    const double work = static_cast<double>(layers) * layer_seconds + chunks * handover_seconds;
    longest = std::max(longest, microbatches * (work + (rank++ == head_rank ? head : 0)) + before / chunks);
    before += work;
  }
  return std::max(longest, (microbatches + (stages - 1) / chunks) * before / stages);
}

double Sketcher::least_seconds(const Layout& layout) {
  return pipeline_seconds(layout, slicing_of(layout).plain_seconds, 0);
}

void Sketcher::turn_to(const Layout& layout) {
  if (m_layout == &layout) {
    return;
  }
  m_layout = &layout;
  m_work = layout.applied_to(m_subject.work);
  // The first stage has the most in flight and the last has the loss. Between them, the earliest of the largest.
  const std::vector<std::int64_t>& layers = layout.pipeline->layers;
  std::vector<std::int64_t> ranks = {0, std::ranges::max_element(layers) - layers.begin(), std::ssize(layers) - 1};
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  m_stages.clear();
  for (const std::int64_t rank : ranks) {
    m_stages.push_back(sketch_stage(rank));
  }
}

double Sketcher::least_bytes(std::size_t optimizer) const {
  double most = 0;
  for (const StageSketch& stage : m_stages) {
    const memory::TrainingState& state = stage.loads[optimizer].state;
    most = std::max(most, resting_bytes(state) + state.widened_gradients);
  }
  return most;
}

Footprint Sketcher::memory_of(const Choice& choice, const Ladder& ladder) {
  const auto& [counted, other] = economy_of(choice);
  const memory::HeadTensors& head = slicing_of(*m_layout).head;
  double share = share_counted(choice, ladder);
  if (ladder.counts_per_stage) {
    // The count reaches the first chunk first, and that has up to twice as many microbatches in flight.
    const auto chunks = static_cast<double>(m_layout->pipeline->chunks);
    const auto rung = static_cast<double>(choice.rung);
    share = std::min(1.0, (rung + std::ceil(rung / chunks)) / (static_cast<double>(ladder.full) * (1 + 1 / chunks)));
  }
  const double scratch = share == 0   ? other.scratch
                         : share == 1 ? counted.scratch
                                      : std::min(other.scratch, counted.scratch);
  Footprint sketch;
  for (const StageSketch& stage : m_stages) {
    const memory::TrainingState& state = stage.loads[choice.optimizer].state;
    const double held = stage.layers * stage.in_flight;
    const double activations = held * blend(other.kept, counted.kept, share) +
                               std::max(scratch, stage.has_head ? head.saved + head.scratch : 0);
    sketch.peak_bytes = std::max(sketch.peak_bytes,
                                 resting_bytes(state) + std::max(activations, state.widened_gradients));
    sketch.pinned_host_bytes = std::max(sketch.pinned_host_bytes,
                                        state.hosted + held * blend(other.hosted, counted.hosted, share));
  }
  return sketch;
}

std::optional<std::int64_t> Sketcher::lowest_rung_within(const Footprint& limits, Choice choice, const Ladder& ladder) {
  const auto memory_on = [&](std::int64_t rung) {
    return memory_of({choice.activations, choice.optimizer, rung}, ladder);
  };
  const auto fits_on = [&](std::int64_t rung) {
    const Footprint sketch = memory_on(rung);
    return sketch.peak_bytes <= limits.peak_bytes && sketch.pinned_host_bytes <= limits.pinned_host_bytes;
  };
  std::int64_t rung = std::max(choice.rung, ladder.first);
  if (rung > ladder.last) {
    return std::nullopt;
  }
  if (fits_on(rung)) {
    return rung;
  }
  if (++rung < ladder.last) {
    // Between the ladder's ends each figure only rises or only falls, so a bisection finds where it gets small enough.
    for (const auto figure : {&Footprint::peak_bytes, &Footprint::pinned_host_bytes}) {
      const auto is_over = [&](std::int64_t other) { return memory_on(other).*figure > limits.*figure; };
      for (std::int64_t end = is_over(rung) ? ladder.last : rung; rung < end;) {
        const std::int64_t middle = std::midpoint(rung, end);
        std::tie(rung, end) = is_over(middle) ? std::pair(middle + 1, end) : std::pair(rung, middle);
      }
    }
  }
  if (rung < ladder.last && fits_on(rung)) {
    return rung;
  }
  return rung <= ladder.last && fits_on(ladder.last) ? std::optional(ladder.last) : std::nullopt;
}

double Sketcher::seconds_of(const Choice& choice, const Ladder& ladder) {
  const auto& [counted, other] = economy_of(choice);
  const double share = share_counted(choice, ladder);
  const double forward = blend(other.forward_seconds, counted.forward_seconds, share);
  const double backward = blend(other.backward_seconds, counted.backward_seconds, share);
  double update = 0;
  for (const StageSketch& stage : m_stages) {
    const double head = stage.has_head ? slicing_of(*m_layout).head_seconds : 0;
    StageLoad load = stage.loads[choice.optimizer];
    load.forward_seconds = stage.layers * forward + head / 2;
    load.backward_seconds = stage.layers * backward + head;
    update = std::max(update, update_time(m_machine, m_overlaps, m_work, m_layout->schedule(), load).total());
  }
  const Pipeline& pipeline = *m_layout->pipeline;
  const double handover = PassTimer(m_machine, m_overlaps, m_work)
                            .handover(static_cast<double>(pipeline.chunk_slots) * forward, pipeline.chunks > 1)
                            .total();
  return pipeline_seconds(*m_layout, forward + backward, handover) + update;
}

}  // namespace trainplan::fit
