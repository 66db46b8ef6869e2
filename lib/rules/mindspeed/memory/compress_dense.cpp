// --compress-dense: the activations of dense MLPs are compressed until backward needs them.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/mindspeed/memory/hans.hpp"

namespace trainplan::features::compress_dense {
namespace {

bool compresses(Reader& c) {
  return !c.is(flag::compress_dense, "disable");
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
};

const Registration k_registration({
  .id = feature::compress_dense,
  .is_installed = [](Reader& c) { return compresses(c) && c[flag::optimization_level] >= 2; },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::compress_dense
