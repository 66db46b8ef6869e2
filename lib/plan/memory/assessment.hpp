#pragma once

#include <optional>
#include <string>

#include "check/check.hpp"
#include "plan/device/device.hpp"
#include "plan/memory/estimate.hpp"

namespace trainplan::memory {

/// A job's memory, or why it cannot be estimated.
struct Assessment {
  model::Model model;
  std::optional<Estimate> estimate;
  /// A clause: "that needs --world-size N".
  std::string obstacle;
};

/// The device decides the size of some workspaces, and may bring an anchor.
Assessment assess(Reader& c, const Device& device = {});

/// Warns of a stage that may not fit the device, or that nothing can be said. A launch with errors is left alone.
void check_memory(Checked& checked, const Device& device);

}  // namespace trainplan::memory
