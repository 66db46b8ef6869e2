#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "job/placement.hpp"

namespace trainplan {

/// Global layers that count from 0, rising.
using Layers = std::vector<std::int64_t>;

/// One chunk, in the stage and pipeline that hold it.
struct ChunkPlace {
  Int pp_rank;
  Int vpp_rank;
  Int chunks_in_stage;
  ChunkLayers layers;

  /// When the layer with this index in the chunk gets its turn, if a count of layers is dealt out over the whole stage:
  /// the first layer of every chunk comes before the second of any.
  Int turn_in_stage(Int index) const { return index * chunks_in_stage + vpp_rank; }
};

struct Recompute {
  Layers layers;
  /// "layer", "mlp" or "selective". Empty if the chunk recomputes nothing.
  std::string_view scope;
};

/// Whether MindSpeed's counts of recomputed layers are for a whole stage, and not for each of its chunks.
bool counts_recompute_per_stage(Reader& c);
bool compresses_activations(Reader& c);
/// Whether TransformerConfig ends up recomputing the module alone. With no list, that is the core attention.
bool recomputes_module(Reader& c, std::string_view module);

Layers all_layers(const ChunkPlace& chunk);
Layers noop_layers_in(Reader& c, const ChunkPlace& chunk);

// None of these holds a noop layer.

Layers dense_layers_in(Reader& c, const ChunkPlace& chunk);
Layers swapped_layers(Reader& c, const ChunkPlace& chunk);
Recompute recomputed_layers(Reader& c, const ChunkPlace& chunk);
Layers compressed_layers(Reader& c, const ChunkPlace& chunk);

/// Calls `visit` with each ChunkPlace.
template <typename Visit>
void for_each_chunk(const Placement& placement, const Visit& visit) {
  for (std::size_t stage = 0; stage < placement.size(); ++stage) {
    for (std::size_t chunk = 0; chunk < placement[stage].size(); ++chunk) {
      visit(ChunkPlace{stage, chunk, placement[stage].size(), placement[stage][chunk]});
    }
  }
}

}  // namespace trainplan
