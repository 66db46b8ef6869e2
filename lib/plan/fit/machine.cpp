#include "plan/fit/machine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "plan/launch_command.hpp"

namespace trainplan::fit {
namespace {

constexpr Assumption k_assumptions[] = {
  {"flops", "TFLOP/s", 1e12, 0.001, 1e6, &Machine::flops},
  {"matmul-efficiency", "%", 0.01, 1, 100, &Machine::matmul_efficiency},
  {"attention-efficiency", "%", 0.01, 1, 100, &Machine::attention_efficiency},
  {"memory-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::memory_bandwidth},
  {"node-size", "devices", 1, 1, 1e6, &Machine::node_size},
  {"node-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::node_bandwidth},
  {"network-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::network_bandwidth},
  {"host-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::host_bandwidth},
  {"link-efficiency", "%", 0.01, 1, 100, &Machine::link_efficiency},
  {"latency", "us", 1e-6, 0, 1e6, &Machine::latency},
  {"overlap", "%", 0.01, 0, 100, &Machine::overlap},
  {"codec-bandwidth", "GB/s", 1e9, 0.001, 1e6, &Machine::codec_bandwidth},
  {"host-memory", "GiB", 1 << 30, 0, 1e6, &Machine::host_memory},
};

}  // namespace

std::span<const Assumption> assumptions() {
  return k_assumptions;
}

Machine machine_for(const DeviceRates& rates, const Cluster& cluster) {
  const std::int64_t per_node = devices_per_node(cluster, cluster.world_size.value_or(rates.devices_per_node), rates);
  return {.flops = rates.flops,
          .memory_bandwidth = rates.memory_bandwidth,
          .node_size = static_cast<double>(std::clamp<std::int64_t>(per_node, 1, rates.devices_per_node)),
          .node_bandwidth = rates.node_bandwidth,
          .network_bandwidth = rates.network_bandwidth,
          .host_bandwidth = rates.host_bandwidth,
          .mesh_links = rates.is_mesh ? static_cast<double>(rates.devices_per_node - 1) : 0};
}

void assume(Machine& machine, std::string_view assignment) {
  const std::string_view name = assignment.substr(0, assignment.find('='));
  const auto* known = std::ranges::find(k_assumptions, replace_all(name, "_", "-"), &Assumption::name);
  if (known == std::end(k_assumptions)) {
    std::vector<std::string> names;
    for (const Assumption& assumption : k_assumptions) {
      names.emplace_back(assumption.name);
    }
    throw Error(fmt::format("--assume: there is no figure '{}'; choose {}", abridged(name), join_prose(names, "or")));
  }
  const std::string_view text = assignment.substr(std::min(assignment.size(), name.size() + 1));
  const double number = parse_python_float(text).value_or(-1);
  const bool is_count = known->figure == &Machine::node_size;
  if (std::isnan(number) || number < known->least || number > known->most ||
      (is_count && number != std::floor(number))) {
    throw Error(fmt::format("--assume {} takes a {} from {:g} to {:.0f} ({}), not '{}'", known->name,
                            is_count ? "whole number" : "number", known->least, known->most, known->unit,
                            abridged(text)));
  }
  machine.*known->figure = number * known->unit_size;
}

}  // namespace trainplan::fit
