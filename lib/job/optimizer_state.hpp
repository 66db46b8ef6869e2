#pragma once

#include "engine/reader.hpp"

/// Which features really act on the optimizer's state. Several of them are ignored unless other flags suit them.
namespace trainplan {

bool swaps_optimizer_state(Reader& c);
bool compresses_optimizer_state(Reader& c);
/// Whether FSDP or LayerZeRO takes the place of Megatron's data parallelism.
bool replaces_data_parallelism(Reader& c);

}  // namespace trainplan
