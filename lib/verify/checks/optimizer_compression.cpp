#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "verify/checks/checks.hpp"
#include "verify/checks/compressed.hpp"
#include "verify/numeric/random.hpp"

namespace trainplan::verify {
namespace {

constexpr std::size_t k_scaled_adamw_elements = std::size_t{1} << 18;
constexpr double k_second_moment_fixed_ratio = 0.4;
/// MindSpeed counts a fresh pdf on the first three steps, so three more run on a stale one.
constexpr int k_fresh_pdf_steps = 3;
constexpr int k_adamw_steps = 6;
/// The plan's rate changes with its schedule, and a tiny one would lose the update in the parameter's rounding.
constexpr float k_learning_rate = 0.01F;

Bytes fp32_vector(std::uint64_t seed, double deviation, std::size_t elements, double mean = 0) {
  return RandomMatrix{seed, Dtype::fp32, deviation, mean}.bytes({0, 1}, {0, elements});
}

/// One step from a warm state, against the formula in double precision.
void check_adamw(Rank& rank, AdamwStep step, std::size_t elements) {
  Device& device = rank.device();
  step.number = 10;
  step.parameter = device.upload(fp32_vector(1, 0.02, elements));
  step.exp_avg = device.upload(fp32_vector(2, 1e-3, elements));
  step.exp_avg_sq = device.upload(fp32_vector(3, 1e-7, elements, 1e-6));
  step.gradient = device.upload(fp32_vector(4, 1e-3, elements));
  const auto floats = [&](const Buffer& buffer) { return widen(Dtype::fp32, device.read(buffer)); };
  const auto doubles = [&](const Buffer& buffer) {
    const std::vector<float> values = floats(buffer);
    return std::vector<double>(values.begin(), values.end());
  };
  std::vector<double> parameter = doubles(step.parameter);
  std::vector<double> first = doubles(step.exp_avg);
  std::vector<double> second = doubles(step.exp_avg_sq);
  const std::vector<double> gradient = doubles(step.gradient);
  device.adamw(step);
  rank.finish("the AdamW step");

  const double beta1 = step.beta1;
  const double beta2 = step.beta2;
  const double first_share = 1 - std::pow(beta1, step.number);
  const double second_share = 1 - std::pow(beta2, step.number);
  for (std::size_t at = 0; at < elements; ++at) {
    first[at] = (beta1 * first[at]) + ((1 - beta1) * gradient[at]);
    second[at] = (beta2 * second[at]) + ((1 - beta2) * gradient[at] * gradient[at]);
    const double direction = first[at] / first_share / (std::sqrt(second[at] / second_share) + step.epsilon);
    parameter[at] -= step.learning_rate * (direction + (step.weight_decay * parameter[at]));
  }
  const double allowed = 32 * unit_roundoff(Dtype::fp32);
  // Subtracting a power of beta from 1 magnifies its rounding error.
  rank.finding.expect_close("the parameter", floats(step.parameter), parameter, root_mean_square(parameter),
                            allowed / std::min(first_share, second_share));
  rank.finding.expect_close("exp_avg", floats(step.exp_avg), first, root_mean_square(first), allowed);
  rank.finding.expect_close("exp_avg_sq", floats(step.exp_avg_sq), second, root_mean_square(second), allowed);
}

/// A moment that exists only in compressed form between steps.
class CompressedMoment {
public:
  CompressedMoment(Device& device, std::size_t elements, double fixed_ratio)
      : layout{Dtype::fp32, elements, fixed_ratio}, parts(layout.allocate(device)), m_device(device) {
    store(device.upload(Bytes(layout.tensor_bytes())), true);
  }

  void store(const Buffer& moment, bool statistic) const { m_device.hans_encode(moment, statistic, parts); }

  Buffer restore() const {
    Buffer moment = m_device.allocate_poisoned(layout.tensor_bytes());
    m_device.hans_decode(parts, moment);
    return moment;
  }

  const CompressedLayout layout;
  const HansBuffers parts;

private:
  Device& m_device;
};

void check_compressed_steps(Rank& rank, AdamwStep plain, std::size_t elements) {
  Device& device = rank.device();
  AdamwStep packed = plain;
  plain.parameter = device.upload(fp32_vector(rank.number(), 0.02, elements));
  packed.parameter = device.upload(device.read(plain.parameter));
  plain.exp_avg = device.upload(Bytes(plain.parameter->bytes));
  plain.exp_avg_sq = device.upload(Bytes(plain.parameter->bytes));
  const CompressedMoment first(device, elements, k_default_fixed_ratio);
  const CompressedMoment second(device, elements, k_second_moment_fixed_ratio);

  for (int number = 1; number <= k_adamw_steps; ++number) {
    plain.number = packed.number = number;
    // Growing gradients make the pdf go stale.
    plain.gradient = packed.gradient = device.upload(fp32_vector(1000 + number, 1e-4 * number * number, elements));
    device.adamw(plain);
    packed.exp_avg = first.restore();
    packed.exp_avg_sq = second.restore();
    device.adamw(packed);
    first.store(packed.exp_avg, number <= k_fresh_pdf_steps);
    second.store(packed.exp_avg_sq, number <= k_fresh_pdf_steps);
    rank.finish(fmt::format("step {}", number));
    rank.finding.expect_identical(fmt::format("the parameter after step {}", number), Dtype::fp32,
                                  device.read(packed.parameter), device.read(plain.parameter));
    // The later steps drift much faster than a job's, so their sizes would mislead.
    if (number == k_fresh_pdf_steps) {
      add_size_figures(rank, first.layout, first.parts, "exp_avg_");
      add_size_figures(rank, second.layout, second.parts, "exp_avg_sq_");
    }
  }
  packed.exp_avg = first.restore();
  packed.exp_avg_sq = second.restore();
  rank.finish("the last decoding");
  rank.finding.expect_identical("exp_avg", Dtype::fp32, device.read(packed.exp_avg), device.read(plain.exp_avg));
  rank.finding.expect_identical("exp_avg_sq", Dtype::fp32, device.read(packed.exp_avg_sq),
                                device.read(plain.exp_avg_sq));
}

}  // namespace

void add_optimizer_compression(const Context& context, Suites& suites) {
  const Plan& plan = context.plan;
  if (const std::string& optimizer = plan["optimizer"]["class"].text(); optimizer != "AdamW") {
    suites.push_back(
      inactive_suite("compress-optimizer",
                     fmt::format("it patches MindSpeed's AdamW, and the optimizer is {:?}", abridged(optimizer))));
    return;
  }
  const AdamwStep settings{{.learning_rate = k_learning_rate,
                            .beta1 = static_cast<float>(plan.arg("adam_beta1").real(0, 1)),
                            .beta2 = static_cast<float>(plan.arg("adam_beta2").real(0, 1)),
                            .weight_decay = static_cast<float>(plan.arg("weight_decay").real(0, 100)),
                            .epsilon = static_cast<float>(plan.arg("adam_eps").real(0, 100))}};
  // A layer's largest weight. The main copy and the moments are fp32 whatever the model's type.
  const std::size_t real_elements = std::max<std::size_t>(
    context.hidden() * std::max(context.fc1_width(), context.qkv_width()) / plan.degree("tp"), 1);
  const auto shape = [&](std::size_t size) {
    return fmt::format("fp32, {} elements", size_against_plan(size, real_elements));
  };
  const std::size_t sample = context.scaled(real_elements, k_scaled_adamw_elements, hans::k_tile_elements);
  suites.push_back(
    {.checks = {{"compress-optimizer/adamw", fmt::format("{}, by {}", shape(sample), context.hardware.adamw_kernel()),
                 [=](Rank& rank) { check_adamw(rank, settings, sample); }}},
     .abilities = {Ability::adamw},
     .device_bytes = 16 * as_real(sample),
     .host_bytes = 60 * as_real(sample)});

  const std::string name = "compress-optimizer/steps";
  if (!hans::is_encodable(real_elements) || real_elements == hans::k_core_elements) {
    suites.push_back(
      skipped_suite(name, fmt::format("MindSpeed leaves the moments of a layer's largest weight as they are: "
                                      "its {} elements are not a multiple of 64 above 32768",
                                      real_elements)));
    return;
  }
  const std::size_t elements = context.scaled(real_elements, k_scaled_hans_elements, hans::k_tile_elements);
  suites.push_back(compression_suite({name, fmt::format("{}, {} steps", shape(elements), k_adamw_steps),
                                      [=](Rank& rank) { check_compressed_steps(rank, settings, elements); }},
                                     {Dtype::fp32, checked_hans_elements(elements, name)}, 4));
  suites.back().abilities.push_back(Ability::adamw);
}

}  // namespace trainplan::verify
