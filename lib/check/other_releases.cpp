#include "check/other_releases.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace trainplan {
namespace {

constexpr auto k_earlier = OtherRelease::Age::earlier;
constexpr auto k_later = OtherRelease::Age::later;

constexpr OtherRelease k_other_releases[] = {
#include "check/other_releases.inc"
};

}  // namespace

std::string OtherRelease::title() const {
  const auto stack = std::ranges::find_if(all_stacks(), [&](const Stack& other) { return other.is(project); });
  return fmt::format("{} {}", stack->title, version);
}

const OtherRelease* other_release_with(std::string_view spelling, const Stack& stack) {
  const StackSet projects = stack.is(k_llm)         ? k_all_stacks
                            : stack.is(k_mindspeed) ? k_megatron | k_mindspeed
                                                    : k_megatron;
  const OtherRelease* found = nullptr;
  for (const OtherRelease& row : k_other_releases) {
    // A project's rows follow those of the projects that it builds on, so the stack's own project wins.
    if ((row.project & projects) != 0 && row.spelling == spelling) {
      found = &row;
    }
  }
  return found;
}

}  // namespace trainplan
