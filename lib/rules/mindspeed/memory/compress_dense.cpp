// --compress-dense: the activations of dense MLPs are compressed until backward needs them.

#include <algorithm>
#include <iterator>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "rules/mindspeed/memory/hans.hpp"

namespace trainplan::features::compress_dense {
namespace {

constexpr std::string_view k_first_hook =
  "MindSpeed:mindspeed/core/memory/compress_dense/"
  "compress_tensor.py:compress_and_wait_decompress_async_for_previous_layer";

bool compresses(Reader& c) {
  return !c.is(flag::compress_dense, "disable");
}

/// The shared expert is an MLP too, and runs as one unless the dispatcher takes it apart.
bool compresses_shared_experts(Reader& c) {
  return architecture::has_stock_moe_layers(c) && c.on(flag::moe_shared_expert_intermediate_size) &&
         !c.on(flag::moe_shared_expert_overlap);
}

/// The chunk's layers whose MLP is handed the output of a norm, which asks for no gradient unless they are recorded.
/// Transformer Engine's dense MLP holds its own norm, and is handed the residual stream.
Layers layers_behind_norms(Reader& c, const ChunkPlace& chunk) {
  const Layers dense = dense_layers_in(c, chunk);
  const Layers noops = noop_layers_in(c, chunk);
  Layers layers = all_layers(chunk);
  std::erase_if(layers, [&](std::int64_t layer) {
    return std::ranges::binary_search(dense, layer)
             ? architecture::uses_transformer_engine(c)
             : std::ranges::binary_search(noops, layer) || !compresses_shared_experts(c);
  });
  return layers;
}

bool compresses_known_layers(Reader& c) {
  return c.is_installed(feature::compress_dense) && architecture::is_known_model(c) && !c.on(flag::moe_fb_overlap);
}

void check_evaluation(Context& c) {
  if (!compresses_known_layers(c)) {
    return;
  }
  // A bias makes the residual stream ask for a gradient even in evaluation.
  bool fails = !c.on(flag::add_bias_linear) && !c.on(flag::num_experts);
  for_each_chunk(place_layers(c),
                 [&](const ChunkPlace& chunk) { fails = fails || !layers_behind_norms(c, chunk).empty(); });
  if (fails) {
    c.report(flag::compress_dense, "compressed MLPs cannot run in evaluation, and --eval-iters is {}",
             c[flag::eval_iters])
      .fix_by_removing(flag::compress_dense)
      .fix(flag::eval_iters, 0);
  }
}

void check_full_recompute(Context& c) {
  if (!compresses_known_layers(c) || !c.is(flag::recompute_granularity, "full")) {
    return;
  }
  Layers both;
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    if (const Recompute recompute = recomputed_layers(c, chunk); recompute.scope == "layer") {
      std::ranges::set_intersection(recompute.layers, layers_behind_norms(c, chunk), std::back_inserter(both));
    }
  });
  if (!both.empty()) {
    c.report(flag::compress_dense, "--compress-dense cannot be used in layer {}, which is recomputed whole",
             std::ranges::min(both))
      .fix_by_removing(flag::compress_dense);
  }
}

void check_recomputed_mlps(Context& c) {
  if (!compresses_known_layers(c)) {
    return;
  }
  Layers both;
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    // check_full_recompute has the whole layers of the other kind.
    if (const Recompute recompute = recomputed_layers(c, chunk);
        recompute.scope == "layer" ? architecture::uses_transformer_engine(c)
                                   : recompute.scope == "mlp" || recomputes_module(c, "mlp")) {
      std::ranges::set_intersection(recompute.layers, dense_layers_in(c, chunk), std::back_inserter(both));
    }
  });
  if (!both.empty()) {
    c.report(flag::compress_dense, "--compress-dense cannot be used in layer {}, whose MLP is recomputed",
             std::ranges::min(both))
      .fix_by_removing(flag::compress_dense);
  }
}

constexpr Step k_steps[] = {
  Patches{
    .apply =
      [](Context& c) { c.patch("megatron.core.transformer.mlp.MLP.forward", "mindspeed_compress_dense_forward"); }},
  Rewrite{
    .apply =
      [](Context& c) {
        if (compresses(c)) {
          need_hans_operators(c);
        }
      },
  },
  Rule{
    .name = "compress-dense-with-activation-recompute",
    .why = "Both deal with the output of the MLP's activation function: one compresses it and the other throws it "
           "away.",
    .upstream = "MindSpeed:mindspeed/features_manager/compress_dense/compress_dense.py:validate_args",
    .bad = "--compress-dense level0 --recompute-activation-function",
    .good = "--compress-dense level0",
    .check =
      [](Context& c) {
        if (compresses(c)) {
          c.require_off(flag::compress_dense, flag::recompute_activation_function);
        }
      },
  },
  Rule{
    .name = "compress-dense-with-sequential-experts",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "The feature replaces the forward pass of every MLP with one that takes the tokens alone. An expert is an MLP "
      "too and is also handed its routing weights, which is a TypeError.",
    .upstream = "MindSpeed:mindspeed/core/memory/compress_dense/adaptor.py:mindspeed_compress_dense_forward",
    .bad = "--compress-dense level0 --num-experts 8 --disable-bias-linear",
    .good = "--compress-dense level0 --num-experts 8 --disable-bias-linear --moe-grouped-gemm",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::compress_dense) && architecture::has_stock_moe_layers(c) &&
            !c.on(flag::moe_grouped_gemm)) {
          c.report(flag::compress_dense, "--compress-dense with {} needs --moe-grouped-gemm",
                   c.shown(flag::num_experts))
            .missing(flag::moe_grouped_gemm)
            .fix(flag::moe_grouped_gemm, true)
            .fix_by_removing(flag::compress_dense);
        }
      },
  },
  Rule{
    .name = "compress-dense-with-evaluation",
    .moment = Moment::train,
    .during = During::evaluation,
    .why = "A compressed MLP raises a TypeError when its input asks for no gradient, as in evaluation.",
    .upstream = k_first_hook,
    .bad = "--compress-dense level0 --eval-iters 10",
    .good = "--compress-dense level0 --eval-iters 0",
    .check = check_evaluation,
  },
  Rule{
    .name = "compress-dense-with-full-recompute",
    .moment = Moment::train,
    .during = During::training,
    .why = "A recomputed layer first runs without gradients, and a compressed MLP raises a TypeError when its input "
           "asks for none.",
    .upstream = k_first_hook,
    .bad = "--compress-dense level0 --recompute-granularity full --recompute-method block --recompute-num-layers 1",
    .good = "--compress-dense level0",
    .check = check_full_recompute,
  },
  Rule{
    .name = "compress-dense-with-mlp-recompute",
    .moment = Moment::train,
    .during = During::training,
    .when = "in the second step",
    .why = "The first step notes the order of the MLPs' passes. An MLP that runs twice upsets it, and the second step "
           "raises an IndexError.",
    .upstream = "MindSpeed:mindspeed/core/memory/compress_dense/compress_tensor.py:_compress",
    .bad = "--compress-dense level0 --swap-attention --recompute-num-layers 1 --disable-bias-linear",
    .good = "--compress-dense level0 --swap-attention --disable-bias-linear",
    .check = check_recomputed_mlps,
  },
};

const Registration k_registration({
  .id = feature::compress_dense,
  .is_installed = [](Reader& c) { return compresses(c) && c[flag::optimization_level] >= 2; },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::compress_dense
