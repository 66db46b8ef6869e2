#include "plan/memory/estimate.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "flags/handles.hpp"
#include "plan/memory/buffers.hpp"

namespace trainplan::memory {
namespace {

/// Keeps every sum of a few amounts within 64 bits.
constexpr double k_most_bytes = 1e18;

std::int64_t whole_bytes(double bytes) {
  if (std::isnan(bytes) || bytes < 0 || bytes > k_most_bytes) {
    throw Undecided{"sizes that a device could hold"};
  }
  return std::llround(bytes);
}

/// Activations at one moment: those that wait for a backward pass, and those of the pass at work.
struct Level {
  double saved = 0;
  double scratch = 0;

  double total() const { return saved + scratch; }
  void raise_to(const Level& other) { *this = other.total() > total() ? other : *this; }
};

/// One microbatch in one chunk.
struct ChunkUse {
  double saved = 0;
  double on_host = 0;
  /// The fullest moments of its two passes.
  Level forward;
  Level backward;
};

/// The options that shape a chunk's passes.
struct PassOptions {
  /// RiPipe rebuilds a whole chunk ahead of its backward pass.
  bool rebuilds_chunks = false;
  /// Expert overlap runs a layer's backward pass in step with another's forward pass.
  bool overlaps_passes = false;
  /// `--defer-embedding-wgrad-compute` holds the output layer's inputs and gradients of this many microbatches.
  double deferred_microbatches = 0;
  /// A mask that every chunk builds, and that its attention keeps for the backward pass.
  double saved_mask_bytes = 0;
};

/// Adds a chunk's layers to what it has saved, first to last. A backward pass meets the same levels in reverse.
void add_layers(ChunkUse& use, std::span<const LayerUse> layers, const PassOptions& options) {
  double rebuilt = 0;
  double in_transit = 0;
  double overlapped = 0;
  for (const LayerUse& layer : layers) {
    // Swapping and compression run one layer behind, and fetch one layer ahead.
    in_transit = std::max(in_transit, layer.swapped + layer.compressed);
    overlapped = std::max(overlapped, options.overlaps_passes ? layer.beside_backward : 0);
  }
  for (const LayerUse& layer : layers) {
    const bool is_rebuilt_together = layer.treatment.continues_group ||
                                     (options.rebuilds_chunks && layer.treatment.recomputes_layer);
    rebuilt = layer.restored + (is_rebuilt_together ? rebuilt : 0);
    use.saved += layer.kept;
    use.on_host += layer.on_host;
    const double not_yet_dropped = layer.treatment.recomputes_layer ? 0 : layer.restored;
    use.forward.raise_to({use.saved, not_yet_dropped + in_transit + layer.forward_scratch});
    use.backward.raise_to({use.saved, rebuilt + in_transit + overlapped + layer.backward_scratch});
  }
}

void add_head(ChunkUse& use, const HeadTensors& head) {
  use.saved += head.saved;
  use.forward.raise_to({use.saved, head.scratch});
  use.backward.raise_to({use.saved, head.scratch});
}

/// The data loader's square mask comes to the first and the last chunk whole, and each context-parallel rank then
/// copies its rows out. Recomputation keeps those for the backward pass.
void add_loader_mask(ChunkUse& use, const Workload& work, std::span<const LayerUse> layers) {
  const double rows = work.tokens() * work.sequence;
  const bool is_kept = std::ranges::any_of(layers, [](const LayerUse& layer) {
    return layer.treatment.recomputes_layer || layer.treatment.dropped.has(Saved::scores);
  });
  if (is_kept) {
    use.saved += rows;
    use.backward.saved += rows;
  }
  use.forward.scratch += rows;
  use.forward.raise_to({0, work.split.cp > 1 ? (work.split.cp + 1) * rows : rows});
}

ChunkUse chunk_use(const Workload& work, const model::Chunk& parts, std::span<const LayerUse> layers,
                   const PassOptions& options) {
  ChunkUse use{.saved = options.saved_mask_bytes};
  if (parts.is_first && parts.embedding.dense > 0) {
    use.backward = {0, embedding_gradient_bytes(work)};
  }
  add_layers(use, layers.first(parts.layers.size()), options);
  const std::span<const LayerUse> predictions = layers.subspan(parts.layers.size());
  for (std::size_t depth = 0; depth < std::max(parts.mtp_depths, parts.losses); ++depth) {
    if (depth < parts.mtp_depths) {
      const std::size_t count = predictions.size() / parts.mtp_depths;
      use.backward.raise_to({use.saved, parts.embedding.frozen_dense > 0 ? 0 : embedding_gradient_bytes(work)});
      use.saved += prediction_input_bytes(work);
      add_layers(use, predictions.subspan(depth * count, count), options);
    }
    if (depth < parts.losses) {
      HeadTensors head = head_tensors(work);
      head.scratch += options.deferred_microbatches * (work.element * work.logits() + work.stream_bytes());
      add_head(use, head);
    }
  }
  if (work.has_loader_mask && (parts.is_first || parts.is_last)) {
    add_loader_mask(use, work, layers);
  }
  return use;
}

struct Walk {
  Level fullest;
  double most_on_host = 0;
};

Walk walk(const std::vector<Pass>& passes, const std::vector<ChunkUse>& chunks) {
  Walk found;
  double saved = 0;
  double on_host = 0;
  for (const Pass& pass : passes) {
    const ChunkUse& chunk = chunks[static_cast<std::size_t>(pass.chunk)];
    if (pass.is_forward) {
      found.fullest.raise_to({saved + chunk.forward.saved, chunk.forward.scratch});
      saved += chunk.saved;
      on_host += chunk.on_host;
      found.most_on_host = std::max(found.most_on_host, on_host);
    } else {
      saved = std::max(0.0, saved - chunk.saved);
      on_host -= chunk.on_host;
      found.fullest.raise_to({saved + chunk.backward.saved, chunk.backward.scratch});
    }
  }
  return found;
}

/// With one chunk all microbatches cost the same, so the fullest moment needs no list of passes.
Walk walk_one_chunk(const Schedule& schedule, std::int64_t pp_rank, const ChunkUse& chunk) {
  const auto in_flight = static_cast<double>(schedule.most_in_flight(pp_rank));
  Walk found{.fullest = chunk.forward, .most_on_host = in_flight * chunk.on_host};
  found.fullest.raise_to(chunk.backward);
  found.fullest.saved += (in_flight - 1) * chunk.saved;
  return found;
}

Walk walk_stage(const Schedule& schedule, std::int64_t pp_rank, const std::vector<ChunkUse>& chunks) {
  return schedule.kind == Schedule::Kind::one_f_one_b ? walk_one_chunk(schedule, pp_rank, chunks.front())
                                                      : walk(passes_of(schedule, pp_rank), chunks);
}

StageMemory stage_memory(const TrainingState& state, double buffers, const Walk& passes, double factor) {
  const MemoryBreakdown resting{.weights = whole_bytes(state.weights),
                                .gradients = whole_bytes(state.gradients + state.widened_gradients),
                                .optimizer = whole_bytes(state.master_weights + state.moments),
                                .scratch = whole_bytes(buffers)};
  MemoryBreakdown stepping = resting;
  stepping.scratch += whole_bytes(state.step_scratch);
  MemoryBreakdown passing = resting;
  passing.gradients = whole_bytes(state.gradients);
  passing.activations = whole_bytes(factor * passes.fullest.saved);
  passing.scratch += whole_bytes(factor * passes.fullest.scratch + state.gathered);

  const MemoryBreakdown& fullest = passing.total() > stepping.total() ? passing : stepping;
  return {.allocated_bytes = resting.total(),
          .first_step_peak_bytes = std::max(stepping.total(), passing.total() - whole_bytes(state.moments)),
          .peak_bytes = fullest.total(),
          .breakdown = fullest,
          .pinned_host_bytes = whole_bytes(state.on_host + passes.most_on_host)};
}

double deferred_microbatches(Reader& c, const Schedule& schedule) {
  if (!c.on(flag::defer_embedding_wgrad_compute)) {
    return 0;
  }
  const std::int64_t limit = c[flag::wgrad_deferral_limit].value();
  return static_cast<double>(limit > 0 ? std::min(limit, schedule.microbatches) : schedule.microbatches);
}

}  // namespace

std::size_t Estimate::fullest() const {
  const auto peak = [](const StageEstimate& stage) { return stage.memory.peak_bytes; };
  return static_cast<std::size_t>(std::ranges::max_element(stages, {}, peak) - stages.begin());
}

Estimate estimate_memory(Reader& c, const model::Model& model, const std::vector<Stage>& stages, const Device& device) {
  Estimate estimate{.work = workload_of(c), .schedule = schedule_of(c)};
  const Workload& work = estimate.work;
  const Schedule schedule = estimate.schedule.shortened();
  const Savings savings(c, work);
  const StateSizes state_sizes(c, work);
  const LastingBuffers buffers(c, work, device.chip_on(c.stack()));
  const PassOptions options{
    .rebuilds_chunks = c.on(flag::recompute_in_advance),
    .overlaps_passes = c.on(flag::moe_fb_overlap) || c.on(flag::overlap_moe_expert_parallel_comm),
    .deferred_microbatches = deferred_microbatches(c, estimate.schedule),
    .saved_mask_bytes = work.tuning.builds_masks ? work.batch * work.sequence * work.sequence : 0};

  for (std::size_t rank = 0; rank < stages.size(); ++rank) {
    const model::Stage& parts = model.stages.at(rank);
    if (std::ssize(parts.chunks) != schedule.chunks) {
      throw Undecided{"as many chunks in each stage as the schedule runs"};
    }
    StageEstimate& stage = estimate.stages.emplace_back();
    std::vector<ChunkUse> chunks;
    for (std::size_t index = 0; index < parts.chunks.size(); ++index) {
      stage.layers.push_back(savings.uses_in(stages[rank].chunks.at(index), parts.chunks[index]));
      chunks.push_back(chunk_use(work, parts.chunks[index], stage.layers.back(), options));
    }
    stage.state = state_sizes.of(parts, rank);
    stage.memory = stage_memory(stage.state, buffers.bytes_in(parts),
                                walk_stage(schedule, static_cast<std::int64_t>(rank), chunks),
                                device.anchor.activations.value_or(1));
  }
  return estimate;
}

}  // namespace trainplan::memory
