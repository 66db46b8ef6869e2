#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/reader.hpp"

namespace trainplan::memory {

/// Flags in force whose effect on memory the estimate leaves out. A fork's own come first.
std::vector<std::string> flags_not_modelled(Reader& c);

/// The words that follow "the" or "The" to say so: "memory estimate leaves out the effect of --fp8".
std::string caveat_for(std::span<const std::string> flags);

}  // namespace trainplan::memory
