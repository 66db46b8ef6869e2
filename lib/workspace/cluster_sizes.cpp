#include "workspace/cluster_sizes.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "flags/handles.hpp"

namespace trainplan {
namespace {

constexpr std::int64_t k_most_nodes_searched = 1024;
/// Between two powers of two, this many sizes are tried at most. That is all of them up to 16 nodes.
constexpr std::int64_t k_steps_in_doubling = 8;
constexpr int k_doublings_shown = 3;

}  // namespace

std::vector<fit::ClusterSize> cluster_sizes_for(const Workspace& workspace, const CheckedInput& input,
                                                Settings settings, fit::Request request) {
  const Checked& own = input.launches.front();
  if (const Reader c(own.resolution);
      !c.is_given(flag::global_batch_size) && !c.is_given(flag::step_batch_size_schedule)) {
    throw Error(
      "--fewest-nodes needs --global-batch-size among the job's flags, since its default grows with the nodes");
  }
  const std::int64_t per_node = own.job->launch->cluster.devices_per_node.value_or(
    request.device.chip_on(own.stack()).devices_per_node);
  const std::int64_t most = std::min(k_most_nodes_searched, limits::k_world_size / per_node);
  // The request's device has its anchor already, which was for the job's own size.
  settings.measurement = {.uses_own_log = false};
  request.count = 1;
  std::map<std::int64_t, fit::ClusterSize> fitting;
  bool is_hopeless = false;
  const auto fits_on = [&](std::int64_t nodes) {
    settings.overrides.cluster = {.nodes = nodes, .devices_per_node = per_node};
    const CheckedInput sized = workspace.check_one(input.request->path, settings, input.request->bytes);
    const fit::Result result = fit::search(sized.launches.front(), sized.options, request);
    is_hopeless = result.has_lasting_error;
    if (!result.proposals.empty()) {
      fitting[nodes] = {nodes, per_node, result.global_batch.value_or(0), result.proposals.front().figures};
    }
    return !result.proposals.empty();
  };

  std::int64_t enough = 1;
  while (!fits_on(enough)) {
    enough *= 2;
    if (is_hopeless || enough > most) {
      return {};
    }
  }
  const std::int64_t step = std::max<std::int64_t>(1, enough / 2 / k_steps_in_doubling);
  for (std::int64_t nodes = enough / 2 + step; nodes < enough && !fits_on(nodes);) {
    nodes += step;
  }
  for (std::int64_t nodes = 2 * enough; nodes <= std::min(most, enough << k_doublings_shown); nodes *= 2) {
    fits_on(nodes);
  }
  std::vector<fit::ClusterSize> sizes;
  sizes.reserve(fitting.size());
  for (auto& entry : fitting) {
    sizes.push_back(std::move(entry.second));
  }
  return sizes;
}

}  // namespace trainplan
