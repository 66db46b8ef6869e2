// What fails while MoE layers are built or first run: which layers have experts, and the experts themselves.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_layers {
namespace {

using architecture::has_moe_layers;
using architecture::Spec;

constexpr std::string_view k_block_spec =
  "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_decoder_block_spec";
constexpr std::string_view k_layer_specs =
  "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_decoder_layer_specs";

/// MindSpeed-LLM reads --moe-layer-freq in its own way.
constexpr StackSet k_reads_pattern = k_megatron | k_mindspeed;

bool reads_pattern(Reader& c) {
  return c.is_given(flag::moe_layer_freq) && c.on(flag::num_experts) && architecture::layer_spec(c) == Spec::stock;
}

void check_pattern_length(Context& c) {
  if (!reads_pattern(c)) {
    return;
  }
  const Value& pattern = c.value(flag::moe_layer_freq);
  if (pattern.type() == Value::Type::list && c[flag::num_layers] != pattern.list().size()) {
    c.report(flag::moe_layer_freq, "--moe-layer-freq has {} entries for {} layers", pattern.list().size(),
             c[flag::num_layers])
      .help("give a 1 (experts) or a 0 (dense) for every layer, noop layers included")
      .invalidates(flag::moe_layer_freq);
  }
}

void check_pattern_values(Context& c) {
  if (!reads_pattern(c)) {
    return;
  }
  const Value& pattern = c.value(flag::moe_layer_freq);
  const auto is_bit = [](const Value& item) { return item == Value(0) || item == Value(1); };
  if (pattern.type() == Value::Type::text) {
    c.report(flag::moe_layer_freq, "--moe-layer-freq reaches the job with its quotes, which make it text and no list")
      .help("remove the inner quotes")
      .invalidates(flag::moe_layer_freq);
  } else if (pattern.type() == Value::Type::list ? !std::ranges::all_of(pattern.list(), is_bit)
                                                 : !pattern.is_truthy()) {
    c.report(flag::moe_layer_freq, "--moe-layer-freq must be a period other than 0, or a list of only 0 and 1")
      .invalidates(flag::moe_layer_freq);
  }
}

/// Whether `--moe-grouped-gemm` would give the older grouped experts, which 0.17 dropped.
bool groups_in_one_matrix(Reader& c) {
  return !c.is_since(release::megatron(0, 17)) &&
         (!architecture::uses_transformer_engine(c) || c.on(flag::moe_use_legacy_grouped_gemm) ||
          c.is_stack(k_mindspeed | k_llm));
}

void check_expert_width(Context& c) {
  if (!has_moe_layers(c) || architecture::spreads_experts_over_tp(c)) {
    return;
  }
  const IntFlag width = architecture::expert_width_flag(c);
  const Int ranks = architecture::expert_tensor_parallel_size(c);
  // The older grouped experts split all the local experts' units as one matrix.
  const Int together = c.on(flag::moe_grouped_gemm) ? c[flag::num_experts] / c[flag::expert_model_parallel_size] : 1;
  if (c[width] * (groups_in_one_matrix(c) ? together : 1) % ranks == 0) {
    return;
  }
  if (width != flag::ffn_hidden_size || ranks != c[flag::tensor_model_parallel_size] ||
      !architecture::has_dense_layers(c)) {
    c.report(width, "experts of width {} cannot be split across {} tensor-parallel ranks", c[width], ranks)
      .fix_to_divisor(flag::expert_tensor_parallel_size, c[width])
      .fix_to_multiple(width, ranks);
  }
}

/// These check for a bias when they are built. One MLP for each expert fails only when it runs.
bool refuses_bias_at_once(Reader& c) {
  return c.on(flag::moe_grouped_gemm) || c.has(flag::moe_shared_expert_intermediate_size) ||
         is_enabled_by(c, flag::moe_alltoall_mc2);
}

bool has_experts_with_bias(Reader& c) {
  return c.on(flag::num_experts) && c.on(flag::add_bias_linear) && has_moe_layers(c);
}

void check_bias_on_megatron(Context& c) {
  if (!has_experts_with_bias(c)) {
    return;
  }
  if (c.has(flag::moe_shared_expert_intermediate_size)) {
    c.require_off(flag::moe_shared_expert_intermediate_size, flag::add_bias_linear);
  } else if (c.on(flag::moe_grouped_gemm) && groups_in_one_matrix(c)) {
    c.require_off(flag::moe_grouped_gemm, flag::add_bias_linear);
  } else if (c.on(flag::moe_grouped_gemm) && architecture::uses_transformer_engine(c) &&
             c.on(flag::bias_dropout_fusion)) {
    c.report(flag::moe_grouped_gemm, "grouped experts with a bias need --no-bias-dropout-fusion")
      .missing(flag::bias_dropout_fusion)
      .missing(flag::add_bias_linear)
      .fix(flag::bias_dropout_fusion, false)
      .fix(flag::add_bias_linear, false);
  }
}

void check_fused_expert_bias(Context& c) {
  if (!has_experts_with_bias(c) || c.on(flag::squared_relu) || c.on(flag::quick_geglu) ||
      c.on(flag::use_te_activation_func) || (c.on(flag::moe_grouped_gemm) && groups_in_one_matrix(c))) {
    return;
  }
  // Transformer Engine's grouped layers add the bias themselves, which leaves none for SwiGLU's kernel.
  const bool is_gated = c.on(flag::swiglu);
  if (is_gated && c.on(flag::moe_grouped_gemm) && architecture::uses_transformer_engine(c)) {
    return;
  }
  if (const Flag fusion = is_gated ? flag::bias_swiglu_fusion : flag::bias_gelu_fusion; c.on(fusion)) {
    c.report(flag::num_experts, "experts with a bias need {}", c.spelling(fusion))
      .missing(fusion)
      .missing(flag::add_bias_linear)
      .fix(fusion, false)
      .fix(flag::add_bias_linear, false);
  }
}

constexpr Rule k_pattern_length{
  .name = "moe-layer-pattern-wrong-length",
  .moment = Moment::model,
  .stacks = k_reads_pattern,
  .before = release::megatron(0, 16),
  .why = "The list says of each layer of the whole model whether it has experts.",
  .upstream = k_block_spec,
  .bad = "--num-experts 8 --disable-bias-linear --moe-layer-freq '[0]*1+[1]*11'",
  .good = "--num-experts 8 --disable-bias-linear --moe-layer-freq '[0]*1+[1]*7'",
  .check = check_pattern_length,
};

constexpr Rule k_pattern_values{
  .name = "moe-layer-pattern-invalid",
  .moment = Moment::model,
  .stacks = k_reads_pattern,
  .before = release::megatron(0, 16),
  .why = "A number N gives experts to every Nth layer, and is divided by. In a list, 1 means experts and 0 dense.",
  .upstream = k_block_spec,
  .bad = "--num-experts 8 --disable-bias-linear --moe-layer-freq 0",
  .good = "--num-experts 8 --disable-bias-linear --moe-layer-freq 2",
  .check = check_pattern_values,
};

constexpr Step k_steps[] = {
  k_pattern_length,
  variant_of(k_pattern_length, {.stacks = k_reads_pattern,
                                .since = release::megatron(0, 16),
                                .upstream = k_layer_specs,
                                .upstream_names = "moe_layer_pattern"}),
  k_pattern_values,
  variant_of(k_pattern_values, {.stacks = k_reads_pattern,
                                .since = release::megatron(0, 16),
                                .upstream = k_layer_specs,
                                .upstream_names = "moe_layer_pattern"}),
  Rule{
    .name = "moe-spec-without-experts",
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "These specs choose their expert class only if there are experts, and then use it in any case. "
           "An interval of full attention imports Qwen3-Next's spec too.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/spec/qwen2_moe_spec.py",
    .bad = "--use-flash-attn --disable-bias-linear --spec mindspeed_llm.tasks.models.spec.qwen2_moe_spec layer_spec",
    .good = "--use-flash-attn --disable-bias-linear --spec mindspeed_llm.tasks.models.spec.qwen2_moe_spec layer_spec "
            "--num-experts 8",
    .check =
      [](Context& c) {
        const Spec spec = architecture::layer_spec(c);
        const bool has_dense_qwen3_next = c.is_since(release::llm(26, 1));
        if (spec == Spec::qwen2_moe || (spec == Spec::qwen3_next && !has_dense_qwen3_next)) {
          c.require_on(flag::spec, flag::num_experts);
        } else if (!has_dense_qwen3_next && c.on(flag::full_attention_interval) && architecture::builds_gpt(c)) {
          c.require_on(flag::full_attention_interval, flag::num_experts);
        }
      },
  },
  Rule{
    .name = "expert-width-not-divisible-by-tp",
    .moment = Moment::model,
    .why = "Each rank of an expert's tensor-parallel group holds an equal slice of its hidden units.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:SequentialMLP.__init__",
    .bad = "--num-experts 8 --disable-bias-linear --expert-tensor-parallel-size 4 --moe-ffn-hidden-size 1026",
    .good = "--num-experts 8 --disable-bias-linear --expert-tensor-parallel-size 4 --moe-ffn-hidden-size 1024",
    .check = check_expert_width,
  },
  Rule{
    .name = "shared-expert-not-divisible-by-tp",
    .moment = Moment::model,
    .why = "The shared experts are one dense MLP, which is split across the dense layers' tensor-parallel ranks.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/shared_experts.py:SharedExpertMLP.__init__",
    .bad = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 4 --sequence-parallel "
           "--moe-shared-expert-intermediate-size 1026",
    .good = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 4 --sequence-parallel "
            "--moe-shared-expert-intermediate-size 1024",
    .check =
      [](Context& c) {
        if (c.has(flag::moe_shared_expert_intermediate_size) && has_moe_layers(c)) {
          c.require_multiple(flag::moe_shared_expert_intermediate_size, flag::tensor_model_parallel_size);
        }
      },
  },
  Rule{
    .name = "grouped-or-shared-experts-with-bias",
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "MindSpeed-LLM lets experts with a bias, which is the default, through validation. Grouped and shared "
           "experts have no place for one.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:GroupedMLP.__init__",
    .bad = "--use-flash-attn --num-experts 8 --moe-grouped-gemm",
    .good = "--use-flash-attn --num-experts 8 --moe-grouped-gemm --disable-bias-linear",
    .check =
      [](Context& c) {
        if (has_experts_with_bias(c) && refuses_bias_at_once(c)) {
          c.require_off(flag::num_experts, flag::add_bias_linear);
        }
      },
  },
  Rule{
    .name = "grouped-or-shared-experts-with-bias",
    .moment = Moment::model,
    .stacks = k_megatron,
    .since = release::megatron(0, 15),
    .why = "Linear layers have a bias by default. Shared experts and the older grouped ones have no place for it, and "
           "Transformer Engine's grouped ones cannot hand it to the fused dropout.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:TEGroupedMLP.__init__",
    .upstream_names = "bias_dropout_fusion",
    .bad = "--num-experts 8 --transformer-impl transformer_engine --moe-grouped-gemm",
    .good = "--num-experts 8 --transformer-impl transformer_engine --moe-grouped-gemm --no-bias-dropout-fusion "
            "--swiglu",
    .check = check_bias_on_megatron,
  },
  Rule{
    .name = "sequential-experts-with-bias",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "MindSpeed-LLM lets experts with a bias, which is the default, through validation. An expert scales its "
           "output by the router's score, and refuses to when a bias is left to add.",
    .upstream = "Megatron-LM:megatron/core/transformer/mlp.py:MLP.forward",
    .bad = "--use-flash-attn --num-experts 8",
    .good = "--use-flash-attn --num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (has_experts_with_bias(c) && !refuses_bias_at_once(c) && !c.on(flag::tp_2d) &&
            !c.on(flag::recompute_activation_function)) {
          c.require_off(flag::num_experts, flag::add_bias_linear);
        }
      },
  },
  Rule{
    .name = "latent-experts-in-local-group",
    .moment = Moment::model,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 17),
    .why = "Without Transformer Engine's layers, --moe-grouped-gemm gives the older grouped experts, which are always "
           "as wide as the model.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:GroupedMLP.__init__",
    .upstream_names = "moe_latent_size",
    .bad = "--num-experts 8 --disable-bias-linear --moe-grouped-gemm --moe-latent-size 256",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-grouped-gemm "
            "--moe-latent-size 256",
    .check =
      [](Context& c) {
        if (c.has(flag::moe_latent_size) && c.on(flag::moe_grouped_gemm) && c.is(flag::transformer_impl, "local") &&
            has_moe_layers(c)) {
          c.report(flag::moe_latent_size,
                   "with --moe-grouped-gemm, --moe-latent-size needs --transformer-impl transformer_engine")
            .fix(flag::transformer_impl, "transformer_engine")
            .fix_by_removing(flag::moe_grouped_gemm);
        }
      },
  },
  Rule{
    .name = "expert-bias-with-fused-activation",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 15),
    .why = "An expert's activation also applies the router's weight. Fusing the bias into it is on by default, and "
           "of the kernels with that weight only quick GEGLU's takes a bias.",
    .upstream = "Megatron-LM:megatron/core/transformer/mlp.py:MLP.forward",
    .upstream_names = "bias_activation_fusion",
    .bad = "--num-experts 8 --transformer-impl transformer_engine",
    .good = "--num-experts 8 --no-bias-gelu-fusion --transformer-impl transformer_engine",
    .check = check_fused_expert_bias,
  },
  Rule{
    .name = "latent-experts-with-shared-expert-overlap",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 16),
    .why = "The overlap runs the shared expert on what the dispatcher gets. That is the narrow latent, and the shared "
           "expert is as wide as the model.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_layer.py:MoELayer.preprocess",
    .upstream_names = "shared_expert_overlap",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-latent-size 256 "
           "--moe-token-dispatcher-type alltoall --moe-shared-expert-intermediate-size 512 --moe-shared-expert-overlap",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-latent-size 256 "
            "--moe-token-dispatcher-type alltoall --moe-shared-expert-intermediate-size 512",
    .check =
      [](Context& c) {
        // The layers for inference have a way of their own.
        if (c.has(flag::moe_latent_size) && c.on(flag::moe_shared_expert_overlap) &&
            !c.is(flag::transformer_impl, "inference_optimized") && has_moe_layers(c)) {
          c.require_off(flag::moe_latent_size, flag::moe_shared_expert_overlap);
        }
      },
  },
  Rule{
    .name = "older-grouped-experts-without-bf16",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 17),
    .why = "Validation no longer asks grouped experts for bf16, but the older kind still computes in nothing else.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:GroupedMLP.forward",
    .upstream_names = "bf16",
    .bad = "--num-experts 8 --disable-bias-linear --moe-grouped-gemm without --bf16",
    .good = "--num-experts 8 --disable-bias-linear --moe-grouped-gemm",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_grouped_gemm) && groups_in_one_matrix(c) && has_moe_layers(c)) {
          c.require_on(flag::moe_grouped_gemm, flag::bf16);
        }
      },
  },
  Rule{
    .name = "expert-bias-with-local-layers",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 15),
    .why = "An expert adds its bias in place to what its last linear layer returns. Without expert parallelism, the "
           "local layer returns a view from a custom function, which autograd does not let anyone change.",
    .upstream = "Megatron-LM:megatron/core/transformer/mlp.py:MLP.forward",
    .upstream_names = "output_bias",
    .bad = "--num-experts 8 --no-bias-gelu-fusion --transformer-impl local",
    .good = "--num-experts 8 --no-bias-gelu-fusion --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (has_experts_with_bias(c) && architecture::is_known_model(c) && c.is(flag::transformer_impl, "local") &&
            !c.has(flag::spec) && c[flag::expert_model_parallel_size] == 1 &&
            c[flag::tensor_model_parallel_size] == 1 && !(c.on(flag::moe_grouped_gemm) && groups_in_one_matrix(c))) {
          c.report(flag::num_experts, "local experts with a bias cannot train without expert parallelism")
            .missing(flag::add_bias_linear)
            .fix(flag::transformer_impl, "transformer_engine")
            .fix(flag::add_bias_linear, false);
        }
      },
  },
};

const Registration k_registration({.id = feature::moe_layers, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::moe_layers
