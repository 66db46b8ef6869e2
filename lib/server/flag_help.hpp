#pragma once

#include "server/document.hpp"

namespace trainplan::server {

/// What the flag at the offset is, and what the document's jobs make of it. Null if there is no flag.
void write_hover(JsonWriter& json, const Document& document, std::size_t offset);
/// The flags, keys or choices of the release in use that could stand at the offset.
void write_completions(JsonWriter& json, const Document& document, std::size_t offset);

}  // namespace trainplan::server
