#include "plan/fit/rough_estimate.hpp"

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

double share_counted(const Choice& choice, const RecomputeRange& range) {
  return std::clamp(static_cast<double>(choice.recomputed) / static_cast<double>(range.full), 0.0, 1.0);
}

double resting_bytes(const memory::TrainingState& state) {
  return state.weights + state.gradients + state.master_weights + state.moments;
}

}  // namespace

std::optional<ResolvedOption> resolve_option(const MemoryOption& option, const BaseJob& base,
                                             const JobFlags& job_flags) {
  Edits edits = base.on_one_device;
  merge(edits, option.edits);
  // With a count of one, the first layer shows what counting does and the second what the rest get.
  const bool is_counted = option.count == MemoryOption::Count::own ? job_flags.is_on(flag::recompute_num_layers)
                                                                   : option.count != MemoryOption::Count::unused;
  if (is_counted) {
    merge(edits, {{flag::recompute_num_layers, 1}});
  }
  return decided([&] {
    ResolvedOption resolved{option, resolve(job_flags.job(), edits)};
    Reader c(resolved.state);
    resolved.work = memory::workload_of(c);
    resolved.chunk = plan_stages(c, place_layers(c)).front().chunks.front();
    // Whatever these cannot read would be missing under every layout.
    memory::Savings(c, resolved.work).uses_in(resolved.chunk, base.whole);
    memory::StateSizes(c, resolved.work).of({}, 0);
    return resolved;
  });
}

RoughEstimator::RoughEstimator(const BaseJob& base, const Machine& machine, const timing::Execution& execution,
                               const Layouts& layouts, const std::vector<ResolvedOption>& activations,
                               const std::vector<ResolvedOption>& optimizers, const Anchor& anchor)
    : m_base(base),
      m_machine(machine),
      m_execution(execution),
      m_activations(activations),
      m_optimizers(optimizers),
      m_pace(anchor.time.value_or(1)),
      m_activation_factor(anchor.activations.value_or(1)),
      m_stage_layouts(layouts.stage_layout_count()) {
  for (const model::Layer& layer : base.whole.layers) {
    const auto known = std::ranges::find_if(m_kinds, [&](const Kind& kind) { return kind.layer.is_same_kind(layer); });
    Kind& kind = known != m_kinds.end() ? *known : m_kinds.emplace_back(Kind{layer});
    kind.share += 1 / static_cast<double>(base.whole.layers.size());
  }
}

RoughEstimator::RoughStageLayout& RoughEstimator::stage_layout_of(const Layout& layout) {
  std::optional<RoughStageLayout>& rough = m_stage_layouts[layout.stage_layout->index];
  if (!rough) {
    memory::Workload work = layout.applied_to(m_base.work);
    // A memory option may switch it on, and it is the faster.
    work.has_flash_attention = work.has_flash_attention || work.is_ascend;
    const timing::PassTimer timer(m_machine, m_execution, work);
    rough = RoughStageLayout{.head_seconds = timer.head().total(), .head = memory::head_tensors(work)};
    for (const Kind& kind : m_kinds) {
      rough->plain_seconds += kind.share * timer.layer(kind.layer, {}).total();
    }
    for (const model::Layer& prediction : m_base.whole.mtp_layers) {
      rough->head_seconds += timer.layer(prediction, {}).total();
    }
    const auto depths = static_cast<double>(m_base.whole.mtp_depths);
    rough->head_seconds += depths * timer.head().total();
    rough->head.saved *= 1 + depths;
  }
  return *rough;
}

RoughEstimator::RoughOption RoughEstimator::estimate_option(const ResolvedOption& resolved) const {
  Reader c(resolved.state);
  const memory::Workload work = m_layout->applied_to(resolved.work);
  const memory::Savings savings(c, work);
  const timing::PassTimer timer(m_machine, m_execution, work);
  RoughOption rough;
  for (const Kind& kind : m_kinds) {
    const std::vector<memory::LayerUse> uses = savings.uses_in(resolved.chunk, {.layers = {kind.layer, kind.layer}});
    for (const auto& [use, layer] : {std::pair(&uses.front(), &rough.counted), {&uses.back(), &rough.other}}) {
      const timing::PassCost cost = timer.layer(kind.layer, *use);
      layer->forward_seconds += kind.share * cost.forward.total();
      layer->backward_seconds += kind.share * cost.backward.total();
      layer->kept += kind.share * use->kept;
      layer->on_host += kind.share * use->on_host;
      layer->scratch += kind.share * (use->restored + use->backward_scratch);
    }
  }
  return rough;
}

const RoughEstimator::RoughOption& RoughEstimator::option_of(const Choice& choice) {
  std::vector<RoughOption>& options = stage_layout_of(*m_layout).options;
  if (options.empty()) {
    for (const ResolvedOption& resolved : m_activations) {
      options.push_back(estimate_option(resolved));
    }
  }
  return options[choice.activations];
}

RoughEstimator::RoughStage RoughEstimator::estimate_stage(std::int64_t rank) const {
  const Pipeline& pipeline = *m_layout->pipeline;
  const Schedule schedule = m_layout->schedule();
  const model::Chunk& whole = m_base.whole;
  RoughStage stage{
    .layers = static_cast<double>(pipeline.layers[static_cast<std::size_t>(rank)]),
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
  for (const ResolvedOption& resolved : m_optimizers) {
    Reader c(resolved.state);
    stage.loads.push_back({weights.dense.real(), weights.expert.real(),
                           memory::StateSizes(c, m_work).of(parts, static_cast<std::size_t>(rank))});
  }
  return stage;
}

/// No schedule beats that of even stages. Nor does it beat any one stage's work, with the wait for the stages before it
/// at both ends of the step.
double RoughEstimator::pipeline_seconds(const Layout& layout, double layer_seconds, double handover_seconds) {
  const Pipeline& pipeline = *layout.pipeline;
  const auto microbatches = static_cast<double>(layout.microbatches);
  const auto stages = static_cast<double>(pipeline.stages());
  const auto chunks = static_cast<double>(pipeline.chunks);
  const double head = stage_layout_of(layout).head_seconds;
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

double RoughEstimator::least_seconds(const Layout& layout) {
  return m_pace * pipeline_seconds(layout, stage_layout_of(layout).plain_seconds, 0);
}

void RoughEstimator::set_layout(const Layout& layout) {
  if (m_layout == &layout) {
    return;
  }
  m_layout = &layout;
  m_work = layout.applied_to(m_base.work);
  // The first stage has the most in flight and the last has the loss. Between them, the earliest of the largest.
  const std::vector<std::int64_t>& layers = layout.pipeline->layers;
  std::vector<std::int64_t> ranks = {0, std::ranges::max_element(layers) - layers.begin(), std::ssize(layers) - 1};
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  m_stages.clear();
  for (const std::int64_t rank : ranks) {
    m_stages.push_back(estimate_stage(rank));
  }
}

double RoughEstimator::least_bytes(std::size_t optimizer) const {
  double most = 0;
  for (const RoughStage& stage : m_stages) {
    const memory::TrainingState& state = stage.loads[optimizer].state;
    most = std::max(most, resting_bytes(state) + state.widened_gradients);
  }
  return most;
}

Footprint RoughEstimator::memory_of(const Choice& choice, const RecomputeRange& range) {
  const auto& [counted, other] = option_of(choice);
  const memory::HeadTensors& head = stage_layout_of(*m_layout).head;
  double share = share_counted(choice, range);
  if (range.counts_per_stage) {
    // The count reaches the first chunk first, and that has up to twice as many microbatches in flight.
    const auto chunks = static_cast<double>(m_layout->pipeline->chunks);
    const auto recomputed = static_cast<double>(choice.recomputed);
    share = std::min(
      1.0, (recomputed + std::ceil(recomputed / chunks)) / (static_cast<double>(range.full) * (1 + 1 / chunks)));
  }
  const double scratch = share == 0   ? other.scratch
                         : share == 1 ? counted.scratch
                                      : std::min(other.scratch, counted.scratch);
  Footprint rough;
  for (const RoughStage& stage : m_stages) {
    const memory::TrainingState& state = stage.loads[choice.optimizer].state;
    const double held = stage.layers * stage.in_flight;
    const double activations = held * blend(other.kept, counted.kept, share) +
                               std::max(scratch, stage.has_head ? head.saved + head.scratch : 0);
    rough.peak_bytes = std::max(
      rough.peak_bytes, resting_bytes(state) + std::max(m_activation_factor * activations, state.widened_gradients));
    rough.pinned_host_bytes = std::max(rough.pinned_host_bytes,
                                       state.on_host + held * blend(other.on_host, counted.on_host, share));
  }
  return rough;
}

std::optional<std::int64_t> RoughEstimator::fewest_recomputed_within(const Footprint& limits, Choice choice,
                                                                     const RecomputeRange& range) {
  const auto memory_with = [&](std::int64_t recomputed) {
    return memory_of({choice.activations, choice.optimizer, recomputed}, range);
  };
  const auto fits_with = [&](std::int64_t recomputed) {
    const Footprint rough = memory_with(recomputed);
    return rough.peak_bytes <= limits.peak_bytes && rough.pinned_host_bytes <= limits.pinned_host_bytes;
  };
  std::int64_t recomputed = std::max(choice.recomputed, range.first);
  if (recomputed > range.last) {
    return std::nullopt;
  }
  if (fits_with(recomputed)) {
    return recomputed;
  }
  if (++recomputed < range.last) {
    // Between the range's ends each figure only rises or only falls, so a bisection finds where it gets small enough.
    for (const auto figure : {&Footprint::peak_bytes, &Footprint::pinned_host_bytes}) {
      const auto is_over = [&](std::int64_t other) { return memory_with(other).*figure > limits.*figure; };
      for (std::int64_t end = is_over(recomputed) ? range.last : recomputed; recomputed < end;) {
        const std::int64_t middle = std::midpoint(recomputed, end);
        std::tie(recomputed, end) = is_over(middle) ? std::pair(middle + 1, end) : std::pair(recomputed, middle);
      }
    }
  }
  if (recomputed < range.last && fits_with(recomputed)) {
    return recomputed;
  }
  return recomputed <= range.last && fits_with(range.last) ? std::optional(range.last) : std::nullopt;
}

double RoughEstimator::seconds_of(const Choice& choice, const RecomputeRange& range) {
  const auto& [counted, other] = option_of(choice);
  const double share = share_counted(choice, range);
  const double forward = blend(other.forward_seconds, counted.forward_seconds, share);
  const double backward = blend(other.backward_seconds, counted.backward_seconds, share);
  double update = 0;
  for (const RoughStage& stage : m_stages) {
    const double head = stage.has_head ? stage_layout_of(*m_layout).head_seconds : 0;
    timing::StageLoad load = stage.loads[choice.optimizer];
    load.forward_seconds = stage.layers * forward + head / 2;
    load.backward_seconds = stage.layers * backward + head;
    update = std::max(update, update_time(m_machine, m_execution, m_work, m_layout->schedule(), load).total());
  }
  const Pipeline& pipeline = *m_layout->pipeline;
  const double handover = timing::PassTimer(m_machine, m_execution, m_work)
                            .handover(static_cast<double>(pipeline.chunk_slots) * forward, pipeline.chunks > 1)
                            .total();
  return m_pace * (pipeline_seconds(*m_layout, forward + backward, handover) + update);
}

}  // namespace trainplan::fit
