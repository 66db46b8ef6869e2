#include "plan/timeline.hpp"

#include <algorithm>
#include <cstdint>

namespace trainplan {
namespace {

std::size_t slot(std::int64_t number) {
  return static_cast<std::size_t>(number);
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
