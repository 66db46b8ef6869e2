// FP4, and the FP8 options that came with it.

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::quantization {
namespace {

void require_factory(Context& c, Flag format, TextFlag recipe, Flag factory) {
  if (c.on(format) && c.is(recipe, "custom") && !c.is_set(factory)) {
    c.require_on(recipe, factory);
  }
}

void check_output_layer(Context& c) {
  if (!c.on(flag::fp8_output_proj) || !c.on(flag::fp8) || !c.is(flag::fp8_recipe, "mxfp8") ||
      !architecture::builds_gpt(c)) {
    return;
  }
  // Across stages, tied weights are two copies that are kept equal.
  if (c[flag::pipeline_model_parallel_size] == 1) {
    c.require_on(flag::fp8_output_proj, flag::untie_embeddings_and_output_weights);
  }
  c.require_off(flag::fp8_output_proj, flag::defer_embedding_wgrad_compute);
}

/// The function is looked up when the recipe is first used, which is sooner if the weights are quantized too.
template <bool k_for_weights>
void check_factory_name(Context& c) {
  if (c.on(flag::fp8) && c.is(flag::fp8_recipe, "custom") && c.on(flag::fp8_quantizer_factory) &&
      c.on(flag::fp8_param_gather) == k_for_weights && !contains(c[flag::fp8_quantizer_factory], ".") &&
      architecture::builds_gpt(c)) {
    c.report(flag::fp8_quantizer_factory, "{} does not name a function in a module",
             c.shown(flag::fp8_quantizer_factory))
      .help("write it as Python imports it: package.module.function");
  }
}

constexpr std::string_view k_factory_lookup =
  "Megatron-LM:megatron/core/fp8_utils.py:_resolve_callable_from_python_import_path";

constexpr Step k_steps[] = {
  Rule{
    .name = "fp4-with-fp8",
    .moment = Moment::arguments,
    .since = release::megatron(0, 15),
    .why = "The layers run inside one quantization context, which has one recipe.",
    .upstream = k_validate_args,
    .upstream_names = "fp4",
    .bad = "--transformer-impl transformer_engine --fp4-format e2m1 --fp8-format e4m3",
    .good = "--transformer-impl transformer_engine --fp4-format e2m1",
    .check = excludes<flag::fp4, flag::fp8>,
  },
  Rule{
    .name = "fp4-param-gather-without-fp4",
    .moment = Moment::arguments,
    .since = release::megatron(0, 15),
    .why = "Weights can be stored and gathered in FP4 only if the layers compute in FP4.",
    .upstream = k_validate_args,
    .upstream_names = "fp4",
    .bad = "--transformer-impl transformer_engine --use-distributed-optimizer --fp4-param-gather",
    .good = "--transformer-impl transformer_engine --use-distributed-optimizer --fp4-param-gather --fp4-format e2m1",
    .check = needs<flag::fp4_param_gather, flag::fp4>,
  },
  Rule{
    .name = "custom-recipe-without-factory",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "A custom recipe gets its quantizers from a Python function, whose name has no default.",
    .upstream = cited::k_post_init,
    .upstream_names = "fp8_quantizer_factory fp4_quantizer_factory",
    .bad = "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe custom",
    .good = "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe custom --fp8-quantizer-factory "
            "recipes.make_quantizers",
    .check =
      [](Context& c) {
        require_factory(c, flag::fp8, flag::fp8_recipe, flag::fp8_quantizer_factory);
        require_factory(c, flag::fp4, flag::fp4_recipe, flag::fp4_quantizer_factory);
      },
  },
  Rule{
    .name = "fp8-output-layer-without-mxfp8",
    .moment = Moment::config,
    .since = release::megatron(0, 18),
    .why = "The output layer has an FP8 form only in the block-scaled MXFP8 recipe.",
    .upstream = cited::k_post_init,
    .upstream_names = "fp8_output_proj",
    .bad = "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-output-proj",
    .good = "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-output-proj --fp8-recipe mxfp8 "
            "--untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (!c.on(flag::fp8_output_proj)) {
          return;
        }
        c.require_on(flag::fp8_output_proj, flag::fp8);
        if (c.on(flag::fp8)) {
          c.require_one_of(flag::fp8_output_proj, flag::fp8_recipe, {"mxfp8"});
        }
      },
  },
  Rule{
    .name = "fp8-output-layer-unsupported-option",
    .moment = Moment::model,
    .since = release::megatron(0, 18),
    .why = "The FP8 output layer is Transformer Engine's, which can neither borrow the embedding's weight nor put off "
           "its gradient.",
    .upstream = "Megatron-LM:megatron/core/extensions/transformer_engine.py:TELMHeadColumnParallelLinear.__init__",
    .bad = "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe mxfp8 --fp8-output-proj",
    .good = "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe mxfp8 --fp8-output-proj "
            "--untie-embeddings-and-output-weights",
    .check = check_output_layer,
  },
  Rule{
    .name = "weight-quantizer-factory-not-importable",
    .moment = Moment::model,
    .since = release::megatron(0, 16),
    .why = "FP8 weights are made by the custom recipe's function, which Megatron imports by its dotted name.",
    .upstream = k_factory_lookup,
    .bad = "--transformer-impl transformer_engine --use-distributed-optimizer --fp8-param-gather --fp8-format e4m3 "
           "--fp8-recipe custom --fp8-quantizer-factory make_quantizers",
    .good = "--transformer-impl transformer_engine --use-distributed-optimizer --fp8-param-gather --fp8-format e4m3 "
            "--fp8-recipe custom --fp8-quantizer-factory recipes.make_quantizers",
    .check = check_factory_name<true>,
  },
  Rule{
    .name = "quantizer-factory-not-importable",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 16),
    .why = "Megatron imports a custom recipe's function by its dotted name.",
    .upstream = k_factory_lookup,
    .bad = "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe custom "
           "--fp8-quantizer-factory make_quantizers",
    .good = "--transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe custom "
            "--fp8-quantizer-factory recipes.make_quantizers",
    .check = check_factory_name<false>,
  },
};

const Registration k_registration({.id = feature::quantization, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::quantization
