// MindSpeed's additions to recomputation: of the activation function alone, of the norms alone, and its block method.

#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "rules/mindspeed/pipeline/chunk_size.hpp"
#include "rules/two_flag_checks.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::recompute {
namespace {

constexpr std::string_view k_priority =
  "MindSpeed:mindspeed/core/memory/recompute/recompute_common.py:should_recompute";
constexpr std::string_view k_norm_forward =
  "MindSpeed:mindspeed/core/memory/recompute/norm/norm_recompute_forward.py:norm_recompute_forward_impl";

constexpr std::string_view k_why_stages_need_layers =
  "Layers are picked by their place in a stage of an even split. That stage has no layers here, and the remainder "
  "raises a ZeroDivisionError.";

void check_count(Context& c, IntFlag count) {
  if (c.has(count) && (c[count] < 0 || c[count] > c[flag::num_layers])) {
    c.report(count, "{} is not between 0 and the model's {} layers", c.shown(count), c[flag::num_layers])
      .fix_by_removing(count)
      .invalidates(count);
  }
}

/// A layer's turn is found from the size of a virtual stage.
void check_turns_are_known(Context& c, Flag subject) {
  if (!c.on(flag::use_legacy_models)) {
    require_chunk_size(c, subject);
  }
}

/// Transformer Engine's grouped experts never ask whether to recompute.
bool activations_take_turns(Reader& c) {
  return c.is_installed(feature::recompute_activation_function) &&
         !(c.on(flag::num_experts) && c.on(flag::moe_grouped_gemm) && !c.is(flag::transformer_impl, "local"));
}

/// The overlapped MoE schedule brings a layer forward of its own.
bool norm_forward_runs(Reader& c) {
  return c.is_installed(feature::recompute_norm) && !c.on(flag::moe_fb_overlap) && !c.on(flag::use_legacy_models);
}

/// MindSpeed 2.2 deals the turns out over a whole stage without being asked to.
bool takes_turns_per_stage(Reader& c) {
  return c.is_since(release::mindspeed(2, 3)) ? counts_recompute_per_stage(c) : !uses_dualpipev(c);
}

/// Whether a layer is both inside a uniform checkpoint and picked for norm recomputation.
bool recomputes_norm_in_checkpoint(Reader& c) {
  if (!c.is(flag::recompute_method, "uniform") || !c.is(flag::recompute_granularity, "full") || !norm_forward_runs(c) ||
      c.on(flag::swap_attention) || c.value_or(flag::recompute_norm_num_layers, 1) == 0) {
    return false;
  }
  // The norms of the first --recompute-num-layers layers are left alone, as if the method were block.
  const Int per_rank = c[flag::num_layers] / c[flag::pipeline_model_parallel_size];
  const Int counted = c.on(flag::enable_recompute_layers_per_pp_rank) || !c.is_since(release::mindspeed(2, 3))
                        ? per_rank
                        : c.value_or(flag::num_layers_per_virtual_pipeline_stage, per_rank);
  return counted > c[flag::recompute_num_layers];
}

/// Whether the layer with this number, from 0, recomputes its norms. Turns go by a layer's place in an even chunk.
bool has_turn_for_norms(Reader& c, const ChunkPlace& chunk, Int number) {
  const Int place = number % c.value_or(flag::num_layers_per_virtual_pipeline_stage,
                                        c[flag::num_layers] / c[flag::pipeline_model_parallel_size]);
  const Int turn = (takes_turns_per_stage(c) ? chunk.turn_in_stage(place) : place) - c[flag::recompute_num_layers];
  return turn >= 0 && (!c.has(flag::recompute_norm_num_layers) || turn < c[flag::recompute_norm_num_layers]);
}

void check_norms_in_blocks(Context& c) {
  if (!norm_forward_runs(c) || !c.is(flag::recompute_method, "block") || !c.is(flag::recompute_granularity, "full") ||
      c.on(flag::swap_attention) || lacks_chunk_size(c)) {
    return;
  }
  // Megatron numbers the layers of its own uneven splits truly, and knows nothing of these two.
  const bool numbers_evenly = c.is_installed(feature::num_layer_list) || c.is_installed(feature::unaligned_pipeline);
  Layers clashes;
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    const Int shift = numbers_evenly ? chunk.layers.even_first - chunk.layers.first : 0;
    for (const std::int64_t layer : recomputed_layers(c, chunk).layers) {
      if (has_turn_for_norms(c, chunk, layer + shift)) {
        clashes.push_back(layer);
      }
    }
  });
  if (!clashes.empty()) {
    c.report(flag::recompute_norm, "layer {} is recomputed whole, and --recompute-norm picks it too", clashes.front())
      .fix_by_removing(flag::recompute_norm);
  }
}

constexpr Step k_activation_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch("megatron.core.transformer.mlp.MLP.forward", "mindspeed_activation_recompute_forward");
      },
  },
  Rule{
    .name = "recompute-activation-count-out-of-range",
    .why = "It is a number of layers, and is checked even when activation recomputation is off.",
    .upstream = "MindSpeed:mindspeed/features_manager/recompute/activation_function.py:validate_args",
    .bad = "--recompute-activation-function --recompute-activation-function-num-layers 9",
    .good = "--recompute-activation-function --recompute-activation-function-num-layers 8",
    .check = [](Context& c) { check_count(c, flag::recompute_activation_function_num_layers); },
  },
  Rule{
    .name = "recompute-activation-count-without-switch",
    .severity = Severity::warning,
    .why = "The count only limits the feature. It does not turn it on, so no memory is saved.",
    .upstream = "MindSpeed:mindspeed/core/memory/recompute/activation/should_recompute.py:should_recompute_activation",
    .bad = "--recompute-activation-function-num-layers 4",
    .good = "--recompute-activation-function --recompute-activation-function-num-layers 4",
    .check = ignored_without<flag::recompute_activation_function_num_layers, flag::recompute_activation_function>,
  },
  Rule{
    .name = "recompute-activation-with-virtual-stage-count",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Layers are picked by their place in a virtual stage. Under a number of stages or a layout its size "
           "is None, and the remainder raises a TypeError.",
    .upstream = k_priority,
    .bad = "--recompute-activation-function --pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .good = "--recompute-activation-function --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (activations_take_turns(c)) {
          check_turns_are_known(c, flag::recompute_activation_function);
        }
      },
  },
  Rule{
    .name = "recompute-activation-with-fewer-layers-than-stages",
    .moment = Moment::train,
    .during = During::forward,
    .why = k_why_stages_need_layers,
    .upstream = k_priority,
    .bad = "--recompute-activation-function --pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split "
           "--num-layers 3",
    .good = "--recompute-activation-function --pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split "
            "--num-layers 7",
    .check =
      [](Context& c) {
        if (activations_take_turns(c) && !c.on(flag::use_legacy_models)) {
          require_layer_for_each_stage(c, flag::recompute_activation_function);
        }
      },
  },
  Rule{
    .name = "recompute-activation-with-expert-bias",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why =
      "The feature brings back Megatron's MLP, which refuses a bias where it is handed an expert's routing weights.",
    .upstream = "MindSpeed:mindspeed/core/memory/recompute/activation/activation_recompute_forward.py",
    .bad = "--recompute-activation-function --num-experts 8",
    .good = "--recompute-activation-function --num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_activation_function) && c[flag::optimization_level] >= 2 &&
            c.on(flag::add_bias_linear) && !c.on(flag::moe_grouped_gemm) && architecture::has_stock_moe_layers(c)) {
          c.report(flag::recompute_activation_function, "the activation of experts with a bias cannot be recomputed")
            .missing(flag::add_bias_linear)
            .fix_by_removing(flag::recompute_activation_function);
        }
      },
  },
};

constexpr Rule k_norm_without_layers{
  .name = "recompute-norm-with-fewer-layers-than-stages",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why = k_why_stages_need_layers,
  .upstream = k_priority,
  .bad = "--recompute-norm --pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split --num-layers 3",
  .good = "--recompute-norm --pipeline-model-parallel-size 4 --account-for-loss-in-pipeline-split --num-layers 7",
  .check =
    [](Context& c) {
      if (c.is_stack(k_llm) ? c.on(flag::recompute_norm) && !c.on(flag::use_legacy_models) : norm_forward_runs(c)) {
        require_layer_for_each_stage(c, flag::recompute_norm);
      }
    },
};

constexpr Step k_norm_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch("megatron.core.transformer.transformer_layer.TransformerLayer.forward",
                "mindspeed_norm_recompute_forward");
      },
  },
  Rule{
    .name = "recompute-norm-count-out-of-range",
    .why = "It is a number of layers, and is checked even when norm recomputation is off.",
    .upstream = "MindSpeed:mindspeed/features_manager/recompute/norm_function.py:validate_args",
    .bad = "--recompute-norm --recompute-norm-num-layers 9",
    .good = "--recompute-norm --recompute-norm-num-layers 8",
    .check = [](Context& c) { check_count(c, flag::recompute_norm_num_layers); },
  },
  Rule{
    .name = "recompute-norm-count-without-switch",
    .severity = Severity::warning,
    .why = "The count only limits the feature. It does not turn it on, so no memory is saved.",
    .upstream = "MindSpeed:mindspeed/core/memory/recompute/norm/should_recompute.py:should_recompute_norm",
    .bad = "--recompute-norm-num-layers 4",
    .good = "--recompute-norm --recompute-norm-num-layers 4",
    .check = ignored_without<flag::recompute_norm_num_layers, flag::recompute_norm>,
  },
  Rule{
    .name = "recompute-norm-in-legacy-model",
    .severity = Severity::warning,
    .why = "Only the Megatron Core layer is patched, so a legacy model keeps its norm outputs.",
    .upstream = "MindSpeed:mindspeed/features_manager/recompute/norm_function.py:register_patches",
    .bad = "--recompute-norm --use-legacy-models --ckpt-format torch",
    .good = "--recompute-norm",
    .check = excludes<flag::recompute_norm, flag::use_legacy_models>,
  },
  Rule{
    .name = "recompute-norm-build-with-virtual-stage-count",
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "MindSpeed-LLM picks layers by their place in a virtual stage as it builds them. Under a number of "
           "stages or a layout its size is None, and the remainder raises a TypeError.",
    .upstream = "MindSpeed:mindspeed/model/transformer.py:should_recompute",
    .bad = "--recompute-norm --pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .good = "--recompute-norm --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_norm)) {
          check_turns_are_known(c, flag::recompute_norm);
        }
      },
  },
  Rule{
    .name = "recompute-norm-with-virtual-stage-count",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "Layers are picked by their place in a virtual stage. Under a number of stages or a layout its size "
           "is None, and the remainder raises a TypeError.",
    .upstream = k_priority,
    .bad = "--recompute-norm --pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .good = "--recompute-norm --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (norm_forward_runs(c)) {
          check_turns_are_known(c, flag::recompute_norm);
        }
      },
  },
  k_norm_without_layers,
  met_at(Moment::model,
         variant_of(k_norm_without_layers,
                    {.stacks = k_llm, .upstream = "MindSpeed:mindspeed/model/transformer.py:should_recompute"})),
  Rule{
    .name = "recompute-norm-with-uniform",
    .moment = Moment::train,
    .during = During::training,
    .why = "Norm recomputation hangs a gradient hook on the attention output. Inside a layer's own checkpoint that "
           "output has no gradient, and PyTorch refuses the hook.",
    .upstream = k_norm_forward,
    .bad = "--recompute-norm --recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .good = "--recompute-norm --recompute-granularity full --recompute-method block --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_norm) && recomputes_norm_in_checkpoint(c)) {
          c.report(flag::recompute_norm,
                   "--recompute-norm cannot be used in layers that --recompute-method uniform recomputes whole")
            .fix_by_removing(flag::recompute_norm)
            .fix(flag::recompute_method, "block");
        }
      },
  },
  Rule{
    .name = "recompute-norm-in-recomputed-layer",
    .moment = Moment::train,
    .during = During::training,
    .why = "Norm recomputation means to skip the layers that the block method recomputes, and finds them as if each "
           "chunk began at a multiple of the even size. Under DualPipeV or Megatron's uneven splits, and in 2.2 under "
           "interleaving, it can pick one, "
           "and PyTorch refuses its gradient hook inside the checkpoint.",
    .upstream = k_priority,
    .bad = "--recompute-norm --recompute-granularity full --recompute-method block --recompute-num-layers 1 "
           "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 3",
    .good = "--recompute-norm --recompute-granularity full --recompute-method block --recompute-num-layers 1 "
            "--pipeline-model-parallel-size 2",
    .check = check_norms_in_blocks,
  },
  Rule{
    .name = "recompute-norm-with-transformer-engine",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_mindspeed,
    .before = release::mindspeed(26, 0),
    .why = "These layers keep their norm inside the next linear layer, and have an identity in its place. The feature "
           "frees the identity's output, which is the layer's input, and the residual connection then reads it.",
    .upstream = k_norm_forward,
    .bad = "--recompute-norm --transformer-impl transformer_engine --normalization RMSNorm",
    .good = "--recompute-norm",
    .check =
      [](Context& c) {
        // With a count of whole layers, it may be that no layer is left to pick.
        if (norm_forward_runs(c) && architecture::uses_transformer_engine(c) &&
            architecture::layer_spec(c) == architecture::Spec::stock && !architecture::has_latent_attention(c) &&
            !c.on(flag::recompute_num_layers) && c.value_or(flag::recompute_norm_num_layers, 1) > 0) {
          c.require_one_of(flag::recompute_norm, flag::transformer_impl, {"local"});
        }
      },
  },
  Rule{
    .name = "recompute-norm-drops-scale-depth",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "The feature replaces the layer's forward pass with one that does not scale the residual branches, so a "
           "different model is trained.",
    .upstream = k_norm_forward,
    .bad = "--recompute-norm --scale-depth 1.4",
    .good = "--scale-depth 1.4",
    .check =
      [](Context& c) {
        if (c.has(flag::scale_depth) && norm_forward_runs(c)) {
          c.report(flag::recompute_norm, "--scale-depth is ignored because of --recompute-norm")
            .fix_by_removing(flag::recompute_norm);
        }
      },
  },
  Rule{
    .name = "recompute-norm-with-mtp",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .since = release::llm(26, 1),
    .why = "A prediction layer hands its transformer layer the tokens, and the forward pass that recomputes the norms "
           "has no parameter for them.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/multi_token_prediction.py:mtp_layer_forward",
    .upstream_names = "input_ids",
    .bad = "--position-embedding-type rope --mtp-num-layers 1 --recompute-norm",
    .good = "--position-embedding-type rope --mtp-num-layers 1",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_norm) && c.on(flag::mtp_num_layers) && !c.on(flag::moe_fb_overlap) &&
            architecture::is_known_model(c)) {
          c.require_off(flag::mtp_num_layers, flag::recompute_norm);
        }
      },
  },
};

constexpr Step k_block_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch("megatron.core.transformer.transformer_block.TransformerBlock._checkpointed_forward",
                "transformer_block_checkpointed_forward");
      },
  },
};

const Registration k_activation({
  .id = feature::recompute_activation_function,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::recompute_activation_function); },
  .steps = k_activation_steps,
});
const Registration k_norm({
  .id = feature::recompute_norm,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::recompute_norm); },
  .steps = k_norm_steps,
});
/// It has no patches: the block method and swap-attention read its flag.
const Registration k_per_rank({
  .id = feature::recompute_layers_per_pp_rank,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::enable_recompute_layers_per_pp_rank); },
});
const Registration k_block({
  .id = feature::recompute_method,
  .is_installed =
    [](Reader& c) {
      return c.is(flag::recompute_method, "block") && !c.on(flag::swap_attention) && c[flag::optimization_level] >= 2;
    },
  .steps = k_block_steps,
});

}  // namespace
}  // namespace trainplan::features::recompute
