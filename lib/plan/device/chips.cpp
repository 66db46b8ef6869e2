#include "plan/device/chips.hpp"

// Cores, clocks and memory of the Ascend chips are from CANN's platform files. The other rates are their makers'.

namespace trainplan {
namespace {

#include "plan/device/calibration.inc"

/// A cube core multiplies two 16 x 16 matrices in each cycle.
constexpr double cube_flops(int cores, int megahertz) {
  return 2.0 * 16 * 16 * 16 * cores * megahertz * 1e6;
}

constexpr Chip atlas_a2(std::string_view name, double gib, int cores, int megahertz) {
  return {.name = name,
          .memory_gib = gib,
          .machine = {.flops = cube_flops(cores, megahertz),
                      .memory_bandwidth = 1600e9,
                      .node_bandwidth = 196e9,
                      .network_bandwidth = 25e9,
                      .host_bandwidth = 32e9,
                      .mesh_links = 7,
                      .reached = k_ascend_a2},
          .is_calibrated = true};
}

/// A device is one die. Switches join the hosts of a super-pod.
constexpr Chip atlas_a3(std::string_view name, int cores, int megahertz, double domain = 384) {
  Chip chip = atlas_a2(name, 64, cores, megahertz);
  chip.machine.node_size = domain;
  chip.machine.mesh_links = 0;
  chip.devices_per_node = 16;
  chip.is_calibrated = false;
  return chip;
}

constexpr Chip ascend_950(std::string_view name, double gib, int cores, int megahertz) {
  return {.name = name,
          .memory_gib = gib,
          .machine = {.flops = cube_flops(cores, megahertz),
                      .memory_bandwidth = name.starts_with("Ascend950DT") ? 4000e9 : 1600e9,
                      .node_bandwidth = 1000e9,
                      .network_bandwidth = 50e9,
                      .host_bandwidth = 64e9,
                      .fp8_speedup = 2,
                      .reached = k_ascend_a2}};
}

constexpr Chip ampere(std::string_view name, double gib, double memory_bandwidth, double node_bandwidth) {
  return {.name = name,
          .memory_gib = gib,
          .machine = {.flops = 312e12,
                      .memory_bandwidth = memory_bandwidth,
                      .node_bandwidth = node_bandwidth,
                      .network_bandwidth = 25e9,
                      .host_bandwidth = 32e9,
                      .reached = k_ampere},
          .is_calibrated = true,
          .engine_workspace_mib = 4};
}

constexpr Chip hopper(std::string_view name, double gib, double memory_bandwidth, double node_bandwidth) {
  return {.name = name,
          .memory_gib = gib,
          .machine = {.flops = 989e12,
                      .memory_bandwidth = memory_bandwidth,
                      .node_bandwidth = node_bandwidth,
                      .network_bandwidth = 50e9,
                      .host_bandwidth = 64e9,
                      .fp8_speedup = 2,
                      .reached = k_hopper},
          .is_calibrated = true,
          .blas_workspace_mib = 32};
}

/// With so little arithmetic for its bandwidth, it comes as near to its peak as an A100 does.
constexpr Chip h20() {
  Chip chip = hopper("H20", 95.5, 4000e9, 450e9);
  chip.machine.flops = 148e12;
  chip.machine.reached = k_ampere;
  chip.is_calibrated = false;
  return chip;
}

constexpr Chip blackwell(std::string_view name, double gib, double flops, std::int64_t in_host, double domain) {
  return {.name = name,
          .memory_gib = gib,
          .machine = {.flops = flops,
                      .memory_bandwidth = 8000e9,
                      .node_size = domain,
                      .node_bandwidth = 900e9,
                      .network_bandwidth = 50e9,
                      .host_bandwidth = 64e9,
                      .fp8_speedup = 2,
                      .reached = k_blackwell},
          .devices_per_node = in_host,
          .is_calibrated = true};
}

constexpr Chip k_chips[] = {
  atlas_a2("Ascend910B1", 64, 24, 1850),
  atlas_a2("Ascend910B2", 64, 24, 1800),
  atlas_a2("Ascend910B2C", 64, 24, 1800),
  atlas_a2("Ascend910B3", 64, 20, 1800),
  atlas_a2("Ascend910B4", 32, 20, 1500),
  atlas_a2("Ascend910B4-1", 64, 20, 1500),
  atlas_a3("Ascend910_9362", 20, 1500),
  atlas_a3("Ascend910_9372", 20, 1800),
  atlas_a3("Ascend910_9381", 24, 1800),
  atlas_a3("Ascend910_9382", 24, 1800),
  atlas_a3("Ascend910_9391", 24, 1850, 64),
  atlas_a3("Ascend910_9392", 24, 1850),
  ascend_950("Ascend950DT_9571", 144, 28, 1650),
  ascend_950("Ascend950DT_9572", 96, 28, 1650),
  ascend_950("Ascend950DT_9573", 126, 28, 1650),
  ascend_950("Ascend950DT_9574", 84, 28, 1650),
  ascend_950("Ascend950DT_9575", 96, 28, 1650),
  ascend_950("Ascend950DT_9576", 64, 28, 1650),
  ascend_950("Ascend950DT_9577", 84, 28, 1650),
  ascend_950("Ascend950DT_9578", 56, 28, 1650),
  ascend_950("Ascend950DT_9581", 144, 32, 1650),
  ascend_950("Ascend950DT_9582", 96, 32, 1650),
  ascend_950("Ascend950DT_9583", 126, 32, 1650),
  ascend_950("Ascend950DT_9584", 84, 32, 1650),
  ascend_950("Ascend950DT_9585", 96, 32, 1650),
  ascend_950("Ascend950DT_9586", 64, 32, 1650),
  ascend_950("Ascend950DT_9587", 84, 32, 1650),
  ascend_950("Ascend950DT_9588", 56, 32, 1650),
  ascend_950("Ascend950DT_9591", 144, 36, 1800),
  ascend_950("Ascend950DT_9592", 96, 36, 1800),
  ascend_950("Ascend950DT_9595", 96, 36, 1800),
  ascend_950("Ascend950DT_9596", 64, 36, 1800),
  ascend_950("Ascend950DT_95A1", 144, 36, 1800),
  ascend_950("Ascend950DT_95A2", 96, 36, 1800),
  ascend_950("Ascend950PR_9579", 128, 28, 1650),
  ascend_950("Ascend950PR_957b", 112, 28, 1650),
  ascend_950("Ascend950PR_957c", 84, 28, 1650),
  ascend_950("Ascend950PR_957d", 96, 28, 1650),
  ascend_950("Ascend950PR_9589", 128, 32, 1650),
  ascend_950("Ascend950PR_958b", 112, 32, 1650),
  ascend_950("Ascend950PR_9599", 128, 36, 1800),
  ampere("A100-40GB", 40, 1555e9, 300e9),
  ampere("A100-80GB", 80, 2039e9, 300e9),
  ampere("A800", 80, 2039e9, 200e9),
  hopper("H100", 80, 3350e9, 450e9),
  hopper("H800", 80, 3350e9, 200e9),
  hopper("H200", 140.4, 4800e9, 450e9),
  h20(),
  blackwell("B200", 179, 2250e12, 8, 8),
  blackwell("GB200", 185, 2500e12, 4, 72),
};

constexpr ChipSeries k_chip_series[] = {
  {"910B", "Ascend910B", "Ascend910B3"},
  {"A2", "Ascend910B", "Ascend910B3"},
  {"910C", "Ascend910_93", "Ascend910_9382"},
  {"A3", "Ascend910_93", "Ascend910_9382"},
  {"950", "Ascend950", "Ascend950DT_9581"},
  {"A5", "Ascend950", "Ascend950DT_9581"},
  {"950DT", "Ascend950DT", "Ascend950DT_9581"},
  {"950PR", "Ascend950PR", "Ascend950PR_9589"},
  {"A100", "A100", "A100-80GB"},
};

}  // namespace

std::span<const Chip> chips() {
  return k_chips;
}

std::span<const ChipSeries> chip_series() {
  return k_chip_series;
}

}  // namespace trainplan
