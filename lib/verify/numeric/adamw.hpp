#pragma once

#include <array>
#include <span>

namespace trainplan::verify {

struct AdamwSettings {
  /// The step, counted from 1.
  int number = 1;
  float learning_rate = 0;
  float beta1 = 0;
  float beta2 = 0;
  float weight_decay = 0;
  float epsilon = 0;

  /// The scalar inputs of ApplyAdamW, in its order. The first two are the betas to the power of the steps before.
  std::array<float, 7> scalars() const;
};

/// One step in fp32, by the formula of ApplyAdamW.
void apply_adamw(const AdamwSettings& settings, std::span<const float> gradient, std::span<float> parameter,
                 std::span<float> exp_avg, std::span<float> exp_avg_sq);

}  // namespace trainplan::verify
