#include "input/ways.hpp"

#include <algorithm>
#include <map>

namespace trainplan {
namespace {

/// `ends` all pass the same test at this depth.
bool fork_fails(std::span<const WayEnd> ends, std::size_t depth) {
  for (const bool is_first : {true, false}) {
    bool side_fails = false;
    bool has_launch = false;
    std::map<std::size_t, std::vector<WayEnd>> inner_forks;
    for (const WayEnd& end : ends) {
      if ((*end.way)[depth].is_first != is_first) {
        continue;
      }
      has_launch = true;
      if (end.way->size() == depth + 1) {
        side_fails |= end.fails;
      } else {
        inner_forks[(*end.way)[depth + 1].fork].push_back(end);
      }
    }
    const auto fails_inside = [&](const auto& fork) { return fork_fails(fork.second, depth + 1); };
    if (has_launch && !side_fails && std::ranges::none_of(inner_forks, fails_inside)) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool fails_on_every_branch(const Way& way, std::span<const WayEnd> ends) {
  std::vector<WayEnd> under_same_test;
  std::ranges::copy_if(ends, std::back_inserter(under_same_test),
                       [&](const WayEnd& end) { return end.way->front().fork == way.front().fork; });
  return fork_fails(under_same_test, 0);
}

}  // namespace trainplan
