#include "plan/device/choice.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace trainplan {

Device chosen_device(const DeviceChoice& choice, std::span<const Profile> profiles) {
  if (choice.name.empty()) {
    return {.memory_bytes = choice.memory_bytes.value_or(0)};
  }
  const auto profile = std::ranges::find(profiles, to_lower(choice.name),
                                         [](const Profile& own) { return to_lower(own.name); });
  if (profile == profiles.end()) {
    return device_named(choice.name, choice.memory_bytes);
  }
  Device device = device_named(profile->like.name,
                               choice.memory_bytes ? choice.memory_bytes : profile->like.memory_bytes);
  device.name = profile->name;
  device.assumed = profile->assumed;
  return device;
}

}  // namespace trainplan
