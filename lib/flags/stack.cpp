#include "flags/stack.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

using std::string_view_literals::operator""sv;

#include "releases/stacks.inc"

}  // namespace

bool Stack::has_checked(std::string_view rule) const {
  return std::ranges::binary_search(checked_rules, rule);
}

std::string Stack::label() const {
  return fmt::format("{}@{}", name, version);
}

std::span<const Stack> all_stacks() {
  return k_stacks;
}

StackSet stacks_in(const ReleaseRange& range, StackSet stacks) {
  StackSet found = 0;
  for (const Stack& stack : k_stacks) {
    found |= range.contains(stack.versions) ? stack.bit : 0;
  }
  return found & stacks;
}

std::string names_of(StackSet stacks, std::string_view Stack::* label) {
  std::vector<std::string> names;
  for (const Stack& stack : all_stacks()) {
    const bool is_whole = std::ranges::all_of(
      all_stacks(), [&](const Stack& other) { return other.name != stack.name || other.is(stacks); });
    if (stack.is(is_whole ? k_default_releases : stacks)) {
      names.push_back(is_whole ? std::string(stack.*label) : fmt::format("{} {}", stack.*label, stack.version));
    }
  }
  return join_prose(names, "and");
}

const Stack& stack_named(std::string_view name) {
  std::vector<std::string> known;
  for (const Stack& stack : k_stacks) {
    known.push_back(stack.label());
    if ((name == stack.name && stack.is(k_default_releases)) || name == known.back()) {
      return stack;
    }
  }
  throw Error(fmt::format("there is no stack '{}'; choose {}", abridged(name), join_prose(known, "or")));
}

}  // namespace trainplan
