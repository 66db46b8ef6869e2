// The gated delta net, which takes the place of attention in some of the layers.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::linear_attention {
namespace {

using cited::k_post_init;

constexpr TextFlag k_variant = flag::experimental_attention_variant;

bool is_on(Reader& c) {
  return c.is(k_variant, "gated_delta_net");
}

bool builds_variant(Reader& c) {
  // From Megatron-LM 0.19 the inference layers are chosen first, and the variant is then not looked at.
  return c.has(k_variant) && architecture::builds_gpt(c) && !c.has(flag::spec) &&
         !(c.is_since(release::megatron(0, 19)) && c.is(flag::transformer_impl, "inference_optimized"));
}

bool builds_layers(Reader& c) {
  return is_on(c) && builds_variant(c) && c.has(flag::linear_attention_freq) &&
         c.value(flag::linear_attention_freq) != Value(1);
}

void check_heads(Context& c) {
  if (!is_on(c)) {
    return;
  }
  if (c[flag::linear_num_key_heads] == 0) {
    c.require_at_least(k_variant, flag::linear_num_key_heads, 1);
    return;
  }
  c.require_multiple(flag::linear_num_value_heads, flag::linear_num_key_heads);
  // The value heads are a multiple of the key heads, so they can be split whenever those can.
  const Int context_ranks = c.is_since(release::megatron(0, 18)) ? c[flag::context_parallel_size] : 1;
  const Int ranks = c[flag::tensor_model_parallel_size] * context_ranks;
  if (c[flag::linear_num_key_heads] % ranks != 0) {
    c.report(flag::linear_num_key_heads, "{} key heads of linear attention cannot be split across {} {} ranks",
             c[flag::linear_num_key_heads], ranks,
             context_ranks > 1 ? "tensor- and context-parallel" : "tensor-parallel")
      .fix_to_divisor(flag::tensor_model_parallel_size, c[flag::linear_num_key_heads])
      .fix_to_divisor(flag::context_parallel_size, c[flag::linear_num_key_heads])
      .fix_to_multiple(flag::linear_num_key_heads, ranks);
  }
}

void check_pattern(Context& c) {
  if (!is_on(c) || !builds_variant(c) || !c.has(flag::linear_attention_freq)) {
    return;
  }
  const Value& pattern = c.value(flag::linear_attention_freq);
  if (pattern.type() == Value::Type::list && c[flag::num_layers] != pattern.list().size()) {
    c.report(flag::linear_attention_freq, "--linear-attention-freq has {} entries for {} layers", pattern.list().size(),
             c[flag::num_layers])
      .help("give a 1 (linear) or a 0 (softmax) for every layer");
  } else if (pattern == Value(0)) {
    c.report(flag::linear_attention_freq, "--linear-attention-freq cannot be a period of 0")
      .help("with a period of N, every Nth layer keeps softmax attention");
  }
}

void check_fp8_width(Context& c) {
  if (!c.on(flag::fp8) || !builds_layers(c)) {
    return;
  }
  const Int value_heads = c[flag::linear_num_value_heads];
  const Int width = 2 * (c[flag::linear_num_key_heads] * c[flag::linear_key_head_dim] +
                         value_heads * c[flag::linear_value_head_dim] + value_heads);
  if (const Int block = c.is(flag::fp8_recipe, "mxfp8") ? 32 : 16; width % block != 0) {
    c.report(flag::linear_num_value_heads,
             "the {} outputs of linear attention's first projection are not the multiple of {} that FP8 needs", width,
             block)
      .note("they are twice the sum of all key channels, all value channels and the number of value heads")
      .fix_to_multiple(flag::linear_num_value_heads, block / 2)
      .fix_by_removing(flag::fp8);
  }
}

constexpr Rule k_width_unaligned{
  .name = "linear-attention-width-unaligned-for-fp8",
  .moment = Moment::model,
  .since = release::megatron(0, 16),
  .before = release::megatron(0, 19),
  .why = "FP8 matrices come in blocks of 16 columns, or of 32 for MXFP8.",
  .upstream = "Megatron-LM:megatron/core/ssm/gated_delta_net.py:GatedDeltaNet.__init__",
  .upstream_names = "in_proj_dim",
  .bad =
    "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net --fp8-format e4m3 "
    "--linear-attention-freq 4 --linear-num-key-heads 4 --linear-num-value-heads 4",
  .good =
    "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net --fp8-format e4m3 "
    "--linear-attention-freq 4 --linear-num-key-heads 4 --linear-num-value-heads 8",
  .check = check_fp8_width,
};

constexpr Rule k_with_context_parallel{
  .name = "delta-net-with-context-parallel",
  .moment = Moment::config,
  .since = release::megatron(0, 16),
  .before = release::megatron(0, 18),
  .why = "The recurrence runs along the whole sequence. Only later releases trade sequence pieces for heads.",
  .upstream = k_post_init,
  .upstream_names = "linear_num_key_heads",
  .bad =
    "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net "
    "--linear-attention-freq 4 --context-parallel-size 2",
  .good =
    "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net "
    "--linear-attention-freq 4",
  .check =
    [](Context& c) {
      if (is_on(c)) {
        c.require_equal(k_variant, flag::context_parallel_size, 1);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "linear-attention-freq-missing",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "There is no default for which layers are linear and which keep softmax attention.",
    .upstream = k_post_init,
    .upstream_names = "linear_attention_freq",
    .bad = "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net",
    .good = "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net "
            "--linear-attention-freq 4",
    .check =
      [](Context& c) {
        if (is_on(c) && !c.has(flag::linear_attention_freq)) {
          c.require_on(k_variant, flag::linear_attention_freq);
        }
      },
  },
  Rule{
    .name = "linear-heads-not-divisible",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "Each key head serves the same number of value heads, and each rank holds a whole number of both.",
    .upstream = k_post_init,
    .upstream_names = "linear_num_key_heads",
    .bad = "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net "
           "--linear-attention-freq 4 --linear-num-key-heads 2 --tensor-model-parallel-size 4",
    .good = "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net "
            "--linear-attention-freq 4 --linear-num-key-heads 4 --tensor-model-parallel-size 4",
    .check = check_heads,
  },
  k_with_context_parallel,
  met_at(
    Moment::model,
    variant_of(
      k_with_context_parallel,
      {
        .since = release::megatron(0, 18),
        .before = release::megatron(0, 19),
        .why =
          "Validation allows it, but the layer then passes cp_comm_type to the delta net, which has no such argument.",
        .upstream = "Megatron-LM:megatron/core/ssm/gated_delta_net.py:GatedDeltaNet.__init__",
        .check =
          [](Context& c) {
            if (builds_layers(c)) {
              c.require_equal(k_variant, flag::context_parallel_size, 1);
            }
          },
      })),
  Rule{
    .name = "attention-variant-without-transformer-engine",
    .moment = Moment::model,
    .since = release::megatron(0, 16),
    .why = "The layers of linear and of sparse attention are put together only from Transformer Engine's parts.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/experimental_attention_variant_module_specs.py:"
                "_get_backend_spec_provider",
    .bad = "--experimental-attention-variant gated_delta_net --linear-attention-freq 4",
    .good = "--experimental-attention-variant gated_delta_net --linear-attention-freq 4 --transformer-impl "
            "transformer_engine",
    .check =
      [](Context& c) {
        if (builds_variant(c)) {
          c.require_one_of(k_variant, flag::transformer_impl, {"transformer_engine"});
        }
      },
  },
  Rule{
    .name = "linear-attention-pattern-invalid",
    .moment = Moment::model,
    .since = release::megatron(0, 16),
    .why = "The flag is either a period, or a list with an entry for every layer.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/experimental_attention_variant_module_specs.py:"
                "get_linear_attention_pattern",
    .bad = "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net "
           "--linear-attention-freq [1,1,1,0]",
    .good = "--transformer-impl transformer_engine --experimental-attention-variant gated_delta_net "
            "--linear-attention-freq [1,1,1,0]*2",
    .check = check_pattern,
  },
  k_width_unaligned,
  variant_of(k_width_unaligned,
             {
               .since = release::megatron(0, 19),
               .upstream = "Megatron-LM:megatron/core/ssm/gated_delta_net/common.py:__init__",
               .upstream_names = "in_proj_dim",
             }),
  Rewrite{
    .moment = Moment::model,
    .since = release::megatron(0, 16),
    .because = "the gated delta net runs on the kernels of flash-linear-attention",
    .apply =
      [](Context& c) {
        if (builds_layers(c)) {
          c.need_from_machine("fla");
        }
      },
  },
};

const Registration k_registration({.id = feature::linear_attention, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::linear_attention
