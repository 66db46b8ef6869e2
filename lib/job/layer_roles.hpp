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
};

struct Recompute {
  Layers layers;
  /// "layer", "mlp" or "selective". Empty if the chunk recomputes nothing.
  std::string_view scope;
};

Layers all_layers(const ChunkPlace& chunk);
Layers noop_layers_in(Reader& c, const ChunkPlace& chunk);

// None of these holds a noop layer.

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
