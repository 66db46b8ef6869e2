#include "plan/memory/device.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

constexpr std::int64_t k_chip_mib = std::int64_t{1} << 20;
constexpr std::int64_t k_chip_gib = 1024 * k_chip_mib;

// The rates are nominal. They only rank layouts: no memory estimate uses them.

/// A cube core multiplies two 16 x 16 matrices in each cycle.
constexpr double cube_flops(int cores, int megahertz) {
  return 2.0 * 16 * 16 * 16 * cores * megahertz * 1e6;
}

constexpr DeviceRates atlas_a2(double flops) {
  return {flops, 1600e9, 196e9, 25e9, 32e9, true, 8};
}

constexpr DeviceRates atlas_a3(double flops) {
  return {flops, 1600e9, 196e9, 25e9, 32e9, false, 16};
}

struct Chip {
  std::string_view name;
  std::int64_t memory_gib;
  DeviceRates rates;
};

constexpr Chip k_chips[] = {
  {"Ascend910B1", 64, atlas_a2(cube_flops(24, 1850))},
  {"Ascend910B2", 64, atlas_a2(cube_flops(24, 1800))},
  {"Ascend910B3", 64, atlas_a2(cube_flops(20, 1800))},
  {"Ascend910B4", 32, atlas_a2(cube_flops(20, 1500))},
  {"Ascend910_9362", 64, atlas_a3(cube_flops(20, 1650))},
  {"Ascend910_9372", 64, atlas_a3(cube_flops(20, 1800))},
  {"Ascend910_9381", 64, atlas_a3(cube_flops(24, 1800))},
  {"Ascend910_9382", 64, atlas_a3(cube_flops(24, 1800))},
  {"Ascend910_9391", 64, atlas_a3(cube_flops(24, 1800))},
  {"Ascend910_9392", 64, atlas_a3(cube_flops(24, 1800))},
  {"A100-40GB", 40, {312e12, 1555e9, 300e9, 25e9, 32e9, false, 8}},
  {"A100-80GB", 80, {312e12, 2039e9, 300e9, 25e9, 32e9, false, 8}},
  {"H100", 80, {989e12, 3350e9, 450e9, 50e9, 64e9, false, 8}},
  {"H200", 141, {989e12, 4800e9, 450e9, 50e9, 64e9, false, 8}},
};

constexpr std::int64_t k_npu_runtime_bytes = 3 * k_chip_gib;
constexpr std::int64_t k_gpu_runtime_bytes = 2 * k_chip_gib;

std::string chip_key(std::string_view name) {
  const std::string lower = to_lower(name);
  return lower.starts_with("ascend") ? lower.substr(6) : lower;
}

std::vector<std::string> chip_names() {
  std::vector<std::string> names;
  for (const Chip& chip : k_chips) {
    names.emplace_back(chip.name);
  }
  return names;
}

}  // namespace

Device device_named(std::string_view name) {
  for (const Chip& chip : k_chips) {
    if (chip_key(chip.name) == chip_key(name)) {
      return {.chip = std::string(chip.name),
              .memory_bytes = chip.memory_gib * k_chip_gib,
              .rates = chip.rates,
              .runtime_bytes = chip.name.starts_with("Ascend") ? k_npu_runtime_bytes : k_gpu_runtime_bytes};
    }
  }
  throw Error(fmt::format("--device: the chip '{}' is not known; choose {}, or give --device-memory", abridged(name),
                          join_prose(chip_names(), "or")));
}

std::int64_t parse_device_memory(std::string_view text) {
  constexpr std::pair<std::string_view, double> k_units[] = {{"gib", k_chip_gib}, {"g", k_chip_gib}, {"gb", 1e9},
                                                             {"mib", k_chip_mib}, {"m", k_chip_mib}, {"mb", 1e6}};
  const std::size_t unit_start = std::min(text.size(), text.find_first_not_of("0123456789."));
  const std::optional<double> number = parse_python_float(text.substr(0, unit_start));
  const std::string unit = to_lower(trim(text.substr(unit_start)));
  const auto* known = std::ranges::find(k_units, unit, &std::pair<std::string_view, double>::first);
  if (!number || known == std::end(k_units)) {
    throw Error(fmt::format("--device-memory takes a size with its unit, such as 64GiB, not '{}'", abridged(text)));
  }
  const double bytes = *number * known->second;
  if (bytes < k_chip_gib || bytes > 65536.0 * k_chip_gib) {
    throw Error(fmt::format("--device-memory must be from 1GiB to 65536GiB, not '{}'", abridged(text)));
  }
  return std::llround(bytes);
}

}  // namespace trainplan
