#include "flags/table.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "flags/handles.hpp"

namespace trainplan {
namespace {

constexpr FlagSpec k_specs[] = {
#include "releases/flags.inc"
};

/// Shorter spellings come first, so that a search seldom compares their text.
constexpr const FlagSpec* k_by_spelling[] = {
#include "releases/flags_by_spelling.inc"
};

constexpr std::pair<std::string_view, std::string_view> k_successors[] = {
#include "releases/successors.inc"
};

constexpr Attribute k_attributes[] = {
#define ATTRIBUTE(kind, name, is_shown) {#name, is_shown},
#include "flags/derived.inc"
#include "releases/attributes.inc"
#undef ATTRIBUTE
};

}  // namespace

std::size_t FlagSpec::fewest_words() const {
  if (is_switch() || kind == Kind::TextsOrNone || kind == Kind::IntsOrNone) {
    return 0;
  }
  return kind == Kind::ThreeInts ? 3 : 1;
}

std::size_t FlagSpec::most_words() const {
  return is_list() && kind != Kind::ThreeInts ? std::numeric_limits<std::size_t>::max() : fewest_words();
}

std::span<const Attribute> all_attributes() {
  return k_attributes;
}

std::span<const FlagSpec> all_flag_specs() {
  return k_specs;
}

std::span<const FlagSpec* const> specs_spelled(std::string_view spelling) {
  const auto precedes = [](std::string_view a, std::string_view b) {
    return a.size() != b.size() ? a.size() < b.size() : a < b;
  };
  const auto* first = std::ranges::lower_bound(k_by_spelling, spelling, precedes, &FlagSpec::spelling);
  return {first, std::find_if(first, std::end(k_by_spelling),
                              [&](const FlagSpec* spec) { return spec->spelling != spelling; })};
}

const FlagSpec* spec_on(const Stack& stack, std::string_view spelling) {
  const auto specs = specs_spelled(spelling);
  const auto found = std::ranges::find_if(specs, [&](const FlagSpec* spec) { return stack.is(spec->stacks); });
  return found == specs.end() ? nullptr : *found;
}

StackSet stacks_spelling(std::string_view spelling) {
  StackSet stacks = 0;
  for (const FlagSpec* spec : specs_spelled(spelling)) {
    stacks |= spec->stacks;
  }
  return stacks;
}

std::string_view other_name_of(std::string_view spelling) {
  for (const auto& [earlier, later] : k_successors) {
    if (spelling == earlier || spelling == later) {
      return spelling == earlier ? later : earlier;
    }
  }
  return {};
}

std::string_view describe(Kind kind) {
  constexpr std::string_view k_descriptions[] = {"a switch",
                                                 "a switch",
                                                 "an integer",
                                                 "a number",
                                                 "one word",
                                                 "one or more integers",
                                                 "one or more numbers",
                                                 "one or more words",
                                                 "any number of words",
                                                 "any number of integers",
                                                 "three integers",
                                                 "one or more numbers, or all",
                                                 "one word, where only an empty one means false",
                                                 "true or false",
                                                 "true, false or none",
                                                 "JSON text",
                                                 "integers with commas between them",
                                                 "an integer, or a list such as [0]+[1]*23"};
  return k_descriptions[static_cast<std::size_t>(kind)];
}

}  // namespace trainplan
