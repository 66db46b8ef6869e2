#include "job/model/mamba.hpp"

#include <string>
#include <string_view>

#include "flags/handles.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/traits.hpp"

namespace trainplan::model {
namespace {

LayerShape shape_of_symbol(Reader& c, char symbol, Int number) {
  switch (symbol) {
    case hybrid::k_mlp_symbol:
      return {Attention::none, FeedForward::dense};
    case hybrid::k_experts_symbol:
      return {Attention::none, FeedForward::moe};
    case hybrid::k_mixer_symbol:
      return {Attention::state_space, FeedForward::none};
    case hybrid::k_delta_net_symbol:
      return {Attention::gated_delta, FeedForward::none};
    case hybrid::k_latent_attention_symbol:
      return {Attention::latent, FeedForward::none};
    case hybrid::k_sparse_attention_symbol:
      return {.attention = Attention::latent,
              .feed_forward = FeedForward::none,
              .is_sparse = true,
              .has_indexer = has_own_indexer(c, number)};
    default:
      return {c.on(flag::attention_output_gate) ? Attention::gated_softmax : Attention::softmax, FeedForward::none};
  }
}

std::vector<LayerShape> shapes_of(Reader& c, std::string_view symbols) {
  if (symbols.find_first_not_of(hybrid::layer_symbols(c)) != std::string_view::npos) {
    throw Undecided{fmt::format("a hybrid pattern with no other symbols than {}", hybrid::layer_symbols(c))};
  }
  std::vector<LayerShape> shapes;
  shapes.reserve(symbols.size());
  for (const char symbol : symbols) {
    shapes.push_back(shape_of_symbol(c, symbol, shapes.size()));
  }
  return shapes;
}

}  // namespace

bool is_mamba(Reader& c) {
  if (!c.has(flag::spec)) {
    return traits(c).has_default_hybrid_spec && hybrid::builds_mamba(c);
  }
  const bool is_upstream_spec = traits(c).has_own_mamba_mixer
                                  ? c.includes(flag::spec, "mindspeed_llm.tasks.models.spec.mamba_spec")
                                  : c.includes(flag::spec, "megatron.core.models.mamba.mamba_layer_specs") ||
                                      c.includes(flag::spec, "megatron.core.models.hybrid.hybrid_layer_specs");
  // Only the hybrid entry scripts can use these specs, so they say more than an entry that is only the default.
  return (hybrid::builds_mamba(c) || !c.is_entry_given()) && is_upstream_spec;
}

Int mixer_width(Reader& c) {
  if (c.has(flag::mamba_num_heads)) {
    return c[flag::mamba_num_heads] * c[flag::mamba_head_dim];
  }
  return (traits(c).has_own_mamba_mixer ? c[flag::mamba_expand] : 2) * c[flag::hidden_size];
}

std::vector<LayerShape> mamba_layer_shapes(Reader& c) {
  const std::string pattern = hybrid::pattern(c);
  if (c[flag::num_layers] != pattern.size()) {
    throw Undecided{"a hybrid pattern with one symbol for each layer"};
  }
  return shapes_of(c, pattern);
}

std::vector<LayerShape> mamba_mtp_shapes(Reader& c) {
  if (!c.has(flag::hybrid_layer_pattern)) {
    return {};
  }
  const hybrid::Parts parts = hybrid::parts_of(c[flag::hybrid_layer_pattern]);
  return shapes_of(c, parts.depths.empty() ? "" : parts.depths.front());
}

}  // namespace trainplan::model
