#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "flags/flag_set.hpp"

namespace trainplan {

/// The flag that a key stands for, on any stack.
struct KeyedFlag {
  std::string_view spelling;
  Kind kind;
  /// Null for a fork's flag.
  const FlagSpec* spec;
};

/// `Num_Layers`, `num-layers` and `--num-layers` all give `--num-layers`.
std::string spelling_for_key(std::string_view key);
/// `--num-layers` gives `num_layers`.
std::string key_for_spelling(std::string_view spelling);
/// Where releases define the flag differently, that of `stacks` is taken, and then one that takes a list.
std::optional<KeyedFlag> flag_for_key(std::string_view key, std::span<const ExtraFlag> extra_flags,
                                      StackSet stacks = k_all_stacks);

}  // namespace trainplan
