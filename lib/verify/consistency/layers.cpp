#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "verify/consistency/parts.hpp"

namespace trainplan::verify {
namespace {

using LayerSet = std::set<std::size_t>;

/// With one of these, stages may differ in size.
constexpr std::string_view k_uneven_split_arguments = R"(
  account_for_embedding_in_pipeline_split account_for_loss_in_pipeline_split decoder_first_pipeline_num_layers
  decoder_last_pipeline_num_layers hybrid_layer_pattern num_layer_list pipeline_model_parallel_layout
  pipeline_num_transformer_layers
)";

bool is_split_evenly(const Plan& plan) {
  return std::ranges::none_of(split_words(k_uneven_split_arguments), [&](std::string_view name) {
    return plan.arg(name).is_known() && !plan.arg(name).is_false();
  });
}

bool has_layer_list(const Plan& plan) {
  return plan.installs("num-layer-list") && !plan.installs("dualpipev") &&
         !plan.installs("pipeline-model-parallel-layout") && plan.arg("num_layer_list").is_known();
}

bool has_layer_table(const Plan& plan) {
  return plan.installs("unaligned-pipeline") && !plan.installs("dualpipev") && !has_layer_list(plan);
}

/// Split training puts the two ends of the model on the first stage.
bool is_u_shaped(const Plan& plan) {
  return plan.arg("layerwise_disaggregated_training").is_on();
}

std::size_t chunks_in_stage(const Plan& plan) {
  if (plan.installs("dualpipev")) {
    return plan.degree("vpp");
  }
  // A list of layers has one entry for each stage, however many virtual stages there are.
  return plan.degree("pp") == 1 || (has_layer_list(plan) && !is_u_shaped(plan)) ? 1 : plan.degree("vpp");
}

LayerSet layers_in(const PlanValue& list) {
  LayerSet layers;
  for (const PlanValue& item : list.items()) {
    if (!layers.insert(item.whole(0, limits::k_layers - 1)).second) {
      item.refuse("a layer that is not listed before");
    }
  }
  return layers;
}

void require_layers(const PlanValue& list, const LayerSet& expected, std::string_view reason) {
  LayerSet differing;
  std::ranges::set_symmetric_difference(layers_in(list), expected, std::inserter(differing, differing.end()));
  if (!differing.empty()) {
    const std::size_t layer = *differing.begin();
    list.refuse(fmt::format("one {} layer {}, {}", expected.contains(layer) ? "with" : "without", layer, reason));
  }
}

/// Each of a list's items says which one it is.
std::vector<PlanValue> numbered_items(const PlanValue& list, std::size_t count, const char* size, const char* number) {
  std::vector<PlanValue> items = list.items();
  if (items.size() != count) {
    list.refuse(fmt::format("one of {}, as parallel.{} says", counted(static_cast<std::int64_t>(count), "item"), size));
  }
  for (std::size_t index = 0; index < count; ++index) {
    require_number(items[index][number], static_cast<double>(index), "its place in the list");
  }
  return items;
}

/// What happens to the layers of one chunk.
class ChunkRoles {
public:
  ChunkRoles(const Plan& plan, PlanValue chunk)
      : m_plan(plan), m_chunk(std::move(chunk)), m_layers(layers_in(m_chunk["layers"])) {}

  void compare(const PlanValue& swap_policy) const {
    for (const char* role : {"noop", "swap", "prefetch", "recompute", "compress"}) {
      where_known([&] { require_own_layers(role); });
    }
    where_known([&] { compare_noops(); });
    where_known([&] { compare_compression(); });
    where_known([&] { compare_swaps(swap_policy); });
    where_known([&] { compare_recomputation(); });
  }

private:
  void require_own_layers(std::string_view role) const {
    const LayerSet allowed = role == "noop" || !m_chunk["noop"].is_known() ? m_layers : real_layers();
    for (const PlanValue& item : m_chunk[role].items()) {
      if (const std::size_t layer = item.whole(0, limits::k_layers - 1); !allowed.contains(layer)) {
        item.refuse(m_layers.contains(layer) ? "a layer that is not a noop" : "one of the chunk's layers");
      }
    }
  }

  LayerSet real_layers() const {
    const LayerSet noops = layers_in(m_chunk["noop"]);
    LayerSet layers = m_layers;
    std::erase_if(layers, [&](std::size_t layer) { return noops.contains(layer); });
    return layers;
  }

  /// Those of the layers that a flag names, if it gives layer 0 the number `first`.
  static LayerSet named_by(const PlanValue& flag, double first, LayerSet layers) {
    std::set<double> numbers;
    for (const PlanValue& item : flag.items(limits::k_list_items)) {
      numbers.insert(item.number() - first);
    }
    std::erase_if(layers, [&](std::size_t layer) { return !numbers.contains(static_cast<double>(layer)); });
    return layers;
  }

  /// Requires an empty list where the feature is not installed.
  bool has_feature(std::string_view feature, std::string_view role) const {
    if (!m_plan.installs(feature)) {
      require_layers(m_chunk[role], {}, fmt::format("since `features` does not list {}", feature));
    }
    return m_plan.installs(feature);
  }

  void compare_noops() const {
    // MindSpeed finds these layers as if the split were even.
    if (has_feature("noop-layers", "noop") && is_split_evenly(m_plan)) {
      require_layers(m_chunk["noop"], named_by(m_plan.arg("noop_layers"), 0, m_layers), "as args.noop_layers says");
    }
  }

  void compare_compression() const {
    if (has_feature("compress-activation", "compress")) {
      require_layers(m_chunk["compress"], named_by(m_plan.arg("compress_activation"), 1, real_layers()),
                     "as args.compress_activation says");
    }
  }

  void compare_swaps(const PlanValue& policy) const {
    require_layers(m_chunk["prefetch"], layers_in(m_chunk["swap"]), "as `swap` says");
    if (!has_feature("swap-attention", "swap") || !policy.exists()) {
      return;
    }
    for (const char* role : {"swap", "prefetch"}) {
      const std::vector<PlanValue> lists = policy[role].items();
      const std::size_t chunk = m_chunk["vpp_rank"].whole(0, limits::k_layers);
      const std::vector<PlanValue> indices = chunk < lists.size() ? lists[chunk].items() : std::vector<PlanValue>();
      LayerSet expected = real_layers();
      std::erase_if(expected, [&](std::size_t layer) {
        const std::size_t index = layer - *m_layers.begin();
        return index >= indices.size() || indices[index].text() != std::to_string(index);
      });
      require_layers(m_chunk[role], expected, "as the stage's swap_policy says");
    }
  }

  void compare_recomputation() const {
    const PlanValue scope = m_chunk["recompute_scope"];
    if (layers_in(m_chunk["recompute"]).empty() == scope.is_known()) {
      scope.refuse(scope.is_known() ? "null, since no layer is recomputed" : "known, since layers are recomputed");
    }
    // This flag changes the granularity after `args` is taken.
    if (m_plan.arg("moe_layer_recompute").is_on()) {
      return;
    }
    const auto is = [&](std::string_view name, std::string_view text) {
      return m_plan.arg(name).is_known() && m_plan.arg(name).text() == text;
    };
    const bool swaps = m_plan.installs("swap-attention");
    const bool is_selective = is("recompute_granularity", "selective");
    const bool is_full = !swaps && is("recompute_granularity", "full");
    if ((is_selective && !swaps) || (is_full && is("recompute_method", "uniform"))) {
      require_layers(m_chunk["recompute"], real_layers(), "as args.recompute_granularity says");
    }
    if (!(scope.text() == "mlp" ? swaps : scope.text() == "layer" ? is_full : is_selective)) {
      scope.refuse("one that args.recompute_granularity or swap-attention asks for");
    }
  }

  const Plan& m_plan;
  PlanValue m_chunk;
  LayerSet m_layers;
};

/// Chunk c of stage r is slice c * pp + r of the model, but under DualPipeV the second chunks run back up the stages.
void compare_placement(const Plan& plan, const std::vector<std::vector<PlanValue>>& chunks_by_stage) {
  const std::size_t stages = chunks_by_stage.size();
  const std::size_t slices = stages * chunks_by_stage.front().size();
  const std::size_t layers = plan.arg("num_layers").whole(0, limits::k_layers);
  const bool is_v_shaped = plan.installs("dualpipev");
  // MindSpeed builds what this table says, whatever --num-layers is.
  const bool has_table = has_layer_table(plan);
  const PlanValue table = plan.arg("pipeline_num_transformer_layers");
  const bool is_even = is_split_evenly(plan);
  // DualPipeV leaves out the layers that do not divide, in the middle of the model.
  const std::size_t left_out = is_v_shaped ? layers % slices : 0;
  std::size_t next = 0;
  for (std::size_t slice = 0; slice < slices; ++slice) {
    const std::size_t stage = is_v_shaped && slice >= stages ? slices - 1 - slice : slice % stages;
    const PlanValue list = chunks_by_stage[stage][slice / stages]["layers"];
    next += slice == stages ? left_out : 0;
    const std::vector<PlanValue> items = list.items();
    for (const PlanValue& item : items) {
      require_number(item, static_cast<double>(next++), "the model's next layer");
    }
    if (has_table && table.is_list()) {
      const std::vector<PlanValue> rows = table.items();
      if (stage >= rows.size() || slice / stages >= rows[stage].items().size()) {
        table.refuse("one with a number for each chunk");
      }
      require_number(rows[stage].items()[slice / stages], static_cast<double>(items.size()), "as `stages` says");
    }
    if (is_even && items.size() != layers / slices) {
      list.refuse(fmt::format("one of {}, an even share of args.num_layers",
                              counted(static_cast<std::int64_t>(layers / slices), "layer")));
    }
  }
  if (!has_table) {
    require_number(plan.arg("num_layers"), static_cast<double>(next), "the number of layers in `stages`");
  }
}

void compare_stage_sizes(const Plan& plan, const std::vector<std::vector<PlanValue>>& chunks_by_stage) {
  if (plan.installs("dualpipev") || has_layer_table(plan) || is_u_shaped(plan)) {
    return;
  }
  std::vector<std::size_t> sizes;
  for (const std::vector<PlanValue>& chunks : chunks_by_stage) {
    std::size_t& size = sizes.emplace_back();
    for (const PlanValue& chunk : chunks) {
      size += chunk["layers"].items().size();
    }
  }
  if (has_layer_list(plan)) {
    const PlanValue list = plan.arg("num_layer_list");
    const auto is_size = [](std::string_view item, std::size_t size) {
      return parse_python_int(item) == static_cast<std::int64_t>(size);
    };
    if (!std::ranges::equal(split(list.text(), ','), sizes, is_size)) {
      list.refuse("the number of layers in each of `stages`");
    }
    return;
  }
  for (const auto& [name, size] : {std::pair{"decoder_first_pipeline_num_layers", sizes.front()},
                                   {"decoder_last_pipeline_num_layers", sizes.back()}}) {
    if (plan.arg(name).is_known() && sizes.size() > 1) {
      require_number(plan.arg(name), static_cast<double>(size), "as `stages` says");
    }
  }
  const PlanValue chunk_size = plan.arg("num_layers_per_virtual_pipeline_stage");
  const std::size_t chunks = chunks_by_stage.front().size();
  if (chunk_size.is_known() && chunks > 1 && is_split_evenly(plan) &&
      sizes.front() / chunk_size.whole(1, limits::k_layers) != chunks) {
    chunk_size.refuse(fmt::format("{}, as `stages` says", sizes.front() / chunks));
  }
}

}  // namespace

void require_consistent_layers(const Plan& plan) {
  where_known([&] {
    const std::vector<PlanValue> stages = numbered_items(plan["stages"], plan.degree("pp"), "pp", "pp_rank");
    std::vector<std::vector<PlanValue>> chunks_by_stage;
    for (const PlanValue& stage : stages) {
      if (stage["swap_policy"].exists() && !plan.installs("swap-attention")) {
        stage["swap_policy"].refuse("missing, since `features` does not list swap-attention");
      }
      chunks_by_stage.push_back(numbered_items(stage["chunks"], chunks_in_stage(plan), "vpp", "vpp_rank"));
    }
    where_known([&] { compare_placement(plan, chunks_by_stage); });
    where_known([&] { compare_stage_sizes(plan, chunks_by_stage); });
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      for (const PlanValue& chunk : chunks_by_stage[stage]) {
        where_known([&] { ChunkRoles(plan, chunk).compare(stages[stage]["swap_policy"]); });
      }
    }
  });
}

}  // namespace trainplan::verify
