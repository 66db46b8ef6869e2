#include "job/architecture.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "flags/handles.hpp"
#include "job/traits.hpp"

namespace trainplan::architecture {
namespace {

struct SpecModule {
  std::string_view name;
  Spec spec;
  Release since = release::llm(0, 0);
};

constexpr std::string_view k_spec_package = "mindspeed_llm.tasks.models.spec.";

constexpr SpecModule k_spec_modules[] = {
  {"bailing_spec", Spec::bailing},
  {"deepseek_spec", Spec::deepseek},
  {"deepseek4_spec", Spec::deepseek4, release::llm(26, 1)},
  {"gemma2_spec", Spec::gemma2},
  {"grok_spec", Spec::grok},
  {"hunyuan_spec", Spec::hunyuan},
  {"longcat_spec", Spec::longcat, release::llm(26, 0)},
  {"minicpm_spec", Spec::minicpm},
  {"phi35_moe_spec", Spec::phi35_moe},
  {"plm_spec", Spec::plm, release::llm(2, 3)},
  {"qwen2_moe_spec", Spec::qwen2_moe},
  {"qwen3_spec", Spec::qwen3},
  {"qwen3_next_spec", Spec::qwen3_next},
};

/// MindSpeed-LLM makes every layer alike, unless both of these flags are set.
bool is_llm_moe_layer(Reader& c, Int layer) {
  if (!c.on(flag::first_k_dense_replace) || !c.on(flag::moe_layer_freq)) {
    const Spec spec = layer_spec(c);
    return spec != Spec::minicpm && spec != Spec::plm;
  }
  if (layer < c[flag::first_k_dense_replace]) {
    return false;
  }
  const Value& period = c.value(flag::moe_layer_freq);
  if (period.type() != Value::Type::integer) {
    throw Undecided{};
  }
  return layer % period.integer() == 0;
}

bool has_layer_of_kind(Reader& c, bool is_moe) {
  const Int layers = std::min(c[flag::num_layers], Int(limits::k_layers));
  for (Int layer = 0; layer < layers; ++layer) {
    if (is_moe_layer(c, layer) == is_moe) {
      return true;
    }
    if (!c.is_given(flag::moe_layer_freq)) {
      // Then the layers change kind at most once, so the last one settles it.
      return is_moe_layer(c, layers - 1) == is_moe;
    }
  }
  return false;
}

}  // namespace

bool builds_gpt(Reader& c) {
  const Program::Model model = c.program().model;
  return (model == Program::Model::gpt || (model == Program::Model::likely_gpt && c.may_guess())) &&
         !c.on(flag::use_legacy_models) && !c.has(flag::yaml_cfg);
}

Spec layer_spec(Reader& c) {
  if (!builds_gpt(c) || c.has(flag::heterogeneous_layers_config_path)) {
    return Spec::other;
  }
  if (!c.has(flag::spec)) {
    return Spec::stock;
  }
  const std::vector<std::string_view> words = c[flag::spec];
  if (!traits(c).has_model_family_specs || words.size() != 2 || !words[0].starts_with(k_spec_package) ||
      words[1] != "layer_spec") {
    return Spec::other;
  }
  const auto* found = std::ranges::find(k_spec_modules, words[0].substr(k_spec_package.size()), &SpecModule::name);
  return found == std::end(k_spec_modules) || !c.is_since(found->since) ? Spec::other : found->spec;
}

bool is_known_model(Reader& c) {
  const Spec spec = layer_spec(c);
  return spec != Spec::other && spec != Spec::deepseek4;
}

bool runs_stock_config_checks(Reader& c) {
  return !is_enabled_by(c, flag::tp_2d) && !is_enabled_by(c, flag::unaligned_linear);
}

bool uses_transformer_engine(Reader& c) {
  return c.is(flag::transformer_impl, "transformer_engine");
}

bool has_latent_attention(Reader& c) {
  if (!traits(c).spec_chooses_latent_attention) {
    return c.on(flag::multi_latent_attention);
  }
  const Spec spec = layer_spec(c);
  return spec == Spec::deepseek || spec == Spec::longcat || spec == Spec::minicpm || spec == Spec::plm;
}

bool has_head_norms(Reader& c) {
  if (!c.on(flag::qk_layernorm)) {
    return false;
  }
  // A spec of the user's own may do anything.
  return is_known_model(c) && !(layer_spec(c) == Spec::stock && traits(c).default_layer_lacks_head_norms);
}

bool holds_all_logits(Reader& c) {
  return c[flag::tensor_model_parallel_size] == 1 && c[flag::context_parallel_size] == 1;
}

Int query_groups(Reader& c) {
  return c[c.on(flag::group_query_attention) ? flag::num_query_groups : flag::num_attention_heads];
}

IntFlag expert_width_flag(Reader& c) {
  const bool has_own = c.is_given(flag::moe_ffn_hidden_size) || c.is_given(flag::deprecated_moe_intermediate_size);
  return has_own ? flag::moe_ffn_hidden_size : flag::ffn_hidden_size;
}

Int expert_tensor_parallel_size(Reader& c) {
  return c[c.has(flag::expert_tensor_parallel_size) ? flag::expert_tensor_parallel_size
                                                    : flag::tensor_model_parallel_size];
}

bool spreads_experts_over_tp(Reader& c) {
  return is_enabled_by(c, flag::moe_tp_extend_ep) && c.is(flag::moe_token_dispatcher_type, "alltoall_seq");
}

ExpertSplit expert_split(Reader& c) {
  const Int ep = c[flag::expert_model_parallel_size];
  return spreads_experts_over_tp(c) ? ExpertSplit{ep * c[flag::tensor_model_parallel_size], 1}
                                    : ExpertSplit{ep, expert_tensor_parallel_size(c)};
}

bool is_moe_layer(Reader& c, Int layer) {
  if (!c.on(flag::num_experts)) {
    return false;
  }
  if (traits(c).makes_dense_layers_from_moe_layers) {
    return is_llm_moe_layer(c, layer);
  }
  const Value& pattern = c.value(flag::moe_layer_freq);
  if (pattern.type() == Value::Type::integer) {
    return layer % pattern.integer() == 0;
  }
  if (pattern.type() != Value::Type::list || layer < 0 || layer >= pattern.list().size()) {
    throw Undecided{};
  }
  return pattern.list()[static_cast<std::size_t>(layer.value())].is_truthy();
}

bool has_gated_mlp(Reader& c) {
  const bool has_quick_gate = c.on(flag::quick_geglu) && !c.on(flag::squared_relu);
  return (c.on(flag::swiglu) || c.on(flag::geglu) || c.on(flag::gelu_tanh) || has_quick_gate) &&
         !c.is(flag::fc_type, "up_down");
}

bool is_linear_layer(Reader& c, Int number) {
  const Value& pattern = c.value(flag::linear_attention_freq);
  if (pattern.type() == Value::Type::integer) {
    return (number + 1) % pattern.integer() != 0;
  }
  if (pattern.type() != Value::Type::list || number < 0 || number >= pattern.list().size()) {
    throw Undecided{"a --linear-attention-freq that covers every layer"};
  }
  return pattern.list()[static_cast<std::size_t>(number.value())] == Value(1);
}

bool rebuilds_feed_forward(Reader& c) {
  return c.on(flag::num_experts) && c.on(flag::first_k_dense_replace) && c.on(flag::moe_layer_freq);
}

bool has_shared_expert_gate(Reader& c) {
  const Spec spec = layer_spec(c);
  const bool spec_has_gate = (spec == Spec::qwen2_moe || spec == Spec::qwen3_next) && !rebuilds_feed_forward(c);
  return c.on(flag::moe_shared_expert_gate) || (spec_has_gate && c.on(flag::shared_expert_gate));
}

bool has_moe_layers(Reader& c) {
  return c.on(flag::num_experts) && is_known_model(c) && has_layer_of_kind(c, true);
}

bool has_dense_layers(Reader& c) {
  return is_known_model(c) &&
         (!c.on(flag::num_experts) || layer_spec(c) == Spec::longcat || has_layer_of_kind(c, false));
}

bool has_stock_moe_layers(Reader& c) {
  return has_moe_layers(c) && c.replacement_of("megatron.core.transformer.moe.moe_layer.MoELayer").empty() &&
         !is_enabled_by(c, flag::moe_fb_overlap) && !is_enabled_by(c, flag::balanced_moe_experts);
}

bool alternates_windows(Reader& c) {
  return c.on(flag::interleave_sliding_window) && layer_spec(c) == Spec::gemma2;
}

Int attention_window(Reader& c) {
  if (alternates_windows(c)) {
    return c[flag::interleave_sliding_window];
  }
  if (c.on(flag::window_size)) {
    // Transformer Engine does not count the token itself, and takes -1 for no limit.
    const Value& sides = c.value(flag::window_size);
    return Int(sides.type() == Value::Type::list ? sides.list().front().integer() : -1) + 1;
  }
  return c.value_or(flag::sliding_window, 0);
}

bool has_window(Reader& c, Int number) {
  if (alternates_windows(c)) {
    return number % 2 == 0;
  }
  const Value& pattern = c.value(flag::window_attn_skip_freq);
  if (pattern.type() == Value::Type::list) {
    return number < pattern.list().size() && pattern.list()[static_cast<std::size_t>(number.value())].is_truthy();
  }
  return pattern.is_none() || (number + 1) % pattern.integer() != 0;
}

}  // namespace trainplan::architecture
