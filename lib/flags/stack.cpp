#include "flags/stack.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace trainplan {
namespace {

using std::string_view_literals::operator""sv;

#include "releases/stacks.inc"

/// `0.16` and `0.16.0` both mean 0.16.1.
bool is_same_minor(std::string_view wanted, std::string_view version) {
  const std::string_view minor = version.substr(0, version.rfind('.'));
  if (!wanted.starts_with(minor)) {
    return false;
  }
  const std::string_view patch = wanted.substr(minor.size());
  return patch.empty() ||
         (patch.size() > 1 && patch.front() == '.' && patch.find_first_not_of("0123456789", 1) == patch.npos);
}

}  // namespace

std::optional<std::uint64_t> Stack::fingerprint_of(std::string_view rule) const {
  const auto found = std::ranges::lower_bound(checked_rules, rule, {}, &CheckedRule::name);
  return found != checked_rules.end() && found->name == rule ? std::optional(found->fingerprint) : std::nullopt;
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

const Stack& layer_of(const Stack& stack, UpstreamProject project) {
  const auto index = static_cast<std::size_t>(project);
  return *std::ranges::find_if(k_stacks, [&](const Stack& layer) {
    return layer.project() == project && layer.versions.at(index) == stack.versions.at(index);
  });
}

StackSet stacks_under(const Stack& stack) {
  return (stack.is(k_ascend) ? layer_of(stack, UpstreamProject::megatron).bit : 0) |
         (stack.is(k_llm) ? layer_of(stack, UpstreamProject::mindspeed).bit : 0);
}

StackSet releases_of(const Stack& stack) {
  return stack.is(k_megatron) ? k_megatron : stack.is(k_mindspeed) ? k_mindspeed : k_llm;
}

std::string names_of(StackSet stacks, std::string_view Stack::* label) {
  std::vector<std::string> names;
  const auto is_member = [&](const Stack& stack) { return stack.is(stacks); };
  for (const auto* first = std::ranges::find_if(k_stacks, is_member); first != std::end(k_stacks);) {
    const StackSet family = releases_of(*first);
    const auto* end = std::find_if(first, std::end(k_stacks), [&](const Stack& s) { return !s.is(stacks & family); });
    const bool continues = (stacks & family & (first->bit - 1)) != 0;
    const std::string range = end - first == 1 ? std::string(first->version)
                                               : fmt::format("{} to {}", first->version, (end - 1)->version);
    names.push_back((stacks & family) == family ? std::string(first->*label)
                    : continues                 ? range
                                                : fmt::format("{} {}", first->*label, range));
    first = std::find_if(end, std::end(k_stacks), is_member);
  }
  return join_prose(names, "and");
}

std::vector<std::string> labels_of(StackSet stacks) {
  std::vector<std::string> labels;
  for (const Stack& stack : k_stacks) {
    if (stack.is(stacks)) {
      labels.push_back(stack.label());
    }
  }
  return labels;
}

const Stack& stack_named(std::string_view label) {
  const std::string_view name = label.substr(0, label.find('@'));
  std::vector<std::string> names;
  std::vector<std::string> versions;
  for (const Stack& stack : k_stacks) {
    if (stack.is(k_default_releases)) {
      names.emplace_back(stack.name);
    }
    if (name != stack.name) {
      continue;
    }
    if (name == label ? stack.is(k_default_releases) : is_same_minor(label.substr(name.size() + 1), stack.version)) {
      return stack;
    }
    versions.emplace_back(stack.version);
  }
  throw Error(fmt::format("there is no stack '{}'; {}", abridged(label),
                          versions.empty() ? "choose " + join_prose(names, "or")
                                           : fmt::format("{} is known at {}", name, join_prose(versions, "and"))));
}

}  // namespace trainplan
