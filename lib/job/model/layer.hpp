#pragma once

#include <cstdint>

#include "job/architecture.hpp"
#include "job/model/tally.hpp"

namespace trainplan::model {

/// All that makes one layer differ from another in the same model.
struct LayerShape {
  Attention attention = Attention::softmax;
  FeedForward feed_forward = FeedForward::dense;
  /// Hunyuan's cross-layer attention: it uses the keys and values of the layer before.
  bool borrows_keys = false;
  /// Megatron's sparse attention, whether or not this layer has the indexer.
  bool is_sparse = false;
  bool has_indexer = false;
  std::int64_t pooled = 0;
  /// A table gives each word its experts.
  bool routes_by_hash = false;

  bool operator==(const LayerShape&) const = default;
};

/// A layer's number, from 0. MindSpeed-LLM has two, which differ where the chunks are uneven.
struct LayerNumber {
  /// The one by which the layer's kind is chosen.
  Int built;
  Int real;
};

LayerShape shape_of_layer(Reader& c, architecture::Spec spec, LayerNumber number);
/// Whether a sparse layer of Megatron's, with this number from 0, has an indexer of its own.
bool has_own_indexer(Reader& c, Int number);
/// A hybrid model is built with Spec::other.
Layer build_layer(Reader& c, architecture::Spec spec, const LayerShape& shape);

/// Adds the attention's own weights, without the norm before it.
void add_attention(Reader& c, Tally& tally, architecture::Spec spec, const LayerShape& shape);
void add_dense_mlp(Reader& c, Tally& tally);
/// What merges the residual streams of `--enable-mhc` into one, before the final norm.
void add_stream_merger(Reader& c, Tally& tally);

}  // namespace trainplan::model
