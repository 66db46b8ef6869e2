#pragma once

#include "engine/reader.hpp"

/// Which features really act on the optimizer's state. Several of them are ignored unless other flags suit them.
namespace trainplan {

bool swaps_optimizer_state(Reader& c);
bool compresses_optimizer_state(Reader& c);
/// The switch of Megatron's own FSDP, which 0.14 renamed.
Flag megatron_fsdp_switch(const Reader& c);
/// Whether FSDP or LayerZeRO takes the place of Megatron's data parallelism.
bool replaces_data_parallelism(Reader& c);
/// Whether `--optimizer` names one from the emerging_optimizers package: any but Adam and SGD.
bool uses_emerging_optimizer(Reader& c);
/// Whether each data-parallel rank keeps the state of some whole parameters, and not a slice of all of them.
bool uses_layer_wise_optimizer(Reader& c);

}  // namespace trainplan
