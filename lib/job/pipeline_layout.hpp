#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reader.hpp"

namespace trainplan {

/// What a `--pipeline-model-parallel-layout` spells.
struct PipelineLayout {
  static constexpr char k_embedding = 'E';
  static constexpr char k_layer = 't';
  static constexpr char k_mtp = 'm';
  static constexpr char k_loss = 'L';

  /// The symbols of each virtual stage, in the model's order: chunk c of pipeline rank r is number c * pp + r.
  std::vector<std::string> stages;
  /// Why the text is no layout, to follow "the layout". There are then no stages.
  std::string fault;

  /// The symbols of all stages, with nothing between them.
  std::string symbols() const;
  Int count(char symbol) const;
};

/// Reads a layout as Megatron does: commas are dropped, then `(...)*n` is unrolled, and then `x*n`. It is a fault to
/// unroll to more than limits::k_list_items characters.
PipelineLayout parse_pipeline_layout(std::string_view text);

/// A short text that parses to the same stages, of which there must be at least one.
std::string write_pipeline_layout(const PipelineLayout& layout);

/// Virtual stages with these numbers of layers. The first also has the embedding, and the last has the prediction
/// layers and the loss.
PipelineLayout pipeline_layout_with(std::span<const Int> layers, Int mtp_layers = 0);

/// The job's own. Throws Undecided if it has none, or one with a fault.
PipelineLayout pipeline_layout_of(Reader& c);

}  // namespace trainplan
