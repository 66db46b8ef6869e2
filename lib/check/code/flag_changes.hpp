#pragma once

#include <optional>
#include <vector>

#include "flags/fork.hpp"
#include "input/python/declared_flags.hpp"

namespace trainplan {

/// What a declaration adds to a release's parser, if anything: a new flag, more values, or another default. Choices
/// that could not be read are taken to be the release's in a stock tree, and to be anything in another.
std::optional<ExtraFlag> change_to(const Stack& release, const python::DeclaredFlag& flag, bool is_stock);
std::vector<ExtraFlag> changes_to(const Stack& release, const python::DeclaredFlags& flags, bool is_stock);

}  // namespace trainplan
