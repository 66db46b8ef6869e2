#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "verify/consistency/parts.hpp"

namespace trainplan::verify {
namespace {

/// The features that only the flag of their own name turns on, and whose flag no validator turns off again.
constexpr std::string_view k_switched_features = R"(
  balanced-moe-experts compress-activation compress-dense compress-optimizer disable-gloo-group fix-router
  hccl-group-buffer-adaptive moe-allgather-overlap-comm moe-alltoall-mc2 moe-alltoall-overlap-comm moe-fb-overlap
  moe-grouped-gemm moe-tp-extend-ep moe-zero-memory noop-layers npu-deterministic op-cal-tflops optimize-send-recv-comm
  recompute-activation-function recompute-in-bubble recompute-norm reset-attention-mask reset-bucket-group-order
  reuse-fp32-param smart-swap swap-attention swap-layer-input swap-optimizer tp-2d unaligned-linear
)";

void compare_with_flags(const Plan& plan) {
  for (const std::string_view feature : split_words(k_switched_features)) {
    where_known([&] {
      if (plan.installs(feature) && !plan.asks_for(feature)) {
        plan.flag_of(feature).refuse(fmt::format("on, since `features` lists {}", feature));
      }
    });
  }
}

/// MindSpeed installs these at level 2. Below that, or where it is a fork's own, a flag may be on without its feature.
void compare_with_stack(const Plan& plan) {
  const std::string& stack = plan["stack"].text();
  const PlanValue level = plan.arg("optimization_level");
  for (const std::string_view feature : {"compress-activation", "compress-dense", "compress-optimizer",
                                         "swap-attention", "tp-2d", "disable-gloo-group"}) {
    const bool is_in_stack = stack == "mindspeed" || (stack == "mindspeed-llm" && !feature.starts_with("compress-"));
    where_known([&] {
      if (plan.installs(feature) && plan.is_below_level_2()) {
        level.refuse(fmt::format("2, since `features` lists {}", feature));
      }
      if (!plan.installs(feature) && is_in_stack && plan.asks_for(feature) && level.number() >= 2) {
        plan.flag_of(feature).refuse(fmt::format("off, since `features` does not list {}", feature));
      }
    });
  }
}

void compare_with_patches(const Plan& plan) {
  for (const PlanValue& patch : plan["patches"].items()) {
    if (!plan.installs(patch["feature"].text())) {
      patch["feature"].refuse("one of `features`");
    }
  }
}

void compare_with_requirements(const Plan& plan) {
  const std::vector<PlanValue> required = plan["requires"].items();
  for (const std::string_view feature : {"compress-activation", "compress-dense", "compress-optimizer"}) {
    for (const std::string_view name : {"torch_npu.npu_hans_encode", "torch_npu.npu_hans_decode"}) {
      if (plan.installs(feature) && std::ranges::count(required, name, &PlanValue::text) == 0) {
        plan["requires"].refuse(fmt::format("one with {}, since `features` lists {}", name, feature));
      }
    }
  }
}

void compare_with_optimizer(const Plan& plan) {
  struct Choice {
    std::string_view optimizer_class;
    std::string_view argument;
    std::string_view value;
  };
  constexpr std::array<Choice, 6> k_choices = {{
    {"AdamW", "optimizer", "adam"},
    {"AdamW", "optimizer_selection", "fused_adamw"},
    {"FusedTorchAdamW", "optimizer_selection", "fused_torch_adamw"},
    {"FusedEmaAdamW", "optimizer_selection", "fused_ema_adamw"},
    {"SGD", "optimizer", "sgd"},
    {"FusedSGD", "optimizer", "sgd"},
  }};
  const std::string& built = plan["optimizer"]["class"].text();
  for (const auto& [optimizer_class, argument, value] : k_choices) {
    if (built == optimizer_class && plan.arg(argument).is_known() && plan.arg(argument).text() != value) {
      plan.arg(argument).refuse(fmt::format("{}, since optimizer.class is {}", value, built));
    }
  }
}

}  // namespace

void require_consistent_features(const Plan& plan) {
  for (const auto compare : {compare_with_flags, compare_with_stack, compare_with_patches, compare_with_requirements,
                             compare_with_optimizer}) {
    where_known([&] { compare(plan); });
  }
}

}  // namespace trainplan::verify
