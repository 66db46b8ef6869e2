#include "plan/schedule.hpp"

#include <algorithm>
#include <array>

#include "flags/handles.hpp"
#include "job/placement.hpp"

namespace trainplan {
namespace {

constexpr std::int64_t k_most_forward_passes = 2'000'000;

std::size_t slot(std::int64_t number) {
  return static_cast<std::size_t>(number);
}

Pass make_pass(bool is_forward, std::int64_t microbatch, std::int64_t chunk) {
  return {is_forward, static_cast<std::int32_t>(microbatch), static_cast<std::int32_t>(chunk)};
}

/// Megatron's two schedules: a warm-up, then a forward and a backward pass in turn, then the backward passes left.
std::vector<Pass> megatron_passes(const Schedule& schedule, std::int64_t pp_rank) {
  const bool is_interleaved = schedule.kind == Schedule::Kind::interleaved;
  const std::int64_t group = is_interleaved ? schedule.group : schedule.microbatches;
  const std::int64_t total = schedule.microbatches * schedule.chunks;
  const std::int64_t stages_after = schedule.stages - pp_rank - 1;
  const std::int64_t warmup = std::min(
    total, is_interleaved ? 2 * stages_after + (schedule.chunks - 1) * group + schedule.extra_warmup : stages_after);
  const auto numbered = [&](bool is_forward, std::int64_t number) {
    const std::int64_t first = number / (group * schedule.chunks) * group;
    const std::int64_t size = std::min(group, schedule.microbatches - first);
    const std::int64_t offset = number - first * schedule.chunks;
    return make_pass(is_forward, first + offset % size,
                     is_forward ? offset / size : schedule.chunks - 1 - offset / size);
  };
  std::vector<Pass> passes;
  passes.reserve(slot(2 * total));
  for (std::int64_t number = 0; number < total + warmup; ++number) {
    if (number < total) {
      passes.push_back(numbered(true, number));
    }
    if (number >= warmup) {
      passes.push_back(numbered(false, number - warmup));
    }
  }
  return passes;
}

std::vector<Pass> dualpipev_passes(const Schedule& schedule, std::int64_t pp_rank) {
  std::vector<Pass> passes;
  std::array<std::int64_t, 2> started{};
  std::array<std::int64_t, 2> finished{};
  const auto forward = [&](std::int64_t chunk) {
    if (started.at(slot(chunk)) < schedule.microbatches) {
      passes.push_back(make_pass(true, started.at(slot(chunk))++, chunk));
    }
  };
  const auto backward = [&](std::int64_t chunk) {
    if (finished.at(slot(chunk)) < started.at(slot(chunk))) {
      passes.push_back(make_pass(false, finished.at(slot(chunk))++, chunk));
    }
  };
  const std::int64_t stages_after = schedule.stages - pp_rank - 1;
  for (std::int64_t turn = 0; turn < 2 * stages_after; ++turn) {
    forward(0);
  }
  for (std::int64_t turn = 0; turn <= pp_rank; ++turn) {
    forward(0);
    forward(1);
  }
  for (std::int64_t turn = 0; turn < stages_after; ++turn) {
    backward(1);
    forward(1);
  }
  for (std::int64_t chunk = 0; std::ssize(passes) < 4 * schedule.microbatches; chunk = 1 - chunk) {
    forward(chunk);
    backward(1 - chunk);
  }
  return passes;
}

PassTimes times_of(const ChunkTimes& times, std::int64_t pp_rank, std::int64_t chunk) {
  return times.empty() ? PassTimes() : times.at(slot(pp_rank)).at(slot(chunk));
}

/// The time that each stage spends on one microbatch.
std::vector<double> stage_work(const Schedule& schedule, const ChunkTimes& times) {
  std::vector<double> work(slot(schedule.stages));
  for (std::int64_t rank = 0; rank < schedule.stages; ++rank) {
    for (std::int64_t chunk = 0; chunk < schedule.chunks; ++chunk) {
      const PassTimes pass = times_of(times, rank, chunk);
      work[slot(rank)] += pass.forward + pass.backward;
    }
  }
  return work;
}

double bubble_of(const Schedule& schedule, const ChunkTimes& times, double length) {
  double busy = 0;
  for (const double work : stage_work(schedule, times)) {
    busy += work * static_cast<double>(schedule.microbatches);
  }
  return length > 0 ? std::max(0.0, 1 - busy / static_cast<double>(schedule.stages) / length) : 0;
}

}  // namespace

Schedule Schedule::shortened() const {
  Schedule shorter = *this;
  const std::int64_t enough = kind == Kind::interleaved ? (3 + extra_warmup / group) * group + microbatches % group
                              : kind == Kind::dualpipev ? 3 * stages
                                                        : 2 * stages;
  shorter.microbatches = std::min(microbatches, enough);
  return shorter;
}

std::int64_t Schedule::position_of(std::int64_t pp_rank, std::int64_t chunk) const {
  return kind == Kind::dualpipev && chunk == 1 ? 2 * stages - 1 - pp_rank : chunk * stages + pp_rank;
}

Schedule schedule_of(Reader& c) {
  if (c.on(flag::layerwise_disaggregated_training)) {
    throw Undecided{"a pipeline other than the U-shaped split"};
  }
  Schedule schedule{.stages = c[flag::pipeline_model_parallel_size].value(),
                    .microbatches = c[flag::num_microbatches].value()};
  if (uses_dualpipev(c)) {
    schedule.kind = Schedule::Kind::dualpipev;
    schedule.chunks = 2;
  } else if (schedule.stages > 1 && c.has(flag::virtual_pipeline_model_parallel_size)) {
    schedule.kind = Schedule::Kind::interleaved;
    schedule.chunks = c[flag::virtual_pipeline_model_parallel_size].value();
    schedule.group = std::min(c.value_or(flag::microbatch_group_size_per_vp_stage, schedule.stages).value(),
                              std::max(schedule.microbatches, schedule.stages));
    // Overlapping a forward pass with a backward pass takes one more of them in flight.
    schedule.extra_warmup = c.on(flag::moe_fb_overlap) ? 1 : 0;
  }
  if (std::min({schedule.stages, schedule.chunks, schedule.microbatches, schedule.group}) < 1) {
    throw Undecided{"a pipeline with at least one microbatch"};
  }
  if (schedule.group > k_most_forward_passes) {
    throw Undecided{"a shorter pipeline schedule"};
  }
  return schedule;
}

std::vector<Pass> passes_of(const Schedule& schedule, std::int64_t pp_rank) {
  if (Int(schedule.stages) * schedule.chunks * schedule.microbatches > k_most_forward_passes) {
    throw Undecided{"a shorter pipeline schedule"};
  }
  return schedule.kind == Schedule::Kind::dualpipev ? dualpipev_passes(schedule, pp_rank)
                                                    : megatron_passes(schedule, pp_rank);
}

Timeline time_passes(const Schedule& schedule, const ChunkTimes& times) {
  std::vector<std::vector<Pass>> orders;
  Timeline timeline;
  for (std::int64_t rank = 0; rank < schedule.stages; ++rank) {
    orders.push_back(passes_of(schedule, rank));
    timeline.stages.emplace_back().reserve(orders.back().size());
  }
  // A microbatch goes forward through every position and then back: a chain in which each link waits for the last.
  const std::int64_t links = 2 * schedule.stages * schedule.chunks;
  std::vector<std::int64_t> links_done(slot(schedule.microbatches));
  std::vector<double> ready_at(slot(schedule.microbatches));
  const auto advance = [&](std::int64_t rank) {
    std::vector<TimedPass>& timed = timeline.stages[slot(rank)];
    const std::size_t before = timed.size();
    while (timed.size() < orders[slot(rank)].size()) {
      const Pass pass = orders[slot(rank)][timed.size()];
      const std::int64_t position = schedule.position_of(rank, pass.chunk);
      if (links_done[slot(pass.microbatch)] != (pass.is_forward ? position : links - 1 - position)) {
        break;
      }
      const PassTimes takes = times_of(times, rank, pass.chunk);
      const double start = std::max(ready_at[slot(pass.microbatch)], timed.empty() ? 0 : timed.back().end);
      timed.push_back({pass, start, start + (pass.is_forward ? takes.forward : takes.backward)});
      ready_at[slot(pass.microbatch)] = timed.back().end;
      ++links_done[slot(pass.microbatch)];
    }
    return timed.size() > before;
  };
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (std::int64_t turn = 0; turn < 2 * schedule.stages; ++turn) {
      has_moved = advance(std::min(turn, 2 * schedule.stages - 1 - turn)) || has_moved;
    }
  }
  if (std::ranges::count(links_done, links) != schedule.microbatches) {
    throw Undecided{"a number of microbatches that the pipeline schedule can run"};
  }
  timeline.length = std::ranges::max(ready_at);
  return timeline;
}

StepLength step_length(const Schedule& schedule, const ChunkTimes& times) {
  const Schedule shorter = schedule.shortened();
  const auto left_out = static_cast<double>(schedule.microbatches - shorter.microbatches);
  const double length = time_passes(shorter, times).length + left_out * std::ranges::max(stage_work(schedule, times));
  return {length, bubble_of(schedule, times, length)};
}

}  // namespace trainplan
