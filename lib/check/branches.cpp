#include "check/branches.hpp"

#include <algorithm>
#include <utility>

#include "check/suppressions.hpp"
#include "input/ways.hpp"

namespace trainplan {

std::vector<Checked> check_launches(Input& input, const CheckOptions& options,
                                    const std::shared_ptr<const ReadRequest>& request) {
  std::vector<Launch>& launches = input.launches;
  const auto check = [&](std::size_t index) {
    return check_launch(launches[index], options, {request, index, launches.size(), input.work_bytes()});
  };
  std::vector<Checked> results;
  std::vector<Location> conditions;
  std::vector<WayEnd> ends;
  for (std::size_t index = 0; index < launches.size(); ++index) {
    Launch& launch = launches[index];
    conditions.push_back(launch.ways.empty() ? Location() : std::exchange(launch.condition, {}));
    const bool fails = results.emplace_back(check(index)).has(Severity::error);
    for (const Way& way : launch.ways) {
      ends.push_back({&way, fails});
    }
  }
  for (std::size_t index = 0; index < launches.size(); ++index) {
    const auto has_no_good_branch = [&](const Way& way) { return fails_on_every_branch(way, ends); };
    if (conditions[index] && std::ranges::none_of(launches[index].ways, has_no_good_branch)) {
      launches[index].condition = conditions[index];
      if (results[index].has(Severity::error)) {
        results[index] = check(index);
      }
    }
  }
  // With `--launch`, the others are out of sight.
  if (request == nullptr || !request->overrides.launch) {
    find_unused_suppressions(results, input);
  }
  return results;
}

}  // namespace trainplan
