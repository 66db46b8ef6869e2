#pragma once

#include "job/architecture.hpp"
#include "plan/model/tally.hpp"

namespace trainplan::model {

/// All that makes one layer differ from another in the same model.
struct LayerShape {
  Attention attention = Attention::softmax;
  FeedForward feed_forward = FeedForward::dense;
  /// Hunyuan's cross-layer attention: it uses the keys and values of the layer before.
  bool borrows_keys = false;

  bool operator==(const LayerShape&) const = default;
};

/// The shape of the layer with this number, from 0.
LayerShape shape_of_layer(Reader& c, architecture::Spec spec, Int number);
Layer build_layer(Reader& c, architecture::Spec spec, const LayerShape& shape);

/// Adds the attention's own weights, without the norm before it.
void add_attention(Reader& c, Tally& tally, architecture::Spec spec, const LayerShape& shape);
void add_dense_mlp(Reader& c, Tally& tally);

}  // namespace trainplan::model
