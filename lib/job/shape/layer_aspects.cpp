// The model's sizes, its embedding, its MLP and its norms, as flags.

#include "flags/table.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "job/shape/aspect_rows.hpp"
#include "job/traits.hpp"

namespace trainplan::shape {
namespace {

/// Rows that only pad the model's to what the ranks can divide do no harm.
bool is_padded_vocabulary(Reader& c, const Shape& model, const Value& own) {
  const Int rows = own.integer();
  const Int wanted = model.value(Field::vocabulary).integer();
  const Int unit = c[flag::make_vocab_size_divisible_by] * c[flag::tensor_model_parallel_size];
  if (traits(c).converters_keep_vocabulary) {
    // The older of its two converters pads.
    return !c.on(flag::enable_hf2mg_convert) && rows == round_up(wanted, unit);
  }
  if (c.has(flag::padded_vocab_size)) {
    return rows == round_up(wanted, unit);
  }
  // A real tokenizer often has fewer tokens than its model has rows. The null one may add a token.
  const bool is_stated = c.is_one_of(flag::tokenizer_type, {"NullTokenizer", "NullMultimodalTokenizer"});
  return (rows >= wanted || !is_stated) && rows <= round_up(wanted + 1, unit);
}

Ways write_vocabulary(const Target& target, const Shape& /*model*/, const Value& value) {
  // Without the flag the tokenizer alone sizes the embedding.
  return spec_on(target.stack, "--padded-vocab-size") == nullptr ? Ways(1) : Ways{{{flag::padded_vocab_size, value}}};
}

Value read_activation(Reader& c) {
  return c.on(flag::gelu_tanh)      ? "tanh GELU"
         : c.on(flag::geglu)        ? "GELU"
         : c.on(flag::squared_relu) ? "squared ReLU"
         : c.on(flag::swiglu)       ? "SiLU"
         : c.on(flag::quick_geglu)  ? "quick GELU"
                                    : "GELU";
}

Ways write_activation(const Target& /*target*/, const Shape& /*model*/, const Value& value) {
  const std::string_view name = value.text();
  if (name != "SiLU" && name != "GELU" && name != "tanh GELU") {
    return {};
  }
  return {{switched(flag::swiglu, name == "SiLU"), switched(flag::geglu, name == "GELU"),
           switched(flag::gelu_tanh, name == "tanh GELU"), switched(flag::squared_relu, false),
           switched(flag::quick_geglu, false)}};
}

Ways write_norm_offset(const Target& target, const Shape& /*model*/, const Value& value) {
  const bool is_on = value.is_truthy();
  // On NPUs, only MindSpeed-LLM's own flag reaches an RMSNorm.
  return {
    {switched(traits_of(target.stack).runs_on_npus ? flag::add_rmsnorm_offset : flag::apply_layernorm_1p, is_on)}};
}

constexpr Aspect k_layer_aspects[] = {
  {
    .field = Field::layers,
    .name = "number of layers",
    .effect = Effect::tensors,
    .read = [](Reader& c) { return Value((c[flag::num_layers] - noop_layers(c).size()).value()); },
    .write =
      [](const Target& target, const Shape& /*model*/, const Value& value) {
        return Ways{{{flag::num_layers, value.integer() + Int(target.noop_layers.size())}}};
      },
  },
  plain_aspect<flag::hidden_size>(Field::hidden_size, "hidden size", Effect::sizes),
  {
    .field = Field::mlp_width,
    .name = "width of the MLP",
    .follows = {Field::hidden_size, Field::gated_mlp},
    .own_flag = flag::ffn_hidden_size,
    .read =
      [](Reader& c) {
        Reader layers = c;
        const bool is_unused = layers.on(flag::num_experts) && !architecture::has_dense_layers(layers);
        return is_unused ? Value() : c.value(flag::ffn_hidden_size);
      },
    .write = write_flag<flag::ffn_hidden_size>,
    .is_as_good = [](Reader& /*c*/, const Shape& model,
                     const Value& /*own*/) { return model.has(Field::experts) && !model.has(Field::dense_layers); },
  },
  {
    .field = Field::vocabulary,
    .name = "size of the vocabulary",
    .read = read_flag<flag::padded_vocabulary>,
    .write = write_vocabulary,
    .is_as_good = is_padded_vocabulary,
  },
  {
    .field = Field::own_output_layer,
    .name = "an untied output layer",
    .effect = Effect::tensors,
    .read = read_switch<flag::untie_embeddings_and_output_weights>,
    .write = write_option<flag::untie_embeddings_and_output_weights>,
  },
  {
    .field = Field::prediction_layers,
    .name = "number of multi-token prediction layers",
    .effect = Effect::tensors,
    .read = [](Reader& c) { return Value(c.value_or(flag::mtp_num_layers, 0).value()); },
    .write = write_option<flag::mtp_num_layers>,
    .is_as_good = [](Reader& c, const Shape& /*model*/, const Value& own) { return !c.trains() && !own.is_truthy(); },
  },
  {
    .field = Field::gated_mlp,
    .name = "a gate in its MLP",
    .read = [](Reader& c) { return Value(architecture::has_gated_mlp(c)); },
    // The activation's flag brings the gate.
    .write = [](const Target& /*target*/, const Shape& /*model*/, const Value& /*value*/) { return Ways(1); },
  },
  {
    .field = Field::activation,
    .name = "activation",
    .effect = Effect::computation,
    .part_of = Field::gated_mlp,
    .read = read_activation,
    .write = write_activation,
  },
  {
    .field = Field::layer_norm,
    .name = "LayerNorm in the place of RMSNorm",
    .effect = Effect::tensors,
    .read = [](Reader& c) { return Value(c.is(flag::normalization, "LayerNorm")); },
    .write =
      [](const Target& /*target*/, const Shape& /*model*/, const Value& value) {
        return Ways{{{flag::normalization, value.is_truthy() ? "LayerNorm" : "RMSNorm"}}};
      },
  },
  plain_aspect<flag::norm_epsilon>(Field::norm_epsilon, "epsilon of the norms", Effect::computation),
  {
    .field = Field::norm_offset,
    .name = "norms that add 1 to their weights",
    .effect = Effect::computation,
    .read =
      [](Reader& c) {
        return Value(c.on(traits(c).runs_on_npus ? flag::add_rmsnorm_offset : flag::apply_layernorm_1p));
      },
    .write = write_norm_offset,
  },
  {
    .field = Field::output_norms,
    .name = "norms after its attention and its MLP",
    .effect = Effect::tensors,
    .read =
      [](Reader& c) {
        expect_known_layers(c);
        const architecture::Spec spec = architecture::layer_spec(c);
        return Value(spec == architecture::Spec::grok || (spec == architecture::Spec::gemma2 && c.on(flag::post_norm)));
      },
    .write =
      [](const Target& target, const Shape& model, const Value& value) {
        return Ways{{switched(flag::post_norm, value.is_truthy()), family_spec(target, model)}};
      },
  },
  {
    .field = Field::mlp_bias,
    .name = "biases in its MLP",
    .effect = Effect::tensors,
    .read = read_switch<flag::add_bias_linear>,
    .write =
      [](const Target& /*target*/, const Shape& model, const Value& value) {
        return !value.is_truthy()                  ? Ways{{{flag::add_bias_linear, false}}}
               : model.has(Field::projection_bias) ? Ways{{{flag::add_bias_linear, Value()}}}
                                                   : Ways();
      },
  },
  {
    .field = Field::scaled_embedding,
    .name = "an embedding that is scaled by the root of the hidden size",
    .effect = Effect::computation,
    .read = read_switch<flag::input_embeds_norm>,
    .write = write_option<flag::input_embeds_norm>,
  },
  {
    .field = Field::logit_cap,
    .name = "soft cap on the output's logits",
    .effect = Effect::computation,
    .read =
      [](Reader& c) { return Value(c.on(flag::output_logit_softcapping) ? c[flag::output_logit_softcapping] : 0); },
    .write = write_option<flag::output_logit_softcapping>,
  },
};

}  // namespace

std::span<const Aspect> layer_aspects() {
  return k_layer_aspects;
}

}  // namespace trainplan::shape
