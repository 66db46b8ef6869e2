#include "verify/numeric/adamw.hpp"

#include <cmath>

namespace trainplan::verify {

std::array<float, 7> AdamwSettings::scalars() const {
  const auto power = [&](double beta) { return static_cast<float>(std::pow(beta, number - 1)); };
  return {power(beta1), power(beta2), learning_rate, weight_decay, beta1, beta2, epsilon};
}

void apply_adamw(const AdamwSettings& settings, std::span<const float> gradient, std::span<float> parameter,
                 std::span<float> exp_avg, std::span<float> exp_avg_sq) {
  const auto [beta1_power, beta2_power, learning_rate, weight_decay, beta1, beta2, epsilon] = settings.scalars();
  const float step_size = learning_rate / (1 - (beta1_power * beta1));
  const float second_share = 1 - (beta2_power * beta2);
  const float decay = 1 - (learning_rate * weight_decay);
  for (std::size_t at = 0; at < parameter.size(); ++at) {
    exp_avg[at] = (beta1 * exp_avg[at]) + ((1 - beta1) * gradient[at]);
    exp_avg_sq[at] = (beta2 * exp_avg_sq[at]) + ((1 - beta2) * gradient[at] * gradient[at]);
    const float deviation = std::sqrt(exp_avg_sq[at] / second_share) + epsilon;
    parameter[at] = (parameter[at] * decay) - (step_size * exp_avg[at] / deviation);
  }
}

}  // namespace trainplan::verify
