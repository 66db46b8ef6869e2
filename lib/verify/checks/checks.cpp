#include "verify/checks/checks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include "base/text.hpp"

namespace trainplan::verify {
namespace {

struct Feature {
  const char* name;
  void (*add)(const Context&, Suites&);
  bool uses_hans = false;
};

constexpr std::array<Feature, 6> k_features = {{
  {"compress-activation", add_activation_compression, true},
  {"compress-dense", add_dense_compression, true},
  {"compress-optimizer", add_optimizer_compression, true},
  {"swap-attention", add_swap_attention},
  {"tp-2d", add_tp_2d},
  {"disable-gloo-group", add_sliced_state_exchange},
}};

/// A missing argument counts as off, because stacks differ, so a damaged plan could pass with nothing verified.
void require_argument(const Plan& plan, const Feature& feature) {
  const PlanValue argument = plan.arg(replace_all(feature.name, "-", "_"));
  if (!argument.exists() && plan["features"].is_known() &&
      std::ranges::count(plan["features"].items(), feature.name, &PlanValue::text) > 0) {
    argument.refuse(fmt::format("there, since `features` lists {}", feature.name));
  }
}

}  // namespace

Suites suites_for_plan(const Context& context) {
  Suites suites;
  bool uses_hans = false;
  for (const Feature& feature : k_features) {
    const std::size_t before = suites.size();
    try {
      require_argument(context.plan, feature);
      feature.add(context, suites);
    } catch (const UnknownValue& unknown) {
      suites.resize(before);
      suites.push_back(skipped_suite(feature.name, fmt::format("the plan does not know {}", unknown.path)));
    }
    uses_hans |= feature.uses_hans && suites.size() > before;
  }
  if (uses_hans) {
    add_hans_operators(context.hardware, suites);
  }
  return suites;
}

}  // namespace trainplan::verify
