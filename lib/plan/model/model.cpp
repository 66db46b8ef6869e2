#include "plan/model/model.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/schedule.hpp"
#include "job/traits.hpp"
#include "plan/model/layer.hpp"
#include "plan/model/mamba.hpp"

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

std::string obstacle_to_counting(Reader& c) {
  if (!architecture::is_known_model(c) && !is_mamba(c)) {
    return obstacle_in_layers(c);
  }
  const Flag reshapers[] = {flag::unaligned_linear, flag::balanced_moe_experts, flag::experimental_attention_variant,
                            flag::dist_train, flag::layerwise_disaggregated_training};
  for (const Flag reshaper : reshapers) {
    if (c.on(reshaper)) {
      return fmt::format("{} changes the layers in a way that is not modelled", c.spelling(reshaper));
    }
  }
  if (is_enabled_by(c, flag::tp_2d) && (c.on(flag::num_experts) || architecture::has_latent_attention(c))) {
    return fmt::format("--tp-2d has no layers for {}, so how the grid splits them is not defined",
                       c.on(flag::num_experts) ? "experts" : "latent attention");
  }
  if (!c.has(flag::padded_vocabulary)) {
    return "the vocabulary's size is in the tokenizer's files; give --tokenizer-size N, or --check-paths to read them";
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
        m_mamba_shapes(is_mamba(c) ? mamba_layer_shapes(c) : std::vector<LayerShape>()) {}

  Chunk chunk(std::size_t stage, std::size_t index) {
    const auto last_stage = static_cast<std::size_t>(m_schedule.rank_with_loss());
    Chunk chunk{.is_first = stage == 0 && index == 0,
                .is_last = stage == last_stage && index + 1 == m_placement[stage].size()};
    const ChunkLayers& layers = m_placement[stage][index];
    const Int first = traits(m_reader).numbers_layers_evenly ? layers.even_first : layers.first;
    for (Int offset = 0; offset < layers.count; ++offset) {
      const bool is_noop = std::ranges::binary_search(m_noop_layers, layers.even_first + offset);
      chunk.layers.push_back(is_noop ? Layer() : layer(first + offset));
    }
    const Int mtp_count = chunk.is_last && m_mamba_shapes.empty() ? m_reader.value_or(flag::mtp_num_layers, 0) : 0;
    if (mtp_count > limits::k_layers) {
      throw Undecided{"fewer --mtp-num-layers"};
    }
    if (mtp_count > 0) {
      chunk.mtp_layers.assign(static_cast<std::size_t>(mtp_count.value()), mtp_layer(first + layers.count - 1));
    }
    if (chunk.is_first || mtp_count > 0) {
      // With DualPipeV the prediction layers borrow the words of the first chunk, which is on the same device.
      chunk.embedding = embedding(chunk.is_first || m_schedule.kind != Schedule::Kind::dualpipev);
    }
    if (chunk.is_last) {
      chunk.head = head(chunk.is_first);
    }
    return chunk;
  }

private:
  Layer layer(Int number) {
    if (!m_mamba_shapes.empty() && number >= m_mamba_shapes.size()) {
      throw Undecided{"stages that hold the model's layers and no more"};
    }
    const LayerShape shape = m_mamba_shapes.empty() ? shape_of_layer(m_reader, m_spec, number)
                                                    : m_mamba_shapes[static_cast<std::size_t>(number.value())];
    const auto known = std::ranges::find(m_layers, shape, &std::pair<LayerShape, Layer>::first);
    return known != m_layers.end() ? known->second
                                   : m_layers.emplace_back(shape, build_layer(m_reader, m_spec, shape)).second;
  }

  /// It has the shape of the layer before it, a norm for each of its two inputs, and one for its output.
  Layer mtp_layer(Int number_before) {
    const Int hidden = m_reader[flag::hidden_size];
    Tally tally(m_reader);
    tally.norm(hidden);
    tally.norm(hidden);
    tally.column("eh_proj", 2 * hidden, hidden);
    tally.norm(hidden);
    Layer mtp = layer(number_before);
    mtp.weights += tally.weights();
    return mtp;
  }

  Int vocabulary_share() {
    return share(m_reader[flag::padded_vocabulary], m_reader[flag::tensor_model_parallel_size]);
  }

  Weights embedding(bool has_words) {
    Tally tally(m_reader);
    if (has_words) {
      tally.tensor(vocabulary_share() * m_reader[flag::hidden_size]);
    }
    if (m_reader.is(flag::position_embedding_type, "learned_absolute")) {
      tally.tensor(m_reader[flag::max_position_embeddings] * m_reader[flag::hidden_size]);
    }
    return tally.weights();
  }

  Weights head(bool is_first_chunk_too) {
    Tally tally(m_reader);
    tally.norm(m_reader[flag::hidden_size]);
    if (m_reader.on(flag::untie_embeddings_and_output_weights) || !is_first_chunk_too) {
      tally.linear({"output_layer", m_reader[flag::hidden_size], vocabulary_share()});
    }
    if (m_reader.on(flag::add_output_layer_bias)) {
      tally.tensor(vocabulary_share());
    }
    return tally.weights();
  }

  Reader& m_reader;
  const Placement& m_placement;
  Spec m_spec;
  std::vector<Int> m_noop_layers;
  Schedule m_schedule;
  std::vector<LayerShape> m_mamba_shapes;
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
