#include "job/placement.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "flags/handles.hpp"
#include "flags/python_expression.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/pipeline_layout.hpp"
#include "job/traits.hpp"

namespace trainplan {
namespace {

/// Layer counts by pipeline rank, then by chunk.
using Counts = std::vector<std::vector<Int>>;

[[noreturn]] void refuse_placement() {
  throw Undecided::from_bad_value("a layer count that the pipeline can divide");
}

Int exact_share(Int whole, Int parts) {
  if (parts < 1 || whole < 0 || whole % parts != 0) {
    refuse_placement();
  }
  return whole / parts;
}

std::size_t as_size(Int number) {
  return static_cast<std::size_t>(number.value());
}

Counts listed_counts(Reader& c) {
  Counts counts;
  for (const std::string_view item : split(c[flag::num_layer_list], ',')) {
    counts.push_back({parse_python_int(item).value_or(-1)});
  }
  return counts;
}

/// The first rank builds both ends of the list, and the second chunk of every other rank is empty.
Counts u_shaped_counts(Reader& c, Int chunks) {
  Counts counts = listed_counts(c);
  if (chunks != 2 || counts.size() < 2) {
    refuse_placement();
  }
  const Int last = counts.back().front();
  counts.pop_back();
  for (std::vector<Int>& stage : counts) {
    stage.emplace_back(0);
  }
  counts.front().back() = last;
  return counts;
}

Counts unaligned_counts(Reader& c) {
  const Value& given = c.value(flag::pipeline_num_transformer_layers);
  const Value table = given.type() == Value::Type::text ? evaluate_python(given.text()).value : given;
  if (table.type() != Value::Type::list) {
    refuse_placement();
  }
  Counts counts;
  for (const Value& row : table.list()) {
    std::vector<Int>& stage = counts.emplace_back();
    for (const Value& count : row.type() == Value::Type::list ? row.list() : Value::List()) {
      stage.emplace_back(count.type() == Value::Type::integer ? count.integer() : -1);
    }
  }
  return counts;
}

/// Deals out the virtual stages of a layout or a hybrid pattern to the ranks in turn.
Counts dealt_counts(std::span<const std::string> spelt, Int stages, Int (*layers_in)(const std::string&)) {
  Counts counts(as_size(stages));
  for (std::size_t position = 0; position < spelt.size(); ++position) {
    counts[position % counts.size()].push_back(layers_in(spelt[position]));
  }
  return counts;
}

Counts layout_counts(Reader& c, Int stages) {
  return dealt_counts(pipeline_layout_of(c).stages, stages, [](const std::string& stage) -> Int {
    return std::ranges::count(stage, PipelineLayout::k_layer);
  });
}

/// The GPT script takes the number of virtual stages from a pattern, but not their sizes.
bool builds_stages_of_pattern(Reader& c) {
  return hybrid::builds_mamba(c) && c.has(flag::hybrid_layer_pattern) &&
         hybrid::parts_of(c[flag::hybrid_layer_pattern]).stages.size() > 1;
}

Counts pattern_counts(Reader& c, Int stages) {
  return dealt_counts(hybrid::parts_of(c[flag::hybrid_layer_pattern]).stages, stages,
                      [](const std::string& stage) -> Int { return stage.size(); });
}

/// Megatron's own split: even, apart from first and last stages of a given size, or an embedding and a loss that each
/// take a layer's place.
Counts megatron_counts(Reader& c, Int stages, Int chunks) {
  const bool has_last = c.has(flag::decoder_last_pipeline_num_layers);
  // A lone stage that is given both sizes takes that of the last.
  const bool has_first = c.has(flag::decoder_first_pipeline_num_layers) && !(has_last && stages == 1);
  const Int first = has_first ? c[flag::decoder_first_pipeline_num_layers] : 0;
  const Int last = c.value_or(flag::decoder_last_pipeline_num_layers, 0);
  const Int embedding = c.on(flag::account_for_embedding_in_pipeline_split) ? 1 : 0;
  const Int loss = c.on(flag::account_for_loss_in_pipeline_split) ? 1 : 0;
  const Int other_layers = c[flag::num_layers] + embedding + loss - first - last;
  const Int other_stages = stages - (has_first ? 1 : 0) - (has_last ? 1 : 0);
  const Int middle = other_stages == 0 && other_layers == 0 ? 0 : exact_share(other_layers, other_stages);
  Counts counts;
  for (Int stage = 0; stage < stages; ++stage) {
    const Int layers = has_last && stage == stages - 1 ? last : has_first && stage == 0 ? first : middle;
    counts.emplace_back(as_size(chunks), exact_share(layers, chunks));
  }
  counts.front().front() -= embedding;
  counts.back().back() -= loss;
  return counts;
}

/// Chunk c of stage r is slice c * pp + r of the model.
Placement in_model_order(const Counts& counts, Int layers) {
  Placement placement(counts.size());
  const std::size_t chunks = counts.front().size();
  const Int even_count = layers / counts.size() / chunks;
  Int next = 0;
  for (std::size_t chunk = 0; chunk < chunks; ++chunk) {
    for (std::size_t stage = 0; stage < counts.size(); ++stage) {
      if (counts[stage].size() != chunks || counts[stage][chunk] < 0) {
        refuse_placement();
      }
      placement[stage].push_back({next, counts[stage][chunk], layers / chunks * chunk + even_count * stage});
      next += counts[stage][chunk];
    }
  }
  if (next > limits::k_layers) {
    refuse_placement();
  }
  return placement;
}

/// The second chunks count back from the end of the model, so layers that are left over leave a gap in the middle.
Placement down_and_back(Int stages, Int layers) {
  if (layers < 0 || layers > limits::k_layers) {
    refuse_placement();
  }
  const Int count = layers / stages / 2;
  Placement placement;
  for (Int stage = 0; stage < stages; ++stage) {
    const Int down = stage * count;
    const Int back = layers - down - count;
    placement.push_back({{down, count, down}, {back, count, back}});
  }
  return placement;
}

}  // namespace

bool uses_dualpipev(Reader& c) {
  return c.is(flag::schedules_method, "dualpipev") && c.is_installed(feature::dualpipev);
}

bool has_virtual_stages(Reader& c) {
  return c.has(flag::virtual_pipeline_model_parallel_size) && c[flag::pipeline_model_parallel_size] > 1;
}

Int chunks_in_stage(Reader& c) {
  if (uses_dualpipev(c)) {
    return 2;
  }
  return has_virtual_stages(c) ? c[flag::virtual_pipeline_model_parallel_size] : 1;
}

bool has_uneven_ends(Reader& c) {
  return c.has(flag::decoder_first_pipeline_num_layers) || c.has(flag::decoder_last_pipeline_num_layers);
}

Int end_slots(Reader& c) {
  return (c.on(flag::account_for_embedding_in_pipeline_split) ? 1 : 0) +
         (c.on(flag::account_for_loss_in_pipeline_split) ? 1 : 0);
}

bool has_layer_list(Reader& c) {
  return traits(c).takes_layer_list && c.on(flag::num_layer_list);
}

bool builds_from_layer_list(Reader& c) {
  return c.on(flag::num_layer_list) && c.is_installed(feature::num_layer_list);
}

Placement place_layers(Reader& c) {
  const Int stages = c[flag::pipeline_model_parallel_size];
  const Int chunks = chunks_in_stage(c);
  if (c[flag::encoder_pipeline_model_parallel_size] > 0) {
    throw Undecided{"a model without encoder stages"};
  }
  if (const std::optional<Flag> ignored = hybrid::ignored_split_flag(c)) {
    throw Undecided{fmt::format("a Mamba model without {}", c.spelling(*ignored))};
  }
  if (stages < 1 || chunks < 1 || stages * chunks > 2 * limits::k_layers) {
    refuse_placement();
  }
  if (uses_dualpipev(c)) {
    return down_and_back(stages, c[flag::num_layers]);
  }
  Counts counts;
  if (c.on(flag::layerwise_disaggregated_training) && c.on(flag::num_layer_list)) {
    counts = u_shaped_counts(c, chunks);
  } else if (c.is_set(flag::pipeline_model_parallel_layout)) {
    counts = layout_counts(c, stages);
  } else if (builds_from_layer_list(c)) {
    counts = listed_counts(c);
  } else if (c.on(flag::pipeline_num_transformer_layers) && c.is_installed(feature::unaligned_pipeline)) {
    counts = unaligned_counts(c);
  } else if (builds_stages_of_pattern(c)) {
    counts = pattern_counts(c, stages);
  } else {
    counts = megatron_counts(c, stages, chunks);
  }
  if (counts.size() != as_size(stages) || counts.front().empty()) {
    refuse_placement();
  }
  return in_model_order(counts, c[flag::num_layers]);
}

Int rank_with_mtp(Reader& c) {
  const Int stages = c[flag::pipeline_model_parallel_size];
  if (traits(c).layout_places_mtp && c.has(flag::pipeline_model_parallel_layout)) {
    const std::vector<std::string> spelt = pipeline_layout_of(c).stages;
    for (std::size_t position = 0; position < spelt.size(); ++position) {
      if (spelt[position].find(PipelineLayout::k_mtp) != std::string::npos) {
        return position % stages;
      }
    }
  }
  return uses_dualpipev(c) ? 0 : stages - 1;
}

std::vector<Int> noop_layers(Reader& c) {
  return c.on(flag::noop_layers) && c.is_installed(feature::noop_layers) ? c.integers(flag::noop_layers)
                                                                         : std::vector<Int>();
}

}  // namespace trainplan
