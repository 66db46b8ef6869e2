#pragma once

#include <span>
#include <string_view>

namespace trainplan {

/// What a family of chips and its software really reach. scripts/calibrate.py fits these to measured runs.
struct Efficiencies {
  /// The shares of the nominal arithmetic that a large matrix product and flash attention reach.
  double matmul = 1;
  double attention = 1;
  /// A product with one side of this length, and two long ones, takes twice as long for each operation.
  double matmul_ramp = 0;
  /// The shares of the nominal bandwidths that kernels and transfers reach.
  double memory = 1;
  double link = 1;
  double network = 1;
  double host = 1;
  /// The host's seconds for each kernel that it starts.
  double launch = 0;
  /// Seconds for each round of a transfer.
  double latency = 0;
  /// The share of a transfer that computation can hide, where the job overlaps the two.
  double overlap = 1;
  /// By what share the busiest rank's tokens are above the mean, where experts drop none.
  double imbalance = 0;
  /// How many times as long attention takes with the kernels that are deterministic.
  double determinism = 1;
  /// The factor, up and down, within which most measured steps lie of an estimate that was not fitted to them.
  double spread = 1;
};

/// All that the estimate of time assumes, for one device, in seconds and bytes. Bandwidths are one way.
struct Machine {
  /// Dense 16-bit matrix arithmetic.
  double flops = 0;
  double memory_bandwidth = 0;
  /// The devices that share the fast links, which can span many hosts.
  double node_size = 8;
  /// To all of those together, and to any other.
  double node_bandwidth = 0;
  double network_bandwidth = 0;
  double host_bandwidth = 0;
  /// The links into which a mesh divides `node_bandwidth`, one for each peer. 0 with a switch.
  double mesh_links = 0;
  /// How many times as fast a product is in FP8.
  double fp8_speedup = 1;
  double codec_bandwidth = 20e9;
  /// What one device may pin.
  double host_memory = 128.0 * (1 << 30);
  Efficiencies reached;
};

/// One of those figures, as users read and override it.
struct Assumption {
  std::string_view name;
  std::string_view unit;
  double unit_size;
  double least;
  double most;
  double Machine::* nominal = nullptr;
  double Efficiencies::* reached = nullptr;

  double& in(Machine& machine) const { return nominal != nullptr ? machine.*nominal : machine.reached.*reached; }
  double in_units(Machine machine) const { return in(machine) / unit_size; }
};

std::span<const Assumption> assumptions();

/// A user's own value for a figure, in seconds and bytes.
struct Assumed {
  const Assumption* figure = nullptr;
  double value = 0;
};

/// The value is in the figure's unit. Throws Error for any other name or value.
Assumed assumed(std::string_view name, std::string_view value);

}  // namespace trainplan
