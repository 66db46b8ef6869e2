#pragma once

#include <optional>
#include <string>

#include "check/check.hpp"
#include "plan/memory/device.hpp"
#include "plan/memory/estimate.hpp"

namespace trainplan::memory {

/// A job's memory, or why it cannot be estimated.
struct Assessment {
  model::Model model;
  std::optional<Estimate> estimate;
  /// A clause: "that needs --world-size N".
  std::string obstacle;
};

Assessment assess(Reader& c);

/// Warns of a stage that may not fit the device, or that nothing can be said. A launch with errors is left alone.
void check_memory(Checked& checked, const Device& device);

}  // namespace trainplan::memory
