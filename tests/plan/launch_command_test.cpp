#include "plan/launch_command.hpp"

#include <doctest/doctest.h>

#include "plan/device/machine.hpp"

namespace trainplan {

TEST_CASE("the launch command and the search take the same node") {
  const auto agreed_size = [](std::string_view chip, const Cluster& cluster) {
    const DeviceRates rates = device_named(chip).rates;
    const std::int64_t size = devices_per_node(cluster, cluster.world_size.value(), rates);
    CHECK(fit::machine_for(rates, cluster).node_size == size);
    return size;
  };
  CHECK(agreed_size("H100", {.world_size = 12}) == 6);
  CHECK(agreed_size("H100", {.world_size = 12, .nodes = 3}) == 4);
  CHECK(agreed_size("H100", {.world_size = 12, .devices_per_node = 8}) == 6);
  CHECK(agreed_size("Ascend910_9392", {.world_size = 32}) == 16);
  CHECK(agreed_size("Ascend910_9392", {.world_size = 32, .devices_per_node = 8}) == 8);
}

}  // namespace trainplan
