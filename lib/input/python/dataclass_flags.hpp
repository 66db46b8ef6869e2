#pragma once

#include <set>
#include <string>

#include "input/python/declared_flags.hpp"
#include "input/python/module.hpp"

namespace trainplan::python {

/// Adds the flags that Megatron-LM makes of the fields in a dataclass's own body. A field in `left_out` makes none, and
/// every field joins it, since a subclass's field replaces its base's.
void declare_fields(const Module& module, const Line& class_line, std::set<std::string, std::less<>>& left_out,
                    DeclaredFlags& flags);

}  // namespace trainplan::python
