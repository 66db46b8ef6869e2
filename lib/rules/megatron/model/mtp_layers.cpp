// What fails while the multi-token prediction layers are built or run.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"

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
  Rule{
    .name = "mtp-with-grouped-recompute",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 14),
    .why = "Uniform recompute takes the layers in groups, and each prediction layer can only be recomputed by itself.",
    .upstream = "Megatron-LM:megatron/core/transformer/multi_token_prediction.py:"
                "MultiTokenPredictionLayer._checkpointed_forward",
    .upstream_names = "recompute_num_layers",
    .bad = "--position-embedding-type rope --mtp-num-layers 1 --recompute-granularity full --recompute-method uniform "
           "--recompute-num-layers 2",
    .good = "--position-embedding-type rope --mtp-num-layers 1 --recompute-granularity full --recompute-method uniform "
            "--recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (has_mtp(c) && c.is(flag::recompute_granularity, "full") && c.is(flag::recompute_method, "uniform") &&
            c.value_or(flag::recompute_num_layers, 1) > 1 && architecture::is_known_model(c)) {
          c.require_equal(flag::mtp_num_layers, flag::recompute_num_layers, 1);
        }
      },
  },
};

const Registration k_registration({.id = feature::mtp_layers, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::mtp_layers
