#pragma once

#include <string_view>

#include "engine/reader.hpp"

namespace trainplan::features {

/// Whether the job splits its sequences with this value of --context-parallel-algo.
bool uses_cp_algo(Reader& c, std::string_view algorithm);

/// Whether MindSpeed installs its context-parallel attention: for context parallelism, or for a ring over TP-2D's y.
bool wants_cp_attention(Reader& c);

}  // namespace trainplan::features
