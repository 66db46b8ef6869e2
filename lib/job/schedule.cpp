#include "job/schedule.hpp"

#include <algorithm>
#include <array>

#include "flags/handles.hpp"
#include "job/placement.hpp"
#include "job/rampup.hpp"

namespace trainplan {
namespace {

constexpr std::int64_t k_most_forward_passes = 2'000'000;

Pass make_pass(bool is_forward, std::int64_t microbatch, std::int64_t chunk) {
  return {is_forward, static_cast<std::int32_t>(microbatch), static_cast<std::int32_t>(chunk)};
}

/// The forward passes that a rank runs before it takes forward and backward passes in turn. Not for DualPipeV.
std::int64_t warmup_passes(const Schedule& schedule, std::int64_t pp_rank) {
  const std::int64_t stages_after = schedule.stages - pp_rank - 1;
  return std::min(schedule.microbatches * schedule.chunks,
                  schedule.kind == Schedule::Kind::interleaved
                    ? 2 * stages_after + (schedule.chunks - 1) * schedule.group + schedule.extra_warmup
                    : stages_after);
}

/// Megatron's two schedules: a warm-up, then a forward and a backward pass in turn, then the backward passes left.
std::vector<Pass> megatron_passes(const Schedule& schedule, std::int64_t pp_rank) {
  const std::int64_t group = schedule.kind == Schedule::Kind::interleaved ? schedule.group : schedule.microbatches;
  const std::int64_t total = schedule.microbatches * schedule.chunks;
  const std::int64_t warmup = warmup_passes(schedule, pp_rank);
  const auto numbered = [&](bool is_forward, std::int64_t number) {
    const std::int64_t first = number / (group * schedule.chunks) * group;
    const std::int64_t size = std::min(group, schedule.microbatches - first);
    const std::int64_t offset = number - first * schedule.chunks;
    return make_pass(is_forward, first + offset % size,
                     is_forward ? offset / size : schedule.chunks - 1 - offset / size);
  };
  std::vector<Pass> passes;
  passes.reserve(static_cast<std::size_t>(2 * total));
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
  const auto forward = [&](std::size_t chunk) {
    if (started.at(chunk) < schedule.microbatches) {
      passes.push_back(make_pass(true, started.at(chunk)++, static_cast<std::int64_t>(chunk)));
    }
  };
  const auto backward = [&](std::size_t chunk) {
    if (finished.at(chunk) < started.at(chunk)) {
      passes.push_back(make_pass(false, finished.at(chunk)++, static_cast<std::int64_t>(chunk)));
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
  for (std::size_t chunk = 0; std::ssize(passes) < 4 * schedule.microbatches; chunk = 1 - chunk) {
    forward(chunk);
    backward(1 - chunk);
  }
  return passes;
}

}  // namespace

std::int64_t Schedule::fewest_microbatches() const {
  return kind == Kind::dualpipev ? 2 * stages - 1 : group;
}

bool Schedule::has_short_last_group() const {
  const std::int64_t left_over = microbatches % group;
  return microbatches > group && left_over > 0 && left_over < stages;
}

std::int64_t Schedule::most_in_flight(std::int64_t pp_rank) const {
  const std::int64_t most = kind == Kind::dualpipev ? 2 * stages + 1 : warmup_passes(*this, pp_rank) + 1;
  return std::min(most, microbatches * chunks);
}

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

Schedule::Kind schedule_kind(Reader& c) {
  if (uses_dualpipev(c)) {
    return Schedule::Kind::dualpipev;
  }
  return has_virtual_stages(c) ? Schedule::Kind::interleaved : Schedule::Kind::one_f_one_b;
}

bool runs_megatron_interleaving(Reader& c) {
  const Flag others[] = {flag::moe_fb_overlap,       flag::recompute_in_bubble,
                         flag::recompute_in_advance, flag::use_multiparameter_pipeline_model_parallel,
                         flag::dist_train,           flag::layerwise_disaggregated_training};
  return has_virtual_stages(c) && std::ranges::none_of(others, [&c](Flag other) { return is_enabled_by(c, other); });
}

Int microbatch_group_size(Reader& c) {
  // Every schedule of MindSpeed's is a copy of an older Megatron's, whose groups always have the default size. That
  // holds for TP-2D's too, and for RiPipe's, which stays installed when the validator clears its flag.
  const bool reads_flag = c.has(flag::microbatch_group_size_per_vp_stage) && runs_megatron_interleaving(c) &&
                          !is_enabled_by(c, flag::tp_2d) && !c.is_installed(feature::recompute_in_advance);
  return c[reads_flag ? flag::microbatch_group_size_per_vp_stage : flag::pipeline_model_parallel_size];
}

Schedule schedule_of(Reader& c) {
  if (c.on(flag::layerwise_disaggregated_training)) {
    throw Undecided{"a pipeline other than the U-shaped split"};
  }
  Schedule schedule{.kind = schedule_kind(c),
                    .stages = c[flag::pipeline_model_parallel_size].value(),
                    .chunks = chunks_in_stage(c).value(),
                    .microbatches = features::rampup::final_microbatches(c).value()};
  if (schedule.kind == Schedule::Kind::interleaved) {
    schedule.group = std::min(microbatch_group_size(c).value(), std::max(schedule.microbatches, schedule.stages));
    // Overlapping a forward pass with a backward pass takes one more of them in flight.
    schedule.extra_warmup = c.on(flag::moe_fb_overlap) || c.on(flag::overlap_moe_expert_parallel_comm) ? 1 : 0;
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

}  // namespace trainplan
