#include "plan/device/device.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "input/launch.hpp"
#include "job/traits.hpp"

namespace trainplan {
namespace {

constexpr std::int64_t k_chip_mib = std::int64_t{1} << 20;
constexpr std::int64_t k_chip_gib = 1024 * k_chip_mib;

/// What is left of a name without its maker, its case and its punctuation.
std::string chip_key(std::string_view name) {
  std::string key = to_lower(name);
  std::erase_if(key, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  for (const std::string_view maker : {"ascend", "atlas", "nvidia"}) {
    key.erase(0, key.starts_with(maker) ? maker.size() : 0);
  }
  return key;
}

std::int64_t bytes_in(const Chip& chip) {
  return std::llround(chip.memory_gib * k_chip_gib);
}

const Chip* find_chip(std::string_view name) {
  const auto chip = std::ranges::find(chips(), chip_key(name), [](const Chip& known) { return chip_key(known.name); });
  return chip == chips().end() ? nullptr : &*chip;
}

const Chip& member_of(const ChipSeries& series, std::optional<std::int64_t> memory_bytes) {
  std::map<std::int64_t, const Chip*> by_memory;
  for (const Chip& chip : chips()) {
    if (chip.name.starts_with(series.prefix) && (chip.name == series.usual || !by_memory.contains(bytes_in(chip)))) {
      by_memory[bytes_in(chip)] = &chip;
    }
  }
  if (memory_bytes || by_memory.size() == 1) {
    const auto enough = by_memory.lower_bound(memory_bytes.value_or(0));
    return enough == by_memory.end() ? *by_memory.rbegin()->second : *enough->second;
  }
  std::vector<std::string> choices;
  choices.reserve(by_memory.size());
  for (const auto& [bytes, chip] : by_memory) {
    choices.push_back(fmt::format("{} ({} GiB)", chip->name, chip->memory_gib));
  }
  throw Error(fmt::format("which {} is it? They differ in memory; name the chip, such as {}, or add --device-memory",
                          series.name, join_prose(choices, "or")));
}

[[noreturn]] void refuse_chip(std::string_view name) {
  std::vector<std::string> names;
  for (const Chip& chip : chips()) {
    if (!chip.name.starts_with("Ascend950")) {
      names.emplace_back(chip.name);
    }
  }
  names.emplace_back("an Ascend950");
  throw Error(
    fmt::format("the chip '{}' is not known; choose {}, give --device-memory, or add a profile to the "
                "project file",
                abridged(name), join_prose(names, "or")));
}

}  // namespace

const Chip& Device::chip_on(const Stack& stack) const {
  return chip != nullptr ? *chip : *usual_device(stack).chip;
}

Device device_named(std::string_view name, std::optional<std::int64_t> memory_bytes) {
  const Chip* chip = find_chip(name);
  for (const ChipSeries& series : chip_series()) {
    chip = chip_key(series.name) == chip_key(name) ? &member_of(series, memory_bytes) : chip;
  }
  if (chip == nullptr) {
    refuse_chip(name);
  }
  return {.name = std::string(chip->name), .chip = chip, .memory_bytes = memory_bytes.value_or(bytes_in(*chip))};
}

Device usual_device(const Stack& stack) {
  static const Device npu = device_named("Ascend910B3");
  static const Device gpu = device_named("H100");
  return traits_of(stack).runs_on_npus ? npu : gpu;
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

Machine machine_for(Reader& c, const Device& device) {
  const Chip& chip = device.chip_on(c.stack());
  Machine machine = chip.machine;
  const bool spans_hosts = machine.node_size > static_cast<double>(chip.devices_per_node) &&
                           (chip.is_gpu() || to_lower(c.env("HCCL_INTER_HCCS_DISABLE").value_or("")) != "true");
  if (!spans_hosts) {
    const Cluster& cluster = c.cluster();
    const std::int64_t in_use = devices_per_node(cluster, cluster.world_size.value_or(chip.devices_per_node),
                                                 chip.devices_per_node);
    machine.node_size = static_cast<double>(std::clamp<std::int64_t>(in_use, 1, chip.devices_per_node));
  }
  for (const Assumed& own : device.assumed) {
    own.figure->in(machine) = own.value;
  }
  return machine;
}

std::int64_t devices_per_node(const Cluster& cluster, std::int64_t world_size, std::int64_t usual) {
  if (cluster.devices_per_node && *cluster.devices_per_node > 0 && world_size % *cluster.devices_per_node == 0) {
    return *cluster.devices_per_node;
  }
  if (cluster.nodes && *cluster.nodes > 0 && world_size % *cluster.nodes == 0) {
    return world_size / *cluster.nodes;
  }
  std::int64_t devices = usual;
  while (world_size % devices != 0) {
    --devices;
  }
  return devices;
}

}  // namespace trainplan
