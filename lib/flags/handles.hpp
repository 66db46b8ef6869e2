#pragma once

#include "flags/flag.hpp"

/// A typed handle for every attribute, such as `flag::num_layers`, so that a misspelt flag fails to compile.
namespace trainplan::flag {

enum class Index : std::uint16_t {
#define ATTRIBUTE(kind, name, is_shown) name,
#include "flags/derived.inc"
#include "releases/attributes.inc"
#undef ATTRIBUTE
};

#define ATTRIBUTE(kind, name, is_shown) inline constexpr handle::kind name{{std::uint16_t(Index::name)}};
#include "flags/derived.inc"
#include "releases/attributes.inc"
#undef ATTRIBUTE

}  // namespace trainplan::flag
