#pragma once

#include <string>

#include "base/encoding.hpp"
#include "input/document/dialects.hpp"

namespace trainplan::document {

/// The launches in the containers of a Kubernetes manifest, which may have several documents.
Outcome read_manifest(const std::string& path, DecodedText decoded, const ReadOptions& options, Sources& sources);

}  // namespace trainplan::document
