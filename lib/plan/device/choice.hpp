#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/device/device.hpp"

namespace trainplan {

/// A device as a user names it. Either part may be absent.
struct DeviceChoice {
  std::string name;
  std::optional<std::int64_t> memory_bytes;
};

/// A user's own chip or network: a known chip, with other figures.
struct Profile {
  std::string name;
  DeviceChoice like;
  std::vector<Assumed> assumed;
};

/// A profile takes the place of a chip with its name. Throws Error as device_named does.
Device chosen_device(const DeviceChoice& choice, std::span<const Profile> profiles = {});

}  // namespace trainplan
