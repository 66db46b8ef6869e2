#pragma once

#include "server/document.hpp"

namespace trainplan::server {

/// Both write an array, and the document must have a verdict.
void write_diagnostics(JsonWriter& json, const Document& document);
/// The quick fixes for the request's range, and the action that applies all safe fixes.
void write_code_actions(JsonWriter& json, const Document& document, const JsonNode& request, const Workspace& workspace,
                        const Settings& settings);

}  // namespace trainplan::server
