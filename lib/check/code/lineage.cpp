#include "check/code/lineage.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "flags/table.hpp"

namespace trainplan {
namespace {

/// Fewer differences from the oldest or the newest release are more likely a fork's own.
constexpr int k_differences_of_another_release = 10;

/// One of the project's flags, and whether the checkout has it.
struct Sighting {
  StackSet having;
  bool is_declared;
};

struct Distance {
  const Stack* release;
  int own = 0;
  int missing = 0;
  int extra = 0;
};

std::vector<Sighting> sightings_in(const checkout::Package& package, const python::DeclaredFlags& flags) {
  // Model Optimizer's flags are the entry script's to add, and only some of the tables have them.
  const auto is_optional = [](const python::DeclaredFlag& flag) {
    return flag.file.ends_with("/post_training/arguments.py");
  };
  std::vector<Sighting> sightings;
  for (const FlagSpec& spec : all_flag_specs()) {
    const python::DeclaredFlag* declared = flags.find(spec.spelling);
    if (specs_spelled(spec.spelling).front() == &spec && (declared == nullptr || !is_optional(*declared))) {
      sightings.push_back({stacks_spelling(spec.spelling), declared != nullptr});
    }
  }
  for (const auto& [spelling, flag] : flags.by_spelling) {
    // What MindSpeed's features add makes no fork of MindSpeed-LLM.
    if (flag.file.starts_with(package.folder + "/") && !is_optional(flag) && specs_spelled(spelling).empty()) {
      sightings.push_back({0, true});
    }
  }
  return sightings;
}

Distance distance_to(const Stack& release, std::span<const Sighting> sightings) {
  Distance distance{&release};
  const StackSet under = stacks_under(release);
  for (const auto& [having, is_declared] : sightings) {
    const bool is_own = release.is(having) && (having & under) == 0;
    distance.own += is_own ? 1 : 0;
    distance.missing += is_own && !is_declared ? 1 : 0;
    distance.extra += is_declared && !release.is(having) ? 1 : 0;
  }
  return distance;
}

/// Whether the checkout has gone a part of the way from one release to its neighbour.
bool leans_to(const Stack& neighbour, const Stack& nearest, std::span<const Sighting> sightings) {
  const StackSet under = stacks_under(neighbour) | stacks_under(nearest);
  int differences = 0;
  int like_neighbour = 0;
  for (const auto& [having, is_declared] : sightings) {
    if (neighbour.is(having) != nearest.is(having) && (having & under) == 0) {
      ++differences;
      like_neighbour += is_declared == neighbour.is(having) ? 1 : 0;
    }
  }
  return like_neighbour >= std::max(2, differences / 10);
}

Lineage out_of_range(Lineage::Kind kind, const Stack& nearest) {
  return {kind, &nearest, nearest.bit,
          kind == Lineage::Kind::older
            ? fmt::format("a {} older than any known release", nearest.title)
            : fmt::format("a fork of {} {}, or newer than any known release", nearest.title, nearest.version)};
}

Lineage by_version(std::span<const Distance> distances, std::optional<Version> stated) {
  const Stack& oldest = *distances.front().release;
  for (const Distance& distance : distances) {
    const Stack& release = *distance.release;
    if (stated && stated->major == release.versions[0].major && stated->minor == release.versions[0].minor) {
      return {Lineage::Kind::unknown, &release, release.bit,
              fmt::format("a part of {} {}, going by its version file", release.title, release.version)};
    }
  }
  if (!stated) {
    return {Lineage::Kind::unknown, &stack_named(oldest.name), releases_of(oldest),
            fmt::format("a part of {}, too small to tell its release", oldest.title)};
  }
  return *stated < oldest.versions[0] ? out_of_range(Lineage::Kind::older, oldest)
                                      : out_of_range(Lineage::Kind::newer, *distances.back().release);
}

}  // namespace

Lineage lineage_of(const checkout::Package& package, const python::DeclaredFlags& flags,
                   std::optional<Version> stated) {
  using enum Lineage::Kind;
  const std::vector<Sighting> sightings = sightings_in(package, flags);
  std::vector<Distance> distances;
  for (const Stack& stack : all_stacks()) {
    if (stack.project() == package.project) {
      distances.push_back(distance_to(stack, sightings));
    }
  }
  const auto best = std::ranges::min_element(distances, {}, [](const Distance& to) { return to.missing + to.extra; });
  const Stack& nearest = *best->release;
  if (5 * best->missing > 4 * best->own) {
    // A whole parser with so few of the known flags has renamed them.
    Lineage lineage = 5 * best->extra > distances.front().own
                        ? Lineage{older, distances.front().release, distances.front().release->bit,
                                  fmt::format("a {} unlike any known release", nearest.title)}
                        : by_version(distances, stated);
    lineage.is_whole = false;
    return lineage;
  }
  const bool is_oldest = best == distances.begin();
  const bool is_newest = best + 1 == distances.end();
  const Version minor{nearest.versions[0].major, nearest.versions[0].minor};
  if (is_oldest &&
      (best->missing >= k_differences_of_another_release || (best->missing > 0 && stated && *stated < minor))) {
    return out_of_range(older, nearest);
  }
  if (is_newest && stated && *stated > minor) {
    return out_of_range(newer, nearest);
  }
  if (best->missing + best->extra == 0) {
    return {stock, &nearest, nearest.bit, fmt::format("{} {}", nearest.title, nearest.version)};
  }
  const bool leans_back = !is_oldest && leans_to(*(best - 1)->release, nearest, sightings);
  if (leans_back || (!is_newest && leans_to(*(best + 1)->release, nearest, sightings))) {
    // A later release also drops flags that the newest one brought.
    if (!is_newest || best->extra < k_differences_of_another_release) {
      const Stack& earlier = leans_back ? *(best - 1)->release : nearest;
      const Stack& later = leans_back ? nearest : *(best + 1)->release;
      return {between, &nearest, earlier.bit | later.bit,
              fmt::format("a fork of {} between {} and {}", nearest.title, earlier.version, later.version)};
    }
  }
  if (is_newest && !stated && best->missing + best->extra >= k_differences_of_another_release) {
    return out_of_range(newer, nearest);
  }
  return {Lineage::Kind::fork, &nearest, nearest.bit, fmt::format("a fork of {} {}", nearest.title, nearest.version)};
}

bool is_own_flag(std::string_view spelling, const Stack& release) {
  const StackSet having = stacks_spelling(spelling);
  return release.is(having) && (having & stacks_under(release)) == 0;
}

}  // namespace trainplan
