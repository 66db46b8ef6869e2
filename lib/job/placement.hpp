#pragma once

#include <vector>

#include "engine/reader.hpp"
#include "flags/handles.hpp"

namespace trainplan {

/// The consecutive layers that one virtual stage builds. They are global, count from 0, and include noop layers.
struct ChunkLayers {
  Int first;
  Int count;
  /// Where the Ascend stacks' layer builders take the chunk to start: as if all chunks had one size. They pick noop
  /// and dense layers by this numbering.
  Int even_first;
};

/// Indexed by pipeline rank, then by virtual chunk.
using Placement = std::vector<std::vector<ChunkLayers>>;

/// Megatron's flags for stages of different sizes.
inline constexpr Flag k_uneven_split_flags[] = {
  flag::decoder_first_pipeline_num_layers, flag::decoder_last_pipeline_num_layers,
  flag::account_for_embedding_in_pipeline_split, flag::account_for_loss_in_pipeline_split};

/// Where the stack builds each layer: even, interleaved, uneven, listed, U-shaped, DualPipeV, or as a layout or a
/// hybrid pattern spells it. For Moment::model and later.
Placement place_layers(Reader& c);
/// The pipeline rank whose last chunk has the multi-token prediction layers.
Int rank_with_mtp(Reader& c);

bool uses_dualpipev(Reader& c);
/// Whether the flags ask for interleaving, and there is more than one stage to interleave.
bool has_virtual_stages(Reader& c);
/// The virtual chunks of each pipeline stage: 1 without interleaving, and 2 with DualPipeV.
Int chunks_in_stage(Reader& c);
/// Whether the first or the last stage is given a size of its own.
bool has_uneven_ends(Reader& c);
/// The places that the embedding and the loss take when they count as layers.
Int end_slots(Reader& c);
/// Whether MindSpeed-LLM's `--num-layer-list` is given.
bool has_layer_list(Reader& c);
/// Whether that list decides the stages' sizes.
bool builds_from_layer_list(Reader& c);
/// The numbers of the noop layers, rising, if the job builds any. They count as ChunkLayers::even_first does.
std::vector<Int> noop_layers(Reader& c);

}  // namespace trainplan
