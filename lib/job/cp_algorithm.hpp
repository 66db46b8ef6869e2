#pragma once

#include <string_view>

#include "engine/reader.hpp"

namespace trainplan::features {

/// Whether the job splits its sequences with this value of --context-parallel-algo.
bool uses_cp_algo(Reader& c, std::string_view algorithm);

/// Whether MindSpeed installs its context-parallel attention: for context parallelism, or for a ring over TP-2D's y.
bool wants_cp_attention(Reader& c);

/// The ranks that share one sequence inside attention. TP-2D's y is among them.
Int sequence_ranks(Reader& c);
/// Of those, the ranks that trade tokens for heads, as Ulysses does. The rest pass keys and values round a ring.
Int ulysses_ranks(Reader& c);
/// The key/value heads of one rank, before that exchange.
Int local_key_value_heads(Reader& c);

}  // namespace trainplan::features
