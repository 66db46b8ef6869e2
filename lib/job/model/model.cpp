#include "job/model/model.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/model/layer.hpp"
#include "job/model/mamba.hpp"
#include "job/schedule.hpp"
#include "job/traits.hpp"

namespace trainplan::model {
namespace {

using architecture::Spec;

std::string obstacle_in_layers(Reader& c) {
  if (c.on(flag::use_legacy_models)) {
    return "it is a legacy model";
  }
  if (c.has(flag::yaml_cfg) || c.has(flag::heterogeneous_layers_config_path)) {
    return "its layers are described in another file";
  }
  if (!architecture::builds_gpt(c) && !hybrid::builds_mamba(c)) {
    return fmt::format("the model that {} builds is not known", abridged(c.entry()));
  }
  return "its layers come from a --spec that is not known";
}

bool has_deepseek4_mtp_spec(Reader& c) {
  return c.includes(flag::mtp_spec, "mindspeed_llm.tasks.models.spec.deepseek4_spec") &&
         architecture::layer_spec(c) == Spec::deepseek4;
}

std::string obstacle_to_counting(Reader& c) {
  if (architecture::layer_spec(c) == Spec::other && !is_mamba(c)) {
    return obstacle_in_layers(c);
  }
  const Flag reshapers[] = {flag::unaligned_linear, flag::balanced_moe_experts, flag::dist_train,
                            flag::layerwise_disaggregated_training};
  const auto reshaping = [&](Flag reshaper) {
    return fmt::format("{} changes the layers in a way that is not modelled", c.spelling(reshaper));
  };
  for (const Flag reshaper : reshapers) {
    if (c.on(reshaper)) {
      return reshaping(reshaper);
    }
  }
  // MindSpeed has a flag of the same name as Megatron's, with layers of its own behind it.
  if (traits(c).runs_on_npus && c.on(flag::experimental_attention_variant)) {
    return reshaping(flag::experimental_attention_variant);
  }
  if (c.value_or(flag::tensor_parallel_num_weight_shards, 0) > c[flag::tensor_model_parallel_size]) {
    return reshaping(flag::tensor_parallel_num_weight_shards);
  }
  if (c.value_or(flag::expert_tensor_parallel_num_weight_shards, 0) > architecture::expert_tensor_parallel_size(c)) {
    return reshaping(flag::expert_tensor_parallel_num_weight_shards);
  }
  if (c.has(flag::mtp_spec) && !has_deepseek4_mtp_spec(c)) {
    return "its prediction layers come from an --mtp-spec that is not known";
  }
  if (is_enabled_by(c, flag::tp_2d) && (c.on(flag::num_experts) || architecture::has_latent_attention(c))) {
    return fmt::format("--tp-2d has no layers for {}, so how the grid splits them is not defined",
                       c.on(flag::num_experts) ? "experts" : "latent attention");
  }
  return {};
}

/// Builds the chunks of one model. Few layers differ, so each shape is counted once.
class Builder {
public:
  Builder(Reader& c, const Placement& placement)
      : m_reader(c),
        m_placement(placement),
        m_spec(architecture::layer_spec(c)),
        m_noop_layers(noop_layers(c)),
        m_schedule{.kind = schedule_kind(c), .stages = std::ssize(placement)},
        m_mamba_shapes(is_mamba(c) ? mamba_layer_shapes(c) : std::vector<LayerShape>()),
        m_mtp_depths(mtp_depths()) {}

  Chunk chunk(std::size_t stage, std::size_t index) {
    const auto last_stage = static_cast<std::size_t>(m_schedule.rank_with_loss());
    Chunk chunk{.is_first = stage == 0 && index == 0,
                .is_last = stage == last_stage && index + 1 == m_placement[stage].size()};
    const ChunkLayers& layers = m_placement[stage][index];
    for (Int offset = 0; offset < layers.count; ++offset) {
      const bool is_noop = std::ranges::binary_search(m_noop_layers, layers.even_first + offset);
      chunk.layers.push_back(is_noop ? Layer() : layer(shape_at(layers, offset)));
    }
    if (m_mtp_depths > 0 && rank_with_mtp(m_reader) == stage && index + 1 == m_placement[stage].size()) {
      add_mtp_layers(chunk, layers);
    }
    if (chunk.is_first || chunk.mtp_depths > 0) {
      // With DualPipeV the prediction layers borrow the words of the first chunk, which is on the same device.
      chunk.embedding = embedding(chunk.is_first || m_schedule.kind != Schedule::Kind::dualpipev);
    }
    if (has_final_norm(chunk, layers)) {
      chunk.head = final_norm();
    }
    if (chunk.is_last) {
      chunk.losses = 1 + m_mtp_depths;
      chunk.head += output_layer(chunk.is_first);
    }
    return chunk;
  }

private:
  bool is_hybrid() const { return m_spec == Spec::other; }

  std::size_t mtp_depths() {
    const Int per_depth = is_hybrid() ? mamba_mtp_shapes(m_reader).size() : 1;
    const Int depths = per_depth > 0 ? std::max<Int>(0, m_reader.value_or(flag::mtp_num_layers, 0)) : 0;
    if (depths * per_depth > limits::k_layers) {
      throw Undecided{"fewer --mtp-num-layers"};
    }
    return static_cast<std::size_t>(depths.value());
  }

  LayerShape shape_at(const ChunkLayers& layers, Int offset) {
    const Int number = (traits(m_reader).numbers_layers_evenly ? layers.even_first : layers.first) + offset;
    if (!is_hybrid()) {
      return shape_of_layer(m_reader, m_spec, {number, layers.first + offset});
    }
    if (number >= m_mamba_shapes.size()) {
      throw Undecided{"stages that hold the model's layers and no more"};
    }
    return m_mamba_shapes[static_cast<std::size_t>(number.value())];
  }

  Layer layer(const LayerShape& shape) {
    const auto known = std::ranges::find(m_layers, shape, &std::pair<LayerShape, Layer>::first);
    return known != m_layers.end() ? known->second
                                   : m_layers.emplace_back(shape, build_layer(m_reader, m_spec, shape)).second;
  }

  /// A GPT's prediction layer has the shape of the layer before it.
  LayerShape mtp_shape(const ChunkLayers& layers) {
    LayerShape shape = shape_at(layers, layers.count - 1);
    shape.routes_by_hash = false;
    if (layers.count == 0 && m_reader.on(flag::num_experts)) {
      // Without such a layer in its chunk it takes the default one, which has experts if the model has any.
      shape.feed_forward = FeedForward::moe;
    }
    if (has_deepseek4_mtp_spec(m_reader) && m_reader.includes(flag::mtp_spec, "mtp_spec")) {
      shape.pooled = 0;
      shape.has_indexer = false;
    } else if (traits(m_reader).has_model_family_specs) {
      // Its attention takes itself for the first of the chunk.
      const LayerShape first = shape_at(layers, 0);
      shape.pooled = first.pooled;
      shape.has_indexer = first.has_indexer;
    }
    return shape;
  }

  void add_mtp_layers(Chunk& chunk, const ChunkLayers& layers) {
    std::vector<Layer> depth;
    for (const LayerShape& shape : is_hybrid() ? mamba_mtp_shapes(m_reader) : std::vector{mtp_shape(layers)}) {
      depth.push_back(layer(shape));
    }
    // A norm for each of its two inputs, the projection that joins them, and a norm for its output.
    const Int hidden = m_reader[flag::hidden_size];
    Tally tally(m_reader);
    tally.norm(hidden);
    tally.norm(hidden);
    tally.column("eh_proj", 2 * hidden, hidden);
    depth.front().weights += tally.weights();
    depth.front().weights += final_norm();
    for (; chunk.mtp_depths < m_mtp_depths; ++chunk.mtp_depths) {
      chunk.mtp_layers.insert(chunk.mtp_layers.end(), depth.begin(), depth.end());
      for (Layer& repeated : depth) {
        repeated.weights = m_reader.on(flag::mtp_use_repeated_layer) ? Weights() : repeated.weights;
      }
    }
  }

  /// Prediction layers that need not be beside the loss are given the norm's output, so it follows the last layer.
  bool has_final_norm(const Chunk& chunk, const ChunkLayers& layers) {
    if (is_hybrid() || !traits(m_reader).layout_places_mtp || !m_reader.has(flag::mtp_num_layers)) {
      return chunk.is_last;
    }
    return layers.count > 0 && layers.first + layers.count == m_reader[flag::num_layers];
  }

  Weights final_norm() {
    Tally tally(m_reader);
    if (m_spec == Spec::deepseek4) {
      add_stream_merger(m_reader, tally);
    }
    tally.norm(m_reader[flag::hidden_size]);
    return tally.weights();
  }

  Int vocabulary_share() {
    return share(m_reader.value_or(flag::padded_vocabulary, 0), m_reader[flag::tensor_model_parallel_size]);
  }

  Weights embedding(bool has_words) {
    Tally tally(m_reader);
    if (has_words) {
      tally.tensor(vocabulary_share() * m_reader[flag::hidden_size]);
    }
    if (m_reader.is(flag::position_embedding_type, "learned_absolute")) {
      tally.matrix(m_reader[flag::max_position_embeddings] * m_reader[flag::hidden_size]);
    }
    return tally.weights();
  }

  Weights output_layer(bool is_first_chunk_too) {
    Tally tally(m_reader);
    if (m_reader.on(flag::untie_embeddings_and_output_weights) || !is_first_chunk_too) {
      tally.linear({"output_layer", m_reader[flag::hidden_size], vocabulary_share()});
    }
    if (m_reader.on(flag::add_output_layer_bias)) {
      tally.tensor(vocabulary_share());
    }
    Weights weights = tally.weights();
    weights.non_matrix = weights.dense;
    weights.largest_matrix = 0;
    return weights;
  }

  Reader& m_reader;
  const Placement& m_placement;
  Spec m_spec;
  std::vector<Int> m_noop_layers;
  Schedule m_schedule;
  std::vector<LayerShape> m_mamba_shapes;
  std::size_t m_mtp_depths;
  std::vector<std::pair<LayerShape, Layer>> m_layers;
};

}  // namespace

Weights Chunk::weights() const {
  Weights sum = embedding;
  for (const Layer& layer : layers) {
    sum += layer.weights;
  }
  for (const Layer& layer : mtp_layers) {
    sum += layer.weights;
  }
  return sum += head;
}

Weights Stage::weights() const {
  Weights sum;
  for (const Chunk& chunk : chunks) {
    sum += chunk.weights();
  }
  return sum;
}

Model describe(Reader& c, const Placement& placement) {
  if (obstacle_to_counting(c).empty() && !c.has(flag::padded_vocabulary)) {
    return {
      .obstacle =
        "the vocabulary's size is in the tokenizer's files; give --tokenizer-size N, or --check-paths to read them"};
  }
  return describe_layers(c, placement);
}

Model describe_layers(Reader& c, const Placement& placement) {
  Model model{.obstacle = obstacle_to_counting(c)};
  if (!model.obstacle.empty()) {
    return model;
  }
  Builder builder(c, placement);
  for (std::size_t rank = 0; rank < placement.size(); ++rank) {
    Stage& stage = model.stages.emplace_back();
    for (std::size_t index = 0; index < placement[rank].size(); ++index) {
      stage.chunks.push_back(builder.chunk(rank, index));
    }
  }
  return model;
}

}  // namespace trainplan::model
