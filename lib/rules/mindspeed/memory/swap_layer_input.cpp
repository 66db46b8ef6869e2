// --swap-layer-input: the input of each recomputed layer waits in host memory until backward comes near it.

#include <algorithm>

#include "engine/context.hpp"
#include "job/layer_roles.hpp"
#include "job/placement.hpp"
#include "job/swap_policy.hpp"

namespace trainplan::features::swap_layer_input {
namespace {

constexpr std::string_view k_manager =
  "MindSpeed:mindspeed/core/memory/swap_layer_input/swap_layer_input_manager.py:SwapLayerInputManager";

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.transformer_layer.TransformerLayer.__init__", "swap_layer_input_init_wrapper"},
  {"megatron.core.transformer.transformer_layer.TransformerLayer.forward", "swap_layer_input_forward_wrapper"},
};

/// The overlapped MoE schedule has wrappers of its own, which keep their queues in step.
bool swaps_in_plain_forward(Reader& c) {
  return c.is_installed(feature::swap_layer_input) && !c.on(flag::moe_fb_overlap) && !c.on(flag::use_legacy_models);
}

/// The first layer that expects its input back although it never sent it away.
std::optional<std::int64_t> first_layer_without_checkpoint(Reader& c) {
  const Placement placement = place_layers(c);
  std::vector<Layers> real(placement.size());
  Layers recomputed;
  for_each_chunk(placement, [&](const ChunkPlace& chunk) {
    std::ranges::set_difference(all_layers(chunk), noop_layers_in(c, chunk),
                                std::back_inserter(real[static_cast<std::size_t>(chunk.pp_rank.value())]));
    if (const Recompute recompute = recomputed_layers(c, chunk); recompute.scope == "layer") {
      recomputed.insert(recomputed.end(), recompute.layers.begin(), recompute.layers.end());
    }
  });
  std::ranges::sort(recomputed);
  for (const Layers& stage : real) {
    // A stage's last layer keeps its input on the device.
    for (std::size_t index = 0; index + 1 < stage.size(); ++index) {
      if (!std::ranges::binary_search(recomputed, stage[index])) {
        return stage[index];
      }
    }
  }
  return std::nullopt;
}

void check_layers_are_recomputed(Context& c) {
  const auto layer = swaps_in_plain_forward(c) ? first_layer_without_checkpoint(c) : std::nullopt;
  if (!layer) {
    return;
  }
  Finding& finding = c.report(flag::swap_layer_input,
                              "--swap-layer-input needs whole layers to be recomputed, and layer {} is not", *layer);
  if (uses_swap_attention(c)) {
    finding.note("--swap-attention turns the recomputation of whole layers off");
  }
  finding.missing(flag::recompute_granularity)
    .fix({{flag::recompute_granularity, Value("full")},
          {flag::recompute_method, Value("uniform")},
          {flag::recompute_num_layers, 1}})
    .fix_by_removing(flag::swap_layer_input);
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "swap-layer-input-without-full-recompute",
    .moment = Moment::train,
    .during = During::training,
    .why = "A layer sends its input to the host only while it runs without gradients, as it does inside a checkpoint. "
           "Its backward hook takes the input from the queue either way, and an empty queue is an IndexError.",
    .upstream = k_manager,
    .bad = "--swap-layer-input",
    .good = "--swap-layer-input --recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .check = check_layers_are_recomputed,
  },
  Rule{
    .name = "swap-layer-input-with-shared-checkpoints",
    .moment = Moment::train,
    .during = During::training,
    .why =
      "A layer's input is fetched back by the backward pass of the next layer. If one checkpoint holds both, it is "
      "run again before that, on an input whose storage has been freed.",
    .upstream = k_manager,
    .bad = "--swap-layer-input --recompute-granularity full --recompute-method uniform --recompute-num-layers 2",
    .good = "--swap-layer-input --recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (swaps_in_plain_forward(c) && swaps_layer_inputs(c) && c.is(flag::recompute_method, "uniform") &&
            c[flag::recompute_num_layers] > 1) {
          c.require_equal(flag::swap_layer_input, flag::recompute_num_layers, 1);
        }
      },
  },
  Rule{
    .name = "swap-layer-input-with-several-chunks",
    .moment = Moment::train,
    .during = During::training,
    .why =
      "A layer's input is fetched back by the next layer on the device, which asks only for the oldest one. Across "
      "two chunks several microbatches go backward in between, so the others are recomputed from freed storage.",
    .upstream = k_manager,
    .bad = "--swap-layer-input --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--swap-layer-input --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 "
            "--pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (swaps_in_plain_forward(c) && swaps_layer_inputs(c) &&
            (uses_dualpipev(c) || c.value_or(flag::virtual_pipeline_model_parallel_size, 1) > 1)) {
          c.report(flag::swap_layer_input, "--swap-layer-input cannot follow a device that holds several chunks")
            .fix_by_removing(flag::swap_layer_input);
        }
      },
  },
  Rule{
    .name = "swap-layer-input-after-evaluation",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = "in the step after the first evaluation",
    .why = "Evaluation runs without gradients too, so its inputs join the queues and no backward pass takes them out. "
           "Training then fetches those back in place of its own.",
    .upstream = "MindSpeed:mindspeed/core/memory/swap_layer_input/swap_layer_input.py:swap_layer_input_forward_wrapper",
    .bad = "--swap-layer-input --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 "
           "--eval-iters 10 --eval-interval 10",
    .good = "--swap-layer-input --recompute-granularity full --recompute-method uniform --recompute-num-layers 1 "
            "--eval-iters 0 --eval-interval 10",
    .check =
      [](Context& c) {
        if (swaps_in_plain_forward(c) && runs(c, During::evaluation) && c.has(flag::train_iters) &&
            c[flag::eval_interval] < c[flag::train_iters]) {
          c.report(flag::eval_iters, "--swap-layer-input loses track of the inputs once the job evaluates, at step {}",
                   c[flag::eval_interval])
            .also(flag::swap_layer_input)
            .fix(flag::eval_iters, 0);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::swap_layer_input,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::swap_layer_input); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::swap_layer_input
