#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "job/placement.hpp"

/// A model's parts and their sizes, as one device holds them. All amounts are numbers of elements.
namespace trainplan::model {

struct Weights {
  /// Trainable, and the same on all data-parallel ranks. Routers and shared experts are among them.
  Int dense;
  /// Trainable, and part of the routed experts, which have data-parallel groups of their own.
  Int expert;
  /// With LoRA, all but the adapters.
  Int frozen_dense;
  Int frozen_expert;
  /// Of the frozen ones, those that QLoRA stores in four bits.
  Int quantized;
  /// The largest single trainable tensors, which size an optimizer's scratch space.
  Int largest_dense;
  Int largest_expert;
  /// Of the dense ones, those that Muon leaves to another optimizer: the words, the output layer, norms and biases.
  Int non_matrix;
  /// The largest of the other dense tensors.
  Int largest_matrix;
  /// What the distributed optimizer's buffers leave free after the trainable tensors. See buffer_alignment().
  Int dense_padding;
  Int expert_padding;

  Int total() const { return dense + expert + frozen_dense + frozen_expert; }
  Weights& operator+=(const Weights& other);
};

enum class Attention : std::uint8_t {
  none,
  softmax,  ///< Multi-head or grouped-query.
  latent,
  compressed,     ///< DeepSeek-V4's: one head of keys that are its values too, in a window and pooled beyond it.
  gated_softmax,  ///< With a gate on its output, for which the query projection is twice as wide.
  gated_delta,    ///< Linear attention.
  state_space,    ///< Mamba 2.
};

/// Pools of this size overlap, so they are made from twice as many features. Only they can have an indexer.
inline constexpr std::int64_t k_overlapping_pool = 4;

enum class FeedForward : std::uint8_t { none, dense, moe };

/// A noop layer has neither attention nor a feed-forward part, and no weights.
struct Layer {
  Attention attention = Attention::none;
  FeedForward feed_forward = FeedForward::none;
  /// LongCat's layer: two attentions and two dense MLPs, beside the one feed-forward part.
  bool is_double = false;
  /// Sparse attention works out which keys to attend to, and does not take an earlier layer's choice.
  bool has_indexer = false;
  /// The tokens that compressed attention pools into one key. 0 if it pools none.
  std::int64_t pooled = 0;
  Weights weights;

  bool is_same_kind(const Layer& other) const {
    return attention == other.attention && feed_forward == other.feed_forward && has_indexer == other.has_indexer &&
           pooled == other.pooled;
  }
  bool is_noop() const { return is_same_kind({}); }
};

struct Chunk {
  /// Whether it takes tokens in, and whether it computes the loss.
  bool is_first = false;
  bool is_last = false;
  /// In the first chunk, and again in the one that has the multi-token prediction layers.
  Weights embedding;
  /// One for each of ChunkLayers' layers.
  std::vector<Layer> layers;
  /// Equally many for each depth of prediction. A depth's first includes its projection and norms, and a depth that
  /// repeats the one before has no weights.
  std::vector<Layer> mtp_layers;
  std::size_t mtp_depths = 0;
  /// In the last chunk, the model's own and one for each depth, wherever the prediction layers are.
  std::size_t losses = 0;
  /// The final norm, and the output layer unless it uses this chunk's embedding. The norm can be in an earlier chunk.
  Weights head;

  Weights weights() const;
};

struct Stage {
  std::vector<Chunk> chunks;

  Weights weights() const;
};

struct Model {
  /// By pipeline rank. Empty if the model is not understood.
  std::vector<Stage> stages;
  /// Why it is not, as a clause: "its layers come from a --spec that is not known".
  std::string obstacle;
};

/// Throws Undecided if a value that it needs is unknown.
Model describe(Reader& c, const Placement& placement);
/// The same, but a vocabulary of unknown size is no obstacle, and has no words.
Model describe_layers(Reader& c, const Placement& placement);

/// The distributed optimizer's buffers start each tensor at a multiple of this many elements.
Int buffer_alignment(Reader& c);

}  // namespace trainplan::model
