#include <fmt/core.h>

#include "verify/consistency/parts.hpp"

namespace trainplan::verify {
namespace {

void compare_estimate(const PlanValue& memory, const PlanValue& device) {
  const PlanValue peak = memory["peak_bytes"];
  if (memory["breakdown"].exists()) {
    double sum = 0;
    for (const PlanValue& part : memory["breakdown"].members()) {
      sum += part.number();
    }
    require_number(peak, sum, "the sum of its breakdown");
  }
  if (memory["allocated_bytes"].number() > peak.number()) {
    memory["allocated_bytes"].refuse("at most peak_bytes");
  }
  if (device.is_known()) {
    const double headroom = device["usable_bytes"].number() - peak.number();
    require_number(memory["headroom_bytes"], headroom, "what the peak leaves of device.usable_bytes");
    if ((memory["fit"].text() == "too_large") != (headroom < 0)) {
      memory["fit"].refuse(
        fmt::format("{}, since headroom_bytes is {}", headroom < 0 ? "too_large" : "fits or tight", headroom));
    }
  }
}

}  // namespace

void require_consistent_memory(const Plan& plan) {
  const PlanValue device = plan["device"];
  if (device.is_known()) {
    where_known([&] {
      const double reserved = device["communication_bytes"].number() + device["runtime_bytes"].number();
      require_number(device["usable_bytes"], device["memory_bytes"].number() - reserved,
                     "what communication and the runtime leave");
    });
  }
  where_known([&] {
    for (const PlanValue& stage : plan["stages"].items()) {
      if (stage["memory"].is_known()) {
        where_known([&] { compare_estimate(stage["memory"], device); });
      }
    }
  });
}

}  // namespace trainplan::verify
