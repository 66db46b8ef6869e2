#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace trainplan::testing {

/// The .idx of documents with these lengths, whose tokens take 2 or 4 bytes.
std::string index_bytes(const std::vector<int>& lengths, int token_bytes = 2);

/// The disk, with relative paths leading to the datasets and checkpoints that the rules' examples name.
std::shared_ptr<const Files> example_files();

}  // namespace trainplan::testing
