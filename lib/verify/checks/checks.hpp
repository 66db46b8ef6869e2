#pragma once

#include "verify/checks/context.hpp"
#include "verify/input/tensor_file.hpp"

namespace trainplan::verify {

using Suites = std::vector<Suite>;

/// The checks of every feature that the plan turns on. Throws Error if the plan is damaged.
Suites suites_for_plan(const Context& context);
/// Compresses and restores a user's tensor. Throws Error if HANS does not take it.
Suite suite_for_tensor(Tensor tensor, double fixed_ratio, const Hardware& hardware);

/// Each of these is for a feature that the plan installs.
void add_activation_compression(const Context& context, Suites& suites);
void add_dense_compression(const Context& context, Suites& suites);
void add_optimizer_compression(const Context& context, Suites& suites);
void add_swap_attention(const Context& context, Suites& suites);
void add_tp_2d(const Context& context, Suites& suites);
void add_sliced_state_exchange(const Context& context, Suites& suites);

/// The operators by themselves, on the inputs that are hardest for them.
void add_hans_operators(const Hardware& hardware, Suites& suites);

inline Suite skipped_suite(std::string name, std::string reason) {
  return {.checks = {{.name = std::move(name), .skip_reason = std::move(reason)}}};
}

/// For a feature whose flag is given, but whose kernels the job never runs.
inline Suite inactive_suite(std::string name, const std::string& cause) {
  return skipped_suite(std::move(name), "the feature is inactive in this job: " + cause);
}

}  // namespace trainplan::verify
