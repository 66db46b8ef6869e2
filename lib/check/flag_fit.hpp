#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "flags/stack.hpp"
#include "input/launch.hpp"

namespace trainplan {

/// One flag of a launch, and the releases on which it means something.
struct Demand {
  std::string_view spelling;
  /// Those that have the flag. None for a flag that no release has.
  StackSet having = 0;
  /// Of these, the ones that allow its value, if any does.
  StackSet allowing = 0;
  /// The flag's feature, or Megatron's section.
  std::string_view group;
};

std::vector<Demand> demands_of(const Launch& launch);

/// Of the candidates, those that lack the fewest features, and then the fewest flags.
StackSet best_fitting(StackSet candidates, std::span<const Demand> demands,
                      StackSet Demand::* met_by = &Demand::allowing);

}  // namespace trainplan
