#pragma once

#include <string_view>
#include <vector>

#include "engine/resolution.hpp"

namespace trainplan {

struct NamedValue {
  std::string_view name;
  const Value* value;
};

/// The plan's `args`, by name: what the stack prints after validation.
std::vector<NamedValue> printed_arguments(const Resolution& state);

/// The rewrites that a user would want to know of: those of a value that they gave, and those of a word's default.
std::vector<const Rewritten*> notable_rewrites(const Resolution& state);

}  // namespace trainplan
