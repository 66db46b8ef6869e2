#pragma once

#include <vector>

#include "job/model/layer.hpp"

namespace trainplan::model {

/// Whether the job builds Megatron's MambaModel, or its successor HybridModel, from one of upstream's specs.
bool is_mamba(Reader& c);
/// The features inside a state-space mixer.
Int mixer_width(Reader& c);

/// Each layer of a hybrid model has an attention of some kind or a feed-forward part, and never both.
std::vector<LayerShape> mamba_layer_shapes(Reader& c);
/// The layers of one depth of multi-token prediction. There are none unless the pattern spells them.
std::vector<LayerShape> mamba_mtp_shapes(Reader& c);

}  // namespace trainplan::model
