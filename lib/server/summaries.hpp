#pragma once

#include "server/document.hpp"

namespace trainplan::server {

/// Both write an array with the layout, memory and step time of each launch that has no error.
void write_lenses(JsonWriter& json, const Document& document);
void write_hints(JsonWriter& json, const Document& document);

}  // namespace trainplan::server
