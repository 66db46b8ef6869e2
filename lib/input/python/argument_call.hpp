#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "input/python/declared_flags.hpp"
#include "input/python/module.hpp"

namespace trainplan::python {

/// The arguments of a call, as written.
struct Call {
  explicit Call(Tokens between_brackets = {});

  /// Empty if the call has no such keyword.
  Tokens operator[](std::string_view keyword) const;

  std::vector<Tokens> positional;
  std::map<std::string_view, Tokens> keywords;
};

/// A string, a number or a truth value, as it would be typed on a command line.
std::optional<std::string> literal_of(Tokens tokens);
/// The items of a list, tuple or set of such literals. None is left out.
std::optional<std::vector<std::string>> literals_of(Tokens tokens);

/// Adds what argparse's `add_argument` would make of these names and keywords.
void declare(std::span<const std::string> names, const Call& call, const Module& module, DeclaredFlags& flags);

}  // namespace trainplan::python
