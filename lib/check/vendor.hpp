#pragma once

#include <span>
#include <string_view>

#include "check/code/code.hpp"
#include "check/flag_fit.hpp"

namespace trainplan {

struct Vendor {
  /// k_megatron, k_ascend, or both if the signs are even.
  StackSet stacks = k_all_stacks;
  /// The kind of sign that weighed most.
  std::string_view reason;
};

/// Weighs the script's habits, the flags and the code in view. No one sign decides: scripts are ported from one vendor
/// to the other, and forks give their flags the names that others do.
Vendor weigh_vendor(const Launch& launch, std::span<const Demand> demands, const Code& code);

}  // namespace trainplan
