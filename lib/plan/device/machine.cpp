#include "plan/device/machine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

constexpr Assumption k_assumptions[] = {
  {"flops", "TFLOP/s", 1e12, 0.001, 1e6, &Machine::flops},
  {"fp8-speedup", "times", 1, 0.1, 10, &Machine::fp8_speedup},
  {"memory-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::memory_bandwidth},
  {"node-size", "devices", 1, 1, 1e6, &Machine::node_size},
  {"node-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::node_bandwidth},
  {"mesh-links", "links", 1, 0, 1e6, &Machine::mesh_links},
  {"network-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::network_bandwidth},
  {"host-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::host_bandwidth},
  {"codec-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::codec_bandwidth},
  {"host-memory", "GiB", 1 << 30, 0, 1e6, &Machine::host_memory},
  {"matmul-efficiency", "%", 0.01, 1, 100, nullptr, &Efficiencies::matmul},
  {"attention-efficiency", "%", 0.01, 1, 100, nullptr, &Efficiencies::attention},
  {"matmul-ramp", "rows", 1, 0, 1e6, nullptr, &Efficiencies::matmul_ramp},
  {"memory-efficiency", "%", 0.01, 1, 100, nullptr, &Efficiencies::memory},
  {"link-efficiency", "%", 0.01, 1, 100, nullptr, &Efficiencies::link},
  {"network-efficiency", "%", 0.01, 1, 100, nullptr, &Efficiencies::network},
  {"host-efficiency", "%", 0.01, 1, 100, nullptr, &Efficiencies::host},
  {"launch", "us", 1e-6, 0, 1e6, nullptr, &Efficiencies::launch},
  {"latency", "us", 1e-6, 0, 1e6, nullptr, &Efficiencies::latency},
  {"overlap", "%", 0.01, 0, 100, nullptr, &Efficiencies::overlap},
  {"expert-imbalance", "%", 0.01, 0, 1e4, nullptr, &Efficiencies::imbalance},
  {"deterministic-attention", "times", 1, 0.1, 100, nullptr, &Efficiencies::determinism},
};

}  // namespace

std::span<const Assumption> assumptions() {
  return k_assumptions;
}

Assumed assumed(std::string_view name, std::string_view value) {
  const auto* known = std::ranges::find(k_assumptions, replace_all(name, "_", "-"), &Assumption::name);
  if (known == std::end(k_assumptions)) {
    std::vector<std::string> names;
    for (const Assumption& assumption : k_assumptions) {
      names.emplace_back(assumption.name);
    }
    throw Error(fmt::format("'{}' is no figure; choose {}", abridged(name), join_prose(names, "or")));
  }
  const double number = parse_python_float(value).value_or(-1);
  const bool is_count = known->nominal == &Machine::node_size || known->nominal == &Machine::mesh_links;
  if (std::isnan(number) || number < known->least || number > known->most ||
      (is_count && number != std::floor(number))) {
    throw Error(fmt::format("{} takes a {} from {:g} to {:.0f} ({}), not '{}'", known->name,
                            is_count ? "whole number" : "number", known->least, known->most, known->unit,
                            abridged(value)));
  }
  return {known, number * known->unit_size};
}

}  // namespace trainplan
