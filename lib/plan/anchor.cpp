#include "plan/anchor.hpp"

#include <algorithm>
#include <cmath>

#include "flags/handles.hpp"
#include "job/rampup.hpp"
#include "plan/memory/assessment.hpp"
#include "plan/memory/budget.hpp"
#include "plan/time/step.hpp"

namespace trainplan {
namespace {

/// A job's first samples can be shorter than its later ones, so a run lowers the estimate only a little.
constexpr double k_least_activation_factor = 0.9;
constexpr double k_most_activation_factor = 8;
constexpr int k_bisections = 14;
/// A peak in the optimizer's step says nothing of the activations unless it is missed by more than this share.
constexpr double k_state_error = 0.05;
/// What PyTorch does not see of a device.
constexpr double k_hidden_npu_gib = 3;
constexpr double k_hidden_gpu_gib = 0.9;

/// That one figure of one stage was this high.
struct Observation {
  std::size_t stage = 0;
  std::int64_t StageMemory::* figure = &StageMemory::peak_bytes;
  double bytes = 0;
};

std::vector<Observation> observations_in(const log::Run& run, Reader& c, const memory::Estimate& estimate,
                                         const Device& device) {
  std::vector<Observation> seen;
  const memory::Degrees& split = estimate.work.split;
  const auto stride = std::llround(split.tp * split.cp * (c.on(flag::use_tp_pp_dp_mapping) ? 1 : split.dp));
  for (const auto& [rank, iterations, bytes] : run.peaks) {
    const auto stage = static_cast<std::size_t>(rank / stride) % estimate.stages.size();
    const auto figure = iterations == 1 ? &StageMemory::first_step_peak_bytes : &StageMemory::peak_bytes;
    // Far less than the weights is no device's count.
    if (bytes > estimate.stages[stage].state.weights) {
      seen.push_back({stage, figure, bytes});
    }
  }
  // If the job held less than half, something else took the device.
  if (const auto& failed = run.out_of_memory; failed && failed->needed_bytes > failed->capacity_bytes / 2) {
    const double usable = static_cast<double>(budget_for(c, device).usable_bytes());
    const bool is_that_device = usable < failed->capacity_bytes;
    const double needed = std::max(failed->needed_bytes, is_that_device ? usable + memory::k_mib : 0);
    // That is only the least that it needed.
    const std::size_t fullest = estimate.fullest();
    seen.push_back({fullest, &StageMemory::peak_bytes,
                    std::max(needed, static_cast<double>(estimate.stages[fullest].memory.peak_bytes))});
  }
  return seen;
}

/// The least factor with which no stage is estimated below what was seen.
std::optional<double> activation_factor(const log::Run& run, Reader& c, const memory::Estimate& estimate,
                                        Device device) {
  const auto estimate_with = [&](double factor) {
    device.anchor.activations = factor;
    return memory::assess(c, device).estimate.value_or(estimate);
  };
  std::vector<Observation> seen = observations_in(run, c, estimate, device);
  const memory::Estimate lowest = estimate_with(k_least_activation_factor);
  std::erase_if(seen, [&](const Observation& one) {
    const std::int64_t bytes = estimate.stages[one.stage].memory.*one.figure;
    const bool is_in_optimizer = bytes == lowest.stages[one.stage].memory.*one.figure;
    return is_in_optimizer && one.bytes < (1 + k_state_error) * static_cast<double>(bytes);
  });
  if (seen.empty()) {
    return std::nullopt;
  }
  double low = k_least_activation_factor;
  double high = k_most_activation_factor;
  for (int round = 0; round < k_bisections; ++round) {
    const double middle = std::sqrt(low * high);
    const memory::Estimate tried = estimate_with(middle);
    const bool is_enough = std::ranges::all_of(seen, [&](const Observation& one) {
      return static_cast<double>(tried.stages[one.stage].memory.*one.figure) >= one.bytes;
    });
    (is_enough ? high : low) = middle;
  }
  return high;
}

}  // namespace

Anchor anchor_to(const log::Run& run, const Checked& job, Device device) {
  Reader c(job.resolution);
  device.anchor = {};
  const memory::Assessment found = memory::assess(c, device);
  if (!found.estimate) {
    return {};
  }
  Anchor anchor;
  // The estimate is for the batch that a ramp-up ends with.
  if (run.step_seconds) {
    decided([&] {
      if (run.step_batch == 0 || run.step_batch == features::rampup::final_batch(c)) {
        anchor.time = *run.step_seconds / timing::step_of(c, device, found.model, *found.estimate).seconds.total();
      }
      return true;
    });
  }
  anchor.activations = decided([&] {
                         return activation_factor(run, c, *found.estimate, device);
                       }).value_or(std::nullopt);
  return anchor;
}

std::optional<Device> device_in(const log::Run& run) {
  if (!run.out_of_memory || run.out_of_memory->capacity_bytes < memory::k_gib) {
    return std::nullopt;
  }
  const double hidden = (run.out_of_memory->is_npu ? k_hidden_npu_gib : k_hidden_gpu_gib) * memory::k_gib;
  return Device{
    .memory_bytes = std::llround(std::min(run.out_of_memory->capacity_bytes, 65536 * memory::k_gib) + hidden)};
}

}  // namespace trainplan
