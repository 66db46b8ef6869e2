#include "plan/time/step.hpp"

#include <algorithm>
#include <cmath>

#include "flags/handles.hpp"
#include "job/rampup.hpp"
#include "plan/time/step_time.hpp"

namespace trainplan::timing {
namespace {

/// No measurement says how far a nominal estimate is off. It is given twice the range.
constexpr double k_nominal_widening = 2;
/// Routing differs from run to run, and few of the measured runs have experts.
constexpr double k_expert_widening = 1.25;

/// A chip's own arithmetic or efficiency is the user's figure, but a network is priced as the calibration's were.
bool is_calibrated(const Device& device, const Chip& chip, const memory::Workload& work) {
  return chip.is_calibrated && !work.has_fp8 && std::ranges::none_of(device.assumed, [](const Assumed& own) {
           return own.figure->nominal == &Machine::flops;
         });
}

double spread_of(const Machine& machine, const memory::Workload& work, Step::Basis basis) {
  return std::pow(machine.reached.spread, (work.experts.count > 0 ? k_expert_widening : 1) *
                                            (basis == Step::Basis::nominal ? k_nominal_widening : 1));
}

double samples_in_run(Reader& c, double batch) {
  return c.on(flag::train_samples) ? c[flag::train_samples].real() : c[flag::train_iters].real() * batch;
}

}  // namespace

std::string_view name_of(Step::Basis basis) {
  return basis == Step::Basis::anchored ? "anchored" : basis == Step::Basis::calibrated ? "calibrated" : "nominal";
}

Step step_of(Reader& c, const Device& device, const model::Model& model, const memory::Estimate& estimate) {
  const Machine machine = machine_for(c, device);
  StepTime time = step_time(machine, execution_of(c), model, estimate);
  const double pace = device.anchor.time.value_or(1);
  Step step{.basis = device.anchor.time                                                ? Step::Basis::anchored
                     : is_calibrated(device, device.chip_on(c.stack()), estimate.work) ? Step::Basis::calibrated
                                                                                       : Step::Basis::nominal,
            .chunks = std::move(time.chunks)};
  step.seconds.add(time.seconds, pace);
  for (std::vector<PassTimes>& stage : step.chunks) {
    for (PassTimes& chunk : stage) {
      chunk = {pace * chunk.forward, pace * chunk.backward};
    }
  }
  const double seconds = step.seconds.total();
  const double spread = spread_of(machine, estimate.work, step.basis);
  step.low_seconds = seconds / spread;
  step.high_seconds = seconds * spread;
  const double batch = static_cast<double>(estimate.schedule.microbatches) * features::rampup::pass_size(c).real();
  step.tokens_per_second = batch * estimate.work.sequence / seconds;
  step.mfu = time.model_flops / seconds / machine.flops;
  step.total_seconds = decided([&] { return samples_in_run(c, batch) / batch * seconds; });
  return step;
}

}  // namespace trainplan::timing
