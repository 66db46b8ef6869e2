// What fails while the multi-token prediction layers are built or run.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::mtp_layers {
namespace {

using architecture::layer_spec;
using architecture::Spec;

constexpr std::string_view k_block_spec =
  "Megatron-LM:megatron/core/models/gpt/gpt_layer_specs.py:get_gpt_mtp_block_spec";

bool has_mtp(Reader& c) {
  return c.value_or(flag::mtp_num_layers, 0) > 0;
}

bool has_own_layer_class(Spec spec) {
  return spec == Spec::gemma2 || spec == Spec::grok || spec == Spec::hunyuan || spec == Spec::longcat;
}

bool recomputes_mtp(Reader& c) {
  return has_mtp(c) && c.is(flag::recompute_granularity, "full") && architecture::is_known_model(c);
}

constexpr Rule k_grouped_recompute{
  .name = "mtp-with-grouped-recompute",
  .moment = Moment::train,
  .during = During::training,
  .since = release::megatron(0, 14),
  // See mtp-with-full-recompute.
  .before = release::megatron(0, 18),
  .why = "Uniform recompute takes the layers in groups, and each prediction layer can only be recomputed by itself.",
  .upstream =
    "Megatron-LM:megatron/core/transformer/multi_token_prediction.py:"
    "MultiTokenPredictionLayer._checkpointed_forward",
  .upstream_names = "recompute_num_layers",
  .bad =
    "--position-embedding-type rope --mtp-num-layers 1 --recompute-granularity full --recompute-method uniform "
    "--recompute-num-layers 2",
  .good =
    "--position-embedding-type rope --mtp-num-layers 1 --recompute-granularity full --recompute-method uniform "
    "--recompute-num-layers 1",
  .check =
    [](Context& c) {
      if (recomputes_mtp(c) && c.is(flag::recompute_method, "uniform") &&
          c.value_or(flag::recompute_num_layers, 1) > 1) {
        c.require_equal(flag::mtp_num_layers, flag::recompute_num_layers, 1);
      }
    },
};

constexpr Rule k_distributed_activations{
  .name = "mtp-with-distributed-activations",
  .moment = Moment::train,
  .during = During::training,
  .since = release::megatron(0, 14),
  // See mtp-with-full-recompute.
  .before = release::megatron(0, 18),
  .why =
    "The checkpoint of a prediction layer cuts its input down to one rank's share. The block still needs the "
    "first layer's output, which is the input of the second.",
  .upstream =
    "Megatron-LM:megatron/core/transformer/multi_token_prediction.py:MultiTokenPredictionLayer._checkpointed_forward",
  .upstream_names = "distribute_saved_activations",
  .bad =
    "--position-embedding-type rope --mtp-num-layers 2 --recompute-granularity full --recompute-method uniform "
    "--recompute-num-layers 1 --tensor-model-parallel-size 2 --distribute-saved-activations",
  .good =
    "--position-embedding-type rope --mtp-num-layers 2 --recompute-granularity full --recompute-method uniform "
    "--recompute-num-layers 1 --tensor-model-parallel-size 2",
  .check =
    [](Context& c) {
      if (c.on(flag::distribute_saved_activations) && recomputes_mtp(c) && c.is(flag::recompute_method, "uniform") &&
          c[flag::mtp_num_layers] > 1) {
        c.require_off(flag::mtp_num_layers, flag::distribute_saved_activations);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "mtp-with-custom-layer-class",
    .moment = Moment::model,
    .stacks = k_llm,
    .why =
      "A prediction layer copies the model's layer spec, and accepts only the plain TransformerLayer. The Gemma 2, "
      "Grok, Hunyuan and LongCat specs use classes of their own.",
    .upstream = k_block_spec,
    .bad = "--use-flash-attn --position-embedding-type rope --mtp-num-layers 1 "
           "--spec mindspeed_llm.tasks.models.spec.gemma2_spec layer_spec",
    .good = "--use-flash-attn --position-embedding-type rope --mtp-num-layers 1 "
            "--spec mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec",
    .check =
      [](Context& c) {
        if (has_mtp(c) && has_own_layer_class(layer_spec(c))) {
          c.report(flag::mtp_num_layers, "multi-token prediction cannot be built from the layers of this --spec")
            .fix_by_removing(flag::mtp_num_layers);
        }
      },
  },
  Rule{
    .name = "mtp-after-empty-chunk",
    .moment = Moment::model,
    .stacks = k_megatron | k_mindspeed,
    .before = release::megatron(0, 13),
    .why = "In a model with experts, a prediction layer copies the last layer of its own chunk, so there must be one.",
    .upstream = k_block_spec,
    .bad = "--position-embedding-type rope --mtp-num-layers 1 --num-experts 8 --disable-bias-linear "
           "--pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split --num-layers 3",
    .good = "--position-embedding-type rope --mtp-num-layers 1 --num-experts 8 --disable-bias-linear "
            "--pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split --num-layers 7",
    .check =
      [](Context& c) {
        if (has_mtp(c) && c.on(flag::num_experts) &&
            (c.on(flag::account_for_loss_in_pipeline_split) || c.on(flag::pipeline_model_parallel_layout)) &&
            layer_spec(c) == Spec::stock && place_layers(c).back().back().count == 0) {
          c.report(flag::mtp_num_layers,
                   "the last chunk holds only the loss, and no layer for --mtp-num-layers to copy")
            .help(c.on(flag::pipeline_model_parallel_layout)
                    ? "move a layer (t) to the layout's last stage"
                    : "make the chunks larger, or size the last stage with --decoder-last-pipeline-num-layers");
        }
      },
  },
  Rule{
    .name = "mtp-hidden-size-not-divisible-by-tp",
    .moment = Moment::model,
    .why = "A prediction layer's input projection is split by its outputs, which are the hidden size.",
    .upstream = "Megatron-LM:megatron/core/transformer/multi_token_prediction.py:MultiTokenPredictionLayer.__init__",
    .bad = "--position-embedding-type rope --mtp-num-layers 1 --tensor-model-parallel-size 4 --kv-channels 64 "
           "--hidden-size 1026",
    .good = "--position-embedding-type rope --mtp-num-layers 1 --tensor-model-parallel-size 4 --kv-channels 64 "
            "--hidden-size 1028",
    .check =
      [](Context& c) {
        if (has_mtp(c) && architecture::is_known_model(c) && !is_enabled_by(c, flag::unaligned_linear)) {
          c.require_multiple(flag::hidden_size, flag::tensor_model_parallel_size);
        }
      },
  },
  k_grouped_recompute,
  variant_of(k_grouped_recompute, {.since = release::megatron(0, 19)}),
  k_distributed_activations,
  variant_of(k_distributed_activations, {.since = release::megatron(0, 19)}),
  Rule{
    .name = "mtp-with-block-recompute",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 14),
    .before = release::megatron(0, 16),
    .why = "The prediction layer means to warn that it is not recomputed, and has not imported the module for that.",
    .upstream =
      "Megatron-LM:megatron/core/transformer/multi_token_prediction.py:MultiTokenPredictionLayer._checkpointed_forward",
    .upstream_names = "warnings",
    .bad = "--position-embedding-type rope --mtp-num-layers 1 --recompute-granularity full --recompute-method block "
           "--recompute-num-layers 1",
    .good = "--position-embedding-type rope --mtp-num-layers 1 --recompute-granularity full --recompute-method uniform "
            "--recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (recomputes_mtp(c) && c.is(flag::recompute_method, "block")) {
          c.report(flag::recompute_method, "this release cannot combine block recompute with prediction layers")
            .also(flag::mtp_num_layers)
            .fix({{flag::recompute_method, Value("uniform")}, {flag::recompute_num_layers, 1}});
        }
      },
  },
  Rule{
    .name = "mtp-with-full-recompute",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 18),
    .before = release::megatron(0, 19),
    .why = "The prediction layer hands its checkpoint a padding mask, for which that function has no parameter.",
    .upstream = "Megatron-LM:megatron/core/transformer/multi_token_prediction.py:MultiTokenPredictionLayer.forward",
    .upstream_names = "_checkpointed_forward",
    .bad = "--position-embedding-type rope --mtp-num-layers 1 --recompute-granularity full --recompute-method uniform "
           "--recompute-num-layers 1",
    .good = "--position-embedding-type rope --mtp-num-layers 1 --recompute-granularity selective",
    .check =
      [](Context& c) {
        if (recomputes_mtp(c)) {
          c.report(flag::recompute_granularity, "this release cannot combine full recompute with prediction layers")
            .also(flag::mtp_num_layers)
            .fix({{flag::recompute_granularity, Value("selective")},
                  {flag::recompute_method, Value()},
                  {flag::recompute_num_layers, Value()}});
        }
      },
  },
};

const Registration k_registration({.id = feature::mtp_layers, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::mtp_layers
