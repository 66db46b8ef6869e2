#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "plan/device/machine.hpp"

namespace trainplan {

/// The profile of a chip in its usual host and network.
struct Chip {
  std::string_view name;
  double memory_gib = 0;
  Machine machine;
  /// In one host.
  std::int64_t devices_per_node = 8;
  /// Its efficiencies were fitted to runs on this generation, and are not borrowed from another.
  bool is_calibrated = false;
  /// The workspaces that PyTorch gives cuBLAS and that Transformer Engine takes on such a GPU.
  double blas_workspace_mib = 8.125;
  double engine_workspace_mib = 32;

  bool is_gpu() const { return !name.starts_with("Ascend"); }
};

std::span<const Chip> chips();

/// A name that people use for several chips: those whose names begin with `prefix`.
struct ChipSeries {
  std::string_view name;
  std::string_view prefix;
  /// Stands for those that have the same memory.
  std::string_view usual;
};

std::span<const ChipSeries> chip_series();

}  // namespace trainplan
