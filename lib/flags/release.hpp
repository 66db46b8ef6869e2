#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace trainplan {

/// Each stands on those before it.
enum class UpstreamProject : std::uint8_t { megatron, mindspeed, llm };

struct Version {
  std::uint8_t major = 0;
  std::uint8_t minor = 0;
  std::uint8_t patch = 0;

  auto operator<=>(const Version&) const = default;
};

/// A stack's version of each project, indexed by UpstreamProject. One that it lacks has version 0, which is older than
/// any.
using Versions = std::array<Version, 3>;

/// A point in one project's history. It need not be a release that trainplan knows.
struct Release {
  UpstreamProject project = UpstreamProject::megatron;
  Version version;

  constexpr bool is_reached_by(const Versions& versions) const {
    return versions[static_cast<std::size_t>(project)] >= version;
  }
};

/// `since` is inside the range and `before` is not, so the same release in both splits the stacks in two.
struct ReleaseRange {
  Release since;
  std::optional<Release> before;

  constexpr bool contains(const Versions& versions) const {
    return since.is_reached_by(versions) && !(before && before->is_reached_by(versions));
  }
};

/// For `.since = release::megatron(0, 13)`.
namespace release {

constexpr Release megatron(std::uint8_t major, std::uint8_t minor, std::uint8_t patch = 0) {
  return {UpstreamProject::megatron, {major, minor, patch}};
}
constexpr Release mindspeed(std::uint8_t major, std::uint8_t minor, std::uint8_t patch = 0) {
  return {UpstreamProject::mindspeed, {major, minor, patch}};
}
constexpr Release llm(std::uint8_t major, std::uint8_t minor, std::uint8_t patch = 0) {
  return {UpstreamProject::llm, {major, minor, patch}};
}

}  // namespace release
}  // namespace trainplan
