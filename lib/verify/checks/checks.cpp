#include "verify/checks/checks.hpp"

#include <fmt/core.h>

#include <array>
#include <utility>

namespace trainplan::verify {
namespace {

struct Feature {
  const char* name;
  void (*add)(const Context&, Suites&);
  bool uses_hans = false;
  /// Evaluation runs it too.
  bool runs_without_training = false;
};

constexpr std::array<Feature, 6> k_features = {{
  {.name = "compress-activation", .add = add_activation_compression, .uses_hans = true},
  {.name = "compress-dense", .add = add_dense_compression, .uses_hans = true},
  {.name = "compress-optimizer", .add = add_optimizer_compression, .uses_hans = true},
  {.name = "swap-attention", .add = add_swap_attention},
  {.name = "tp-2d", .add = add_tp_2d, .runs_without_training = true},
  {.name = "disable-gloo-group", .add = add_sliced_state_exchange, .runs_without_training = true},
}};

Suites suites_for_feature(const Context& context, const Feature& feature) {
  const Plan& plan = context.plan;
  Suites suites;
  try {
    if (!plan.asks_for(feature.name)) {
      return {};
    }
    if (!plan.installs(feature.name)) {
      return {inactive_suite(feature.name, plan.is_below_level_2()
                                             ? "MindSpeed installs it only at --optimization-level 2"
                                             : "this stack does not have it")};
    }
    if (!feature.runs_without_training && plan.arg("skip_train").is_on()) {
      return {inactive_suite(feature.name, "--skip-train leaves it nothing to do")};
    }
    feature.add(context, suites);
  } catch (const UnknownValue& unknown) {
    return {skipped_suite(feature.name, fmt::format("the plan does not know {}", unknown.path))};
  }
  return suites;
}

}  // namespace

Suites suites_for_plan(const Context& context) {
  Suites suites;
  bool uses_hans = false;
  for (const Feature& feature : k_features) {
    for (Suite& suite : suites_for_feature(context, feature)) {
      uses_hans |= feature.uses_hans && suite.runs();
      suites.push_back(std::move(suite));
    }
  }
  if (uses_hans) {
    add_hans_operators(context.hardware, suites);
  }
  return suites;
}

}  // namespace trainplan::verify
