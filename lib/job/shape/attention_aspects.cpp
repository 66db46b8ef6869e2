// The model's attention, as flags.

#include <algorithm>

#include "job/architecture.hpp"
#include "job/shape/aspect_rows.hpp"
#include "job/traits.hpp"

namespace trainplan::shape {
namespace {

using architecture::Spec;

/// A spec of the user's own is taken to do as its flags say.
bool is_latent(Reader& c) {
  return architecture::is_known_model(c) ? architecture::has_latent_attention(c) : c.on(flag::multi_latent_attention);
}

/// Asks without naming the flags behind the answer in a finding.
bool is_quietly_latent(const Reader& c) {
  Reader copy = c;
  return is_latent(copy);
}

/// The way for a trait that MindSpeed-LLM builds only under the family's spec.
Ways with_spec(const Target& target, const Shape& model, Edit edit) {
  const Edit spec = family_spec(target, model);
  return spec.value.is_none() ? Ways{{std::move(edit)}} : Ways{{std::move(edit), spec}};
}

Ways write_latent(const Target& target, const Shape& model, const Value& value) {
  return {{switched(flag::multi_latent_attention, value.is_truthy()), family_spec(target, model)}};
}

Ways write_query_groups(const Target& /*target*/, const Shape& model, const Value& value) {
  const bool is_grouped = value != model.value(Field::heads);
  return {{switched(flag::group_query_attention, is_grouped), {flag::num_query_groups, is_grouped ? value : Value()}}};
}

Value read_qkv_bias(Reader& c) {
  const bool takes_bias = !is_quietly_latent(c) || traits(c).has_own_latent_attention;
  return takes_bias && (c.on(flag::add_qkv_bias) || c.on(flag::add_bias_linear));
}

Value read_qk_norm(Reader& c) {
  if (!architecture::is_known_model(c)) {
    return c.on(flag::qk_layernorm);
  }
  return architecture::has_head_norms(c);
}

bool is_linear(Reader& c, Int number) {
  if (!traits(c).has_model_family_specs) {
    return c.is(flag::experimental_attention_variant, "gated_delta_net") && architecture::is_linear_layer(c, number);
  }
  return c.on(flag::full_attention_interval) && (number + 1) % c[flag::full_attention_interval] != 0;
}

Ways write_linear_layers(const Target& target, const Shape& model, const Value& value) {
  if (!value.is_truthy()) {
    return {{{flag::full_attention_interval, Value()},
             {flag::experimental_attention_variant, Value()},
             {flag::linear_attention_freq, Value()}}};
  }
  const std::vector<bool> marks = layer_marks(target, model, value, true);
  const std::optional<Int> period = period_of_gaps(marks);
  Ways ways{{{flag::experimental_attention_variant, "gated_delta_net"},
             {flag::linear_attention_freq, period ? Value(period->value()) : as_pattern(marks)}}};
  if (period) {
    ways.push_back({{flag::full_attention_interval, *period}, family_spec(target, model)});
  }
  return ways;
}

Ways write_attention_gate(const Target& target, const Shape& model, const Value& value) {
  if (!traits_of(target.stack).has_model_family_specs) {
    return {{switched(flag::attention_output_gate, value.is_truthy())}};
  }
  return {{family_spec(target, model), switched(flag::no_enable_linear_qkv, value.is_truthy())}};
}

Value read_window(Reader& c) {
  return architecture::attention_window(c).value();
}

bool is_same_window(Reader& c, const Shape& model, const Value& own) {
  const Int wanted = model.value(Field::window).integer();
  const auto spans_all = [&](Int window) { return window <= 0 || window >= c[flag::seq_length]; };
  // Scripts count the token itself, or do not.
  return (wanted > 0 && own.integer() == wanted + 1) || (spans_all(wanted) && spans_all(own.integer()));
}

Ways write_window(const Target& target, const Shape& model, const Value& value) {
  if (!value.is_truthy()) {
    return {{{flag::sliding_window, Value()},
             {flag::interleave_sliding_window, Value()},
             {flag::window_size, Value()},
             {flag::window_attn_skip_freq, Value()}}};
  }
  Ways ways{{{flag::window_size, Value::List{value.integer() - 1, 0}}}};
  if (model.has(Field::output_norms)) {
    ways.push_back(
      {{flag::interleave_sliding_window, value}, {flag::sliding_window, Value()}, family_spec(target, model)});
  } else if (std::ssize(model.value(Field::window_layers).list()) == model.value(Field::layers).integer()) {
    ways.push_back({{flag::sliding_window, value}});
  }
  return ways;
}

Ways write_window_layers(const Target& target, const Shape& model, const Value& value) {
  const std::vector<bool> marks = layer_marks(target, model, value, true);
  if (std::ranges::count(marks, false) == 0) {
    return {{{flag::window_attn_skip_freq, Value()}}};
  }
  const std::optional<Int> period = period_of_gaps(marks);
  Ways ways{{{flag::window_attn_skip_freq, period ? Value(period->value()) : as_pattern(marks)}}};
  if (period == 2 && model.has(Field::output_norms)) {
    ways.push_back({{flag::interleave_sliding_window, model.value(Field::window)}, {flag::sliding_window, Value()}});
  }
  return ways;
}

template <IntFlag k_flag>
Value read_unless_latent(Reader& c) {
  return is_quietly_latent(c) ? Value() : c.value(k_flag);
}

IntFlag kernel_flag(const Stack& stack) {
  return traits_of(stack).has_model_family_specs ? flag::mamba_d_conv : flag::linear_conv_kernel_dim;
}

constexpr Field k_latent = Field::latent_attention;
constexpr Field k_linear = Field::linear_layers;

constexpr Aspect k_attention_aspects[] = {
  plain_aspect<flag::num_attention_heads>(Field::heads, "number of attention heads", Effect::sizes),
  {
    .field = k_latent,
    .name = "latent attention",
    .effect = Effect::other_tensors,
    .read = [](Reader& c) { return Value(is_latent(c)); },
    .write = write_latent,
  },
  {
    .field = Field::query_groups,
    .name = "number of key/value heads",
    .part_of = k_latent,
    .follows = {Field::heads},
    .own_flag = flag::group_query_attention,
    .read = [](Reader& c) { return is_quietly_latent(c) ? Value() : architecture::query_groups(c).value(); },
    .write = write_query_groups,
  },
  {
    .field = Field::head_size,
    .name = "size of an attention head",
    .part_of = k_latent,
    .follows = {Field::hidden_size, Field::heads},
    .own_flag = flag::kv_channels,
    .read = read_unless_latent<flag::kv_channels>,
    .write = write_flag<flag::kv_channels>,
  },
  {
    .field = Field::qkv_bias,
    .name = "biases on its queries, keys and values",
    .effect = Effect::tensors,
    .follows = {Field::mlp_bias},
    .own_flag = flag::add_qkv_bias,
    .read = read_qkv_bias,
    .write =
      [](const Target& /*target*/, const Shape& model, const Value& value) {
        // No stack puts them where latent attention has them.
        return value.is_truthy() && model.has(k_latent) ? Ways()
                                                        : Ways{{switched(flag::add_qkv_bias, value.is_truthy())}};
      },
  },
  {
    .field = Field::projection_bias,
    .name = "a bias on its attention's output",
    .effect = Effect::tensors,
    .follows = {Field::mlp_bias},
    .read =
      [](Reader& c) {
        return Value(c.on(flag::add_bias_linear) ||
                     (c.on(flag::add_dense_bias) && architecture::layer_spec(c) == Spec::phi35_moe));
      },
    .write =
      [](const Target& /*target*/, const Shape& model, const Value& value) {
        return value.is_truthy() == model.has(Field::mlp_bias) ? Ways{{switched(flag::add_dense_bias, false)}} : Ways();
      },
  },
  {
    .field = Field::qk_norm,
    .name = "QK norm",
    .effect = Effect::tensors,
    .part_of = k_latent,
    .read = read_qk_norm,
    .write =
      [](const Target& target, const Shape& model, const Value& value) {
        return with_spec(target, model, switched(flag::qk_layernorm, value.is_truthy()));
      },
  },
  {
    .field = Field::query_rank,
    .name = "rank of the compressed queries",
    .part_of = k_latent,
    .read = [](Reader& c) { return Value(c.value_or(flag::q_lora_rank, 0).value()); },
    .write = write_option<flag::q_lora_rank>,
  },
  plain_aspect<flag::kv_lora_rank>(Field::key_value_rank, "rank of the compressed keys and values", Effect::sizes,
                                   k_latent),
  plain_aspect<flag::qk_head_dim>(Field::plain_head_size, "size of a head without its rotary part", Effect::sizes,
                                  k_latent),
  plain_aspect<flag::qk_pos_emb_head_dim>(Field::rotary_head_size, "size of a head's rotary part", Effect::sizes,
                                          k_latent),
  plain_aspect<flag::v_head_dim>(Field::value_head_size, "size of a head's values", Effect::sizes, k_latent),
  {
    .field = Field::query_input_norm,
    .name = "a second norm before queries that are not compressed",
    .effect = Effect::computation,
    .part_of = k_latent,
    .read =
      [](Reader& c) {
        return Value(traits(c).norms_uncompressed_queries && c.on(flag::qk_layernorm) && !c.has(flag::q_lora_rank));
      },
    .write = [](const Target& target, const Shape& /*model*/,
                const Value& /*value*/) { return only_if(!traits_of(target.stack).norms_uncompressed_queries); },
  },
  {
    .field = k_linear,
    .name = "list of layers with linear attention",
    .effect = Effect::other_tensors,
    .read = [](Reader& c) { return real_layers_with(c, is_linear); },
    .write = write_linear_layers,
  },
  plain_aspect<flag::linear_num_key_heads>(Field::linear_key_heads, "number of linear key heads", Effect::sizes,
                                           k_linear),
  plain_aspect<flag::linear_key_head_dim>(Field::linear_key_size, "size of a linear key head", Effect::sizes, k_linear),
  plain_aspect<flag::linear_num_value_heads>(Field::linear_value_heads, "number of linear value heads", Effect::sizes,
                                             k_linear),
  plain_aspect<flag::linear_value_head_dim>(Field::linear_value_size, "size of a linear value head", Effect::sizes,
                                            k_linear),
  {
    .field = Field::linear_kernel,
    .name = "width of linear attention's convolution",
    .part_of = k_linear,
    .read = [](Reader& c) { return c.value(kernel_flag(c.stack())); },
    .write = [](const Target& target, const Shape& /*model*/,
                const Value& value) { return Ways{{{kernel_flag(target.stack), value}}}; },
  },
  {
    .field = Field::attention_gate,
    .name = "a gate on its attention's output",
    .effect = Effect::other_tensors,
    .part_of = k_linear,
    .read =
      [](Reader& c) {
        expect_known_layers(c);
        return Value(c.on(flag::attention_output_gate) || architecture::layer_spec(c) == Spec::qwen3_next);
      },
    .write = write_attention_gate,
  },
  {
    .field = Field::window,
    .name = "sliding window",
    .effect = Effect::computation,
    .follows = {Field::output_norms},
    .read = read_window,
    .write = write_window,
    .is_as_good = is_same_window,
  },
  {
    .field = Field::window_layers,
    .name = "list of layers with a sliding window",
    .effect = Effect::computation,
    .part_of = Field::window,
    .read = [](Reader& c) { return real_layers_with(c, architecture::has_window, Numbering::layer); },
    .write = write_window_layers,
    .is_as_good = [](Reader& c, const Shape& model,
                     const Value& /*own*/) { return model.value(Field::window).integer() >= c[flag::seq_length]; },
  },
  {
    .field = Field::query_scale,
    .name = "number by whose root the queries are divided",
    .effect = Effect::computation,
    .follows = {Field::head_size},
    .own_flag = flag::query_pre_attn_scalar,
    .read =
      [](Reader& c) {
        return c.value(c.on(flag::query_pre_attn_scalar) ? flag::query_pre_attn_scalar : flag::kv_channels);
      },
    .write =
      [](const Target& /*target*/, const Shape& model, const Value& value) {
        return Ways{{{flag::query_pre_attn_scalar, value == model.value(Field::head_size) ? Value() : value}}};
      },
  },
  {
    // MindSpeed-LLM has a flag for it, which only its attention for ALiBi reads.
    .field = Field::attention_cap,
    .name = "soft cap on the attention's logits",
    .effect = Effect::computation,
    .read = [](Reader& /*c*/) { return Value(0.0); },
    .write = [](const Target& /*target*/, const Shape& /*model*/,
                const Value& value) { return only_if(!value.is_truthy()); },
  },
};

}  // namespace

std::span<const Aspect> attention_aspects() {
  return k_attention_aspects;
}

}  // namespace trainplan::shape
