// What fails, or is silently left out, while the embedding, the norms and the dense MLPs are built.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "rules/megatron/cuda_graphs/capture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::model_layers {
namespace {

using architecture::Spec;

bool has_local_layers(Reader& c) {
  return c.is(flag::transformer_impl, "local") && architecture::layer_spec(c) == Spec::stock;
}

void check_spec_words(Context& c) {
  if (!c.has(flag::spec) || !architecture::builds_gpt(c)) {
    return;
  }
  // Flags that name no entry script may well be BERT's, which has no experts.
  if (!c.is_entry_given() && !c.is_stack(k_llm) && c.includes(flag::spec, "local") && !c.on(flag::num_experts)) {
    return;
  }
  if (const std::size_t words = c[flag::spec].size(); words != 2) {
    c.report(flag::spec, "--spec takes two words, a Python module and a name in it, and not {}", words)
      .help("for Megatron's own layers, leave --spec out and choose with --transformer-impl");
  }
}

void check_torch_rms_norm(Context& c) {
  if (!c.is(flag::normalization, "RMSNorm") || !has_local_layers(c)) {
    return;
  }
  const auto refuse = [&c](Flag option, bool is_at_fault) {
    if (is_at_fault) {
      c.report(option, "RMSNorm in local layers cannot be used with {}", c.spelling(option))
        .fix(flag::transformer_impl, "transformer_engine")
        .fix_by_removing(option);
    }
  };
  if (!c.on(flag::no_persist_layer_norm)) {
    c.report(flag::normalization, "RMSNorm in local layers needs --no-persist-layer-norm")
      .missing(flag::no_persist_layer_norm)
      .fix(flag::no_persist_layer_norm, true)
      .fix(flag::transformer_impl, "transformer_engine");
  }
  refuse(flag::sequence_parallel, c.on(flag::sequence_parallel));
  refuse(flag::apply_layernorm_1p, c.on(flag::apply_layernorm_1p));
}

void check_dropout(Context& c) {
  for (const RealFlag rate : {flag::hidden_dropout, flag::attention_dropout}) {
    if ((c[rate] >= 0 && c[rate] <= 1) || !architecture::is_known_model(c)) {
      continue;
    }
    if (rate == flag::hidden_dropout || c.is(flag::transformer_impl, "local")) {
      c.report(rate, "{} is not a probability between 0 and 1", c.shown(rate)).fix_by_removing(rate);
    }
  }
}

void check_quantized_norm_recompute(Context& c) {
  // With delayed scaling, recompute-module-with-fp8 says so first.
  const bool is_quantized = (c.on(flag::fp8) && !c.is(flag::fp8_recipe, "delayed")) ||
                            (c.is_since(release::megatron(0, 16)) && c.on(flag::fp4));
  const bool keeps_norm = !c.is_since(release::megatron(0, 16)) && capture::is_on(c);
  if (is_quantized && recomputes_module(c, "layernorm") && !keeps_norm && has_local_layers(c)) {
    c.report(flag::recompute_modules,
             "in FP8 or FP4, recomputing layernorm needs --transformer-impl transformer_engine")
      .fix(flag::transformer_impl, "transformer_engine");
  }
}

constexpr Rule k_fp8_ignored{
  .name = "fp8-ignored-by-local-layers",
  .severity = Severity::warning,
  .moment = Moment::model,
  // The Ascend stacks refuse this in validation.
  .stacks = k_megatron,
  .before = release::megatron(0, 17),
  .why =
    "Only Transformer Engine's layers look at the FP8 or FP4 context. Megatron's local layers compute as without it.",
  .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_layer_local_spec",
  .bad = "--fp8-format e4m3",
  .good = "--fp8-format e4m3 --transformer-impl transformer_engine",
  .check =
    [](Context& c) {
      const Flag format = c.on(flag::fp4) ? flag::fp4 : flag::fp8;
      if (c.on(format) && has_local_layers(c)) {
        c.report(format, "no layer computes in {} with --transformer-impl local", format == flag::fp4 ? "FP4" : "FP8")
          .fix(flag::transformer_impl, "transformer_engine");
      }
    },
};

constexpr Rule k_spec_not_two_words{
  .name = "spec-not-module-and-name",
  .moment = Moment::model,
  .before = release::megatron(0, 19),
  .why = "The GPT scripts import the layer spec from a module by name. Only the BERT script knows the word `local`.",
  .upstream = "Megatron-LM:megatron/core/transformer/spec_utils.py:import_module",
  .bad = "pretrain_gpt.py --spec local",
  .good = "pretrain_gpt.py --spec my_model.specs layer_spec",
  .check = check_spec_words,
};

constexpr Rule k_vocabulary_not_divisible{
  .name = "vocabulary-not-divisible-by-tp",
  .moment = Moment::model,
  .stacks = k_llm,
  .why =
    "The embedding's rows are split evenly across the tensor-parallel ranks, and a size that is given with "
    "--padded-vocab-size is not padded any further.",
  .upstream = "Megatron-LM:megatron/core/tensor_parallel/utils.py:vocab_range_from_global_vocab_size",
  .bad =
    "--use-flash-attn --tokenizer-type PretrainedFromHF --tokenizer-name-or-path model "
    "--tensor-model-parallel-size 4 --padded-vocab-size 32002",
  .good =
    "--use-flash-attn --tokenizer-type PretrainedFromHF --tokenizer-name-or-path model "
    "--tensor-model-parallel-size 4 --padded-vocab-size 32004",
  .check =
    [](Context& c) {
      if (c.is_given(flag::padded_vocab_size) && c.has(flag::padded_vocabulary) &&
          c[flag::padded_vocabulary] % c[flag::tensor_model_parallel_size] != 0) {
        c.report(flag::padded_vocab_size, "a vocabulary of {} cannot be split across {} tensor-parallel ranks",
                 c[flag::padded_vocabulary], c[flag::tensor_model_parallel_size])
          .fix(flag::padded_vocab_size, round_up(c[flag::padded_vocabulary], c[flag::tensor_model_parallel_size]));
      }
    },
};

constexpr Step k_steps[] = {
  k_spec_not_two_words,
  met_at(Moment::config, variant_of(k_spec_not_two_words, {.since = release::megatron(0, 19)})),
  k_vocabulary_not_divisible,
  variant_of(k_vocabulary_not_divisible,
             {
               .since = release::megatron(0, 14),
               .bad = "--tensor-model-parallel-size 4 --padded-vocab-size 32002",
               .good = "--tensor-model-parallel-size 4 --padded-vocab-size 32004",
             }),
  Rule{
    .name = "ffn-not-divisible-by-tp",
    .moment = Moment::model,
    .why = "Each tensor-parallel rank holds an equal slice of the MLP's hidden units.",
    .upstream = "Megatron-LM:megatron/core/tensor_parallel/layers.py:RowParallelLinear.__init__",
    .bad = "--ffn-hidden-size 2730 --tensor-model-parallel-size 4",
    .good = "--ffn-hidden-size 2732 --tensor-model-parallel-size 4",
    .check =
      [](Context& c) {
        if (c[flag::tensor_model_parallel_size] != 1 && !is_enabled_by(c, flag::unaligned_linear) &&
            architecture::has_dense_layers(c)) {
          c.require_multiple(flag::ffn_hidden_size, flag::tensor_model_parallel_size);
        }
      },
  },
  Rule{
    .name = "local-rmsnorm-unsupported-option",
    .moment = Moment::model,
    // The Ascend stacks put norms of their own in this one's place.
    .stacks = k_megatron,
    .why = "Without Transformer Engine, RMSNorm is PyTorch's plain one. It has no persistent kernel, which is asked "
           "for by default, no sequence parallelism and no zero-centred weight.",
    .upstream = "Megatron-LM:megatron/core/transformer/torch_norm.py:WrappedTorchNorm",
    .bad = "--normalization RMSNorm",
    .good = "--normalization RMSNorm --no-persist-layer-norm",
    .check = check_torch_rms_norm,
  },
  Rule{
    .name = "local-rmsnorm-with-experts",
    .moment = Moment::model,
    .since = release::megatron(0, 13),
    .why = "In a model of local layers with experts, the last norm is apex's LayerNorm whatever --normalization says, "
           "and it refuses to stand for RMSNorm.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_decoder_block_spec",
    .upstream_names = "LNImpl",
    .bad = "--normalization RMSNorm --no-persist-layer-norm --num-experts 8 --disable-bias-linear",
    .good = "--normalization RMSNorm --num-experts 8 --disable-bias-linear --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        // Local layers need apex for the fused accumulation. A job that does without may well not have it installed.
        if (c.is(flag::normalization, "RMSNorm") && c.on(flag::num_experts) && has_local_layers(c) &&
            c.on(flag::gradient_accumulation_fusion)) {
          c.report(flag::normalization, "RMSNorm with experts needs --transformer-impl transformer_engine")
            .fix(flag::transformer_impl, "transformer_engine");
        }
      },
  },
  Rule{
    .name = "dropout-not-a-probability",
    .moment = Moment::model,
    .why = "The value goes to torch.nn.Dropout, which takes the share of the elements to drop.",
    .upstream = "Megatron-LM:megatron/core/models/common/embeddings/language_model_embedding.py:"
                "LanguageModelEmbedding.__init__",
    .bad = "--hidden-dropout 10",
    .good = "--hidden-dropout 0.1",
    .check = check_dropout,
  },
  k_fp8_ignored,
  variant_of(k_fp8_ignored,
             {
               .since = release::megatron(0, 17),
               .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_layer_local_submodules",
             }),
  Rule{
    .name = "dense-quick-geglu-with-bias-fusion",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 15),
    .why = "Fusing the bias into the activation is on by default, and only experts have such a kernel for quick GEGLU.",
    .upstream = "Megatron-LM:megatron/core/transformer/mlp.py:MLP.forward",
    .upstream_names = "bias_activation_fusion",
    .bad = "--quick-geglu",
    .good = "--quick-geglu --no-bias-gelu-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::quick_geglu) && !c.on(flag::swiglu) && !c.on(flag::squared_relu) &&
            !c.on(flag::use_te_activation_func) && architecture::has_dense_layers(c)) {
          c.require_off(flag::quick_geglu, flag::bias_gelu_fusion);
        }
      },
  },
  Rule{
    .name = "quantized-norm-recompute-with-local-layers",
    .moment = Moment::model,
    .since = release::megatron(0, 14),
    .why = "The layer after a recomputed norm is told to keep its input unquantized, and only Transformer Engine's "
           "layers have that setting.",
    .upstream = "Megatron-LM:megatron/core/extensions/transformer_engine.py:set_save_original_input",
    .bad = "--fp8-format e4m3 --fp8-recipe blockwise --recompute-granularity selective --recompute-modules layernorm",
    .good = "--fp8-format e4m3 --fp8-recipe blockwise --recompute-granularity selective --recompute-modules layernorm "
            "--transformer-impl transformer_engine",
    .check = check_quantized_norm_recompute,
  },
};

const Registration k_registration({.id = feature::model_layers, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::model_layers
