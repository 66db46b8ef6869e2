#pragma once

#include <optional>

#include "engine/reader.hpp"

namespace trainplan::features::vocabulary {

/// The size of the job's tokenizer. Empty where only its files know it, and they were not read.
std::optional<Int> token_count(Reader& c);

}  // namespace trainplan::features::vocabulary
