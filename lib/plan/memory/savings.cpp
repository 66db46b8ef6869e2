#include "plan/memory/savings.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"

namespace trainplan::memory {
namespace {

constexpr SavedSet k_norm_outputs{Saved::attention_input, Saved::mlp_input, Saved::norm_intermediates};
constexpr SavedSet k_activations{Saved::activation_outputs, Saved::expert_activation_outputs};
constexpr SavedSet k_inside_mlp = k_activations | SavedSet{Saved::first_outputs, Saved::router, Saved::expert_inputs,
                                                           Saved::expert_first_outputs, Saved::expert_outputs};
constexpr SavedSet k_attention{Saved::attention_input, Saved::projections, Saved::queries_keys_values,
                               Saved::attention_output, Saved::indexer};
constexpr SavedSet k_norm_inputs{Saved::attention_norm_inputs, Saved::mlp_norm_inputs};
constexpr SavedSet k_compressible = k_activations | k_norm_inputs |
                                    SavedSet{Saved::attention_input,     Saved::projections,
                                             Saved::queries_keys_values, Saved::attention_output,
                                             Saved::mlp_input,           Saved::first_outputs,
                                             Saved::expert_inputs,       Saved::expert_first_outputs,
                                             Saved::expert_outputs};

/// What each of `--offload-modules` keeps for its backward pass. The norms depend on the layer.
constexpr std::pair<std::string_view, Saved> k_offloaded_modules[] = {
  {"qkv_linear", Saved::attention_input},   {"core_attn", Saved::queries_keys_values},
  {"attn_proj", Saved::attention_output},   {"expert_fc1", Saved::expert_inputs},
  {"moe_act", Saved::expert_first_outputs},
};

constexpr double k_smallest_swapped_bytes = k_mib / 2;
/// HANS keeps every mantissa byte and room for half of the exponent bytes, with all exponents' worth on the host.
constexpr double k_compressed_share = 0.75;
constexpr double k_mantissa_share = 0.5;
constexpr std::int64_t k_every_layer = std::numeric_limits<std::int64_t>::max();

bool lists(const std::optional<Layers>& layers, std::int64_t layer) {
  if (!layers) {
    throw Undecided{"the lists of layers that swap, recompute and compress"};
  }
  return std::ranges::binary_search(*layers, layer);
}

/// What happens to every layer of either kind.
Treatment treatment_of_all(Reader& c, const Workload& work) {
  Treatment all;
  const bool is_latent = work.latent.padded_query > 0;
  if (recomputes_module(c, "core_attn")) {
    all.dropped |= {Saved::scores};
  }
  if (recomputes_module(c, "layernorm")) {
    all.dropped |= k_norm_outputs;
  }
  if (is_latent &&
      (c.on(flag::recompute_mla_up_proj) || c.on(flag::mla_zero_memory) || recomputes_module(c, "mla_up_proj"))) {
    all.dropped |= {Saved::queries_keys_values};
  }
  if (is_latent && c.on(flag::mla_swap_core_attn_out)) {
    all.swapped |= {Saved::attention_output};
  }
  return all;
}

/// Upstream swaps each child of a layer whose name is anywhere in the text.
SavedSet swapped_modules(Reader& c, const Workload& work) {
  const std::string_view names = c[flag::swap_modules];
  SavedSet swapped;
  if (contains(names, "self_attention")) {
    swapped |= work.has_flash_attention ? k_attention : k_attention | SavedSet{Saved::scores};
  }
  if (contains(names, "mlp")) {
    swapped |= k_inside_mlp | SavedSet{Saved::mlp_input};
  }
  if (contains(names, "input_layernorm") && contains(names, "pre_mlp_layernorm")) {
    swapped |= k_norm_inputs | SavedSet{Saved::norm_intermediates};
  }
  return swapped;
}

}  // namespace

Savings::Savings(Reader& c, const Workload& work)
    : m_work(work),
      m_counts_per_stage(counts_recompute_per_stage(c)),
      m_checkpoint_bytes(c.on(flag::distribute_saved_activations) ? work.gathered_bytes() / work.split.tp
                                                                  : work.residual_bytes()),
      m_dense_layers(treatment_of_all(c, work)),
      m_expert_layers(m_dense_layers),
      m_smallest_swapped_bytes(k_smallest_swapped_bytes),
      m_swaps_inputs(is_enabled_by(c, flag::swap_layer_input)) {
  // These two begin where --recompute-num-layers ends, whether or not anything else uses that number.
  const auto window = [&](BoolFlag feature, IntFlag count) {
    if (!is_enabled_by(c, feature)) {
      return Window();
    }
    const Int first = c.value_or(flag::recompute_num_layers, 0);
    return Window{first.value(), c.has(count) ? (first + c[count]).value() : k_every_layer};
  };
  m_activation_layers = window(flag::recompute_activation_function, flag::recompute_activation_function_num_layers);
  m_norm_layers = window(flag::recompute_norm, flag::recompute_norm_num_layers);
  if (c.is(flag::recompute_granularity, "full") && c.is(flag::recompute_method, "uniform")) {
    m_group_layers = std::max<Int>(1, c.value_or(flag::recompute_num_layers, 1)).value();
  }
  if (uses_swap_attention(c)) {
    m_swapped_modules = swapped_modules(c, work);
  }
  read_offloading(c);

  if (recomputes_module(c, "mlp")) {
    m_dense_layers.dropped |= k_inside_mlp;
  }
  if (c.is_one_of(flag::compress_dense, {"level0", "level1"})) {
    m_dense_layers.compressed |= {Saved::first_outputs};
    m_dense_layers.compresses_mlp_to_host = c.is(flag::compress_dense, "level1");
  }
  if (recomputes_module(c, "moe") || c.on(flag::moe_layer_recompute)) {
    m_expert_layers.dropped |= k_inside_mlp;
  }
  if (recomputes_module(c, "shared_experts")) {
    m_expert_layers.dropped |= {Saved::first_outputs, Saved::activation_outputs};
  }
  if (recomputes_module(c, "moe_act")) {
    m_expert_layers.dropped |= {Saved::expert_activation_outputs};
  }
  if (work.experts.gathers_tokens && work.experts.overlaps_communication) {
    // This layer gathers and permutes its tokens a second time.
    m_expert_layers.dropped |= {Saved::expert_inputs};
  }
  if (c.is_one_of(flag::moe_zero_memory, {"level0", "level1"})) {
    m_expert_layers.dropped |= {Saved::expert_inputs, Saved::expert_activation_outputs};
  }
  if (c.is(flag::moe_zero_memory, "level1")) {
    m_zero_memory_layers.end = c.on(flag::moe_zero_memory_num_layers) ? c[flag::moe_zero_memory_num_layers].value()
                                                                      : k_every_layer;
  }
}

void Savings::read_offloading(Reader& c) {
  m_offloaded_layers = c.value_or(flag::cpu_offloading_num_layers, 0).value();
  if (!c.on(flag::fine_grained_activation_offloading)) {
    return;
  }
  for (const auto& [module, saved] : k_offloaded_modules) {
    if (c.includes(flag::offload_modules, module)) {
      m_offloaded |= {saved};
    }
  }
  m_offloads_attention_norm = c.includes(flag::offload_modules, "attn_norm");
  m_offloads_mlp_norm = c.includes(flag::offload_modules, "mlp_norm");
  m_has_fused_norms = architecture::uses_transformer_engine(c);
  m_offloaded_share = c[flag::activation_offload_fraction];
  m_smallest_swapped_bytes = m_work.element * c[flag::min_offloaded_tensor_size].real();
}

/// Transformer Engine builds the norm into the linear layer after it, except before latent attention and experts.
SavedSet Savings::offloaded_from(const model::Layer& layer) const {
  using model::Attention;
  const bool is_latent = layer.attention == Attention::latent;
  // The mixers have none of attention's modules.
  const bool is_attention = is_latent || layer.attention == Attention::softmax ||
                            layer.attention == Attention::gated_softmax;
  SavedSet offloaded = is_attention ? m_offloaded : m_offloaded & k_inside_mlp;
  if (m_has_fused_norms && !is_latent ? offloaded.has(Saved::attention_input) : m_offloads_attention_norm) {
    offloaded |= {Saved::attention_norm_inputs};
  }
  if (m_offloads_mlp_norm && (!m_has_fused_norms || layer.feed_forward == model::FeedForward::moe)) {
    offloaded |= {Saved::mlp_norm_inputs};
  }
  return offloaded;
}

Treatment Savings::common_treatment(const model::Layer& layer) const {
  return layer.feed_forward == model::FeedForward::moe ? m_expert_layers : m_dense_layers;
}

Treatment Savings::treatment_of(const Chunk& chunk, std::int64_t index, const model::Layer& layer) const {
  const std::int64_t number = chunk.place.layers.first.value() + index;
  const std::int64_t stage_priority = chunk.place.turn_in_stage(index).value();
  const std::int64_t priority = m_counts_per_stage ? stage_priority : index;
  const bool is_swapped = lists(chunk.swap, number);
  if (!chunk.recompute) {
    throw Undecided{"the list of layers that recompute"};
  }
  const bool is_recomputed = std::ranges::binary_search(chunk.recompute->layers, number);
  if (is_recomputed && chunk.recompute->scope == "layer") {
    // The stage's last layer would have to fetch its input back at once.
    const bool is_stage_end = chunk.place.vpp_rank + 1 == chunk.place.chunks_in_stage &&
                              index + 1 == chunk.place.layers.count;
    return {.recomputes_layer = true,
            .continues_group = index % m_group_layers != 0,
            .swaps_input = m_swaps_inputs && !is_stage_end};
  }
  Treatment treatment = common_treatment(layer);
  if (is_recomputed && chunk.recompute->scope == "mlp") {
    treatment.dropped |= k_inside_mlp;
  }
  if (m_activation_layers.covers(priority)) {
    treatment.dropped |= k_activations;
  }
  if (m_norm_layers.covers(priority)) {
    treatment.dropped |= k_norm_outputs;
  }
  if (layer.feed_forward == model::FeedForward::moe && m_zero_memory_layers.covers(stage_priority)) {
    treatment.dropped |= k_activations | SavedSet{Saved::first_outputs, Saved::expert_first_outputs};
  }
  if (is_swapped) {
    treatment.swapped |= m_swapped_modules;
  }
  if (index < m_offloaded_layers) {
    treatment.swapped |= k_compressible;
  } else if (static_cast<double>(index) < m_offloaded_share * chunk.place.layers.count.real()) {
    treatment.swapped |= offloaded_from(layer);
  }
  if (lists(chunk.compress, number)) {
    treatment.compressed |= k_compressible;
  }
  return treatment;
}

LayerUse Savings::use_of(const LayerTensors& tensors, const Treatment& treatment) const {
  LayerUse use{
    .treatment = treatment, .forward_scratch = tensors.forward_scratch, .backward_scratch = tensors.backward_scratch};
  if (treatment.recomputes_layer) {
    use.kept = treatment.continues_group ? 0 : m_checkpoint_bytes;
    if (treatment.swaps_input) {
      use.swapped = use.on_host = std::exchange(use.kept, 0);
    }
    use.restored = tensors.total() - use.kept;
    // The forward pass runs again with everything saved.
    use.backward_scratch = std::max(use.backward_scratch, use.forward_scratch);
    return use;
  }
  for (std::size_t index = 0; index < tensors.saved.size(); ++index) {
    const auto kind = static_cast<Saved>(index);
    const double bytes = tensors[kind];
    if (treatment.dropped.has(kind)) {
      continue;
    }
    if (treatment.swapped.has(kind) && bytes >= m_smallest_swapped_bytes) {
      use.swapped += bytes;
      use.on_host += bytes;
    } else if (treatment.compressed.has(kind) && m_work.element < k_fp32) {
      const double moved = treatment.compresses_mlp_to_host && kind == Saved::first_outputs ? k_mantissa_share : 0;
      use.compressed += bytes;
      use.kept += (k_compressed_share - moved) * bytes;
      use.on_host += (1 - k_mantissa_share + moved) * bytes;
    } else {
      use.kept += bytes;
    }
  }
  use.restored = tensors.total() - use.kept;
  use.beside_backward = use.restored + tensors.exchanged;
  return use;
}

std::vector<LayerUse> Savings::uses_in(const Chunk& chunk, const model::Chunk& parts) const {
  std::vector<LayerUse> uses;
  uses.reserve(parts.layers.size() + parts.mtp_layers.size());
  LayerTensors tensors;
  const model::Layer* previous = nullptr;
  for (const model::Layer& layer : parts.layers) {
    if (previous == nullptr || !layer.is_same_kind(*previous)) {
      tensors = tensors_of(m_work, layer);
    }
    previous = &layer;
    uses.push_back(use_of(tensors, treatment_of(chunk, std::ssize(uses), layer)));
  }
  // No list of layers reaches these.
  for (const model::Layer& layer : parts.mtp_layers) {
    uses.push_back(use_of(tensors_of(m_work, layer), common_treatment(layer)));
  }
  return uses;
}

}  // namespace trainplan::memory
