#include <doctest/doctest.h>

#include "input/launch.hpp"
#include "plan/device/device.hpp"

namespace trainplan {

TEST_CASE("a node has as many devices as is stated, or else as divide the world size") {
  CHECK(devices_per_node({}, 12, 8) == 6);
  CHECK(devices_per_node({.nodes = 3}, 12, 8) == 4);
  CHECK(devices_per_node({.devices_per_node = 8}, 12, 8) == 6);
  CHECK(devices_per_node({}, 32, 16) == 16);
  CHECK(devices_per_node({.devices_per_node = 8}, 32, 16) == 8);
}

}  // namespace trainplan
