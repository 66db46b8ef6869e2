// TransformerConfig's checks on the MLP's activation function and on the fusions around it.

#include "engine/context.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::activation_config {
namespace {

using cited::k_from_args;
using cited::k_post_init;

Flag bias_fusion_flag(Reader& c) {
  return c.on(flag::swiglu) ? flag::bias_swiglu_fusion : flag::bias_gelu_fusion;
}

void check_engine_activation(Context& c) {
  if (c.on(flag::use_te_activation_func)) {
    c.require_off(flag::use_te_activation_func, bias_fusion_flag(c));
    c.require_off(flag::use_te_activation_func, flag::squared_relu);
    c.require_off(flag::use_te_activation_func, flag::quick_geglu);
  }
}

constexpr Rule k_relu_with_swiglu{
  .name = "squared-relu-with-swiglu",
  .moment = Moment::config,
  .before = cited::k_from_args_moved,
  .why = "Both choose the MLP's activation function.",
  .upstream = k_from_args,
  .bad = "--squared-relu --swiglu",
  .good = "--swiglu",
  .check =
    [](Context& c) {
      if (c.on(flag::swiglu)) {
        c.require_off(flag::swiglu, flag::squared_relu);
      }
    },
};

constexpr Rule k_geglu_with_swiglu{
  .name = "quick-geglu-with-swiglu",
  .moment = Moment::config,
  .since = release::megatron(0, 15),
  .before = cited::k_from_args_moved,
  .why = "Both choose the MLP's activation function.",
  .upstream = k_from_args,
  .upstream_names = "quick_geglu",
  .bad = "--quick-geglu --swiglu",
  .good = "--quick-geglu --no-bias-gelu-fusion",
  .check = excludes<flag::swiglu, flag::quick_geglu>,
};

constexpr Step k_steps[] = {
  k_relu_with_swiglu,
  cited::in_argument_utils(k_relu_with_swiglu),
  k_geglu_with_swiglu,
  cited::in_argument_utils(k_geglu_with_swiglu),
  Rule{
    .name = "squared-relu-with-bias-fusion",
    .moment = Moment::config,
    .why = "Fusing the bias into the activation is on by default, and its kernels exist only for SwiGLU and the kinds "
           "of GELU.",
    .upstream = k_post_init,
    .upstream_names = "bias_activation_fusion",
    .bad = "--squared-relu",
    .good = "--squared-relu --no-bias-gelu-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::squared_relu) && !c.on(flag::swiglu)) {
          c.require_off(flag::squared_relu, flag::bias_gelu_fusion);
        }
      },
  },
  Rule{
    .name = "glu-offset-with-bias-fusion",
    .moment = Moment::config,
    .since = release::megatron(0, 15),
    .why = "Fusing the bias into the activation is on by default, and only the kernel of quick GEGLU takes an offset.",
    .upstream = k_post_init,
    .upstream_names = "glu_linear_offset",
    .bad = "--swiglu --glu-linear-offset 1",
    .good = "--swiglu --glu-linear-offset 1 --no-bias-swiglu-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::glu_linear_offset) && !c.on(flag::quick_geglu)) {
          c.require_off(flag::glu_linear_offset, bias_fusion_flag(c));
        }
      },
  },
  Rule{
    .name = "engine-activation-unsupported-option",
    .moment = Moment::config,
    .since = release::megatron(0, 15),
    .why = "Transformer Engine's activations take the place of Megatron's fused ones, which are on by default, and "
           "have neither squared ReLU nor quick GEGLU.",
    .upstream = k_post_init,
    .upstream_names = "use_te_activation_func",
    .bad = "--transformer-impl transformer_engine --swiglu --use-te-activation-func",
    .good = "--transformer-impl transformer_engine --swiglu --use-te-activation-func --no-bias-swiglu-fusion",
    .check = check_engine_activation,
  },
  Rule{
    .name = "fused-residual-without-rmsnorm",
    .moment = Moment::config,
    .since = release::megatron(0, 17),
    .why = "The kernel that adds the residual's gradient inside the norm exists only for RMSNorm.",
    .upstream = k_post_init,
    .upstream_names = "fused_residual_rmsnorm",
    .bad = "--transformer-impl transformer_engine --fused-residual-rmsnorm",
    .good = "--transformer-impl transformer_engine --fused-residual-rmsnorm --normalization RMSNorm",
    .check =
      [](Context& c) {
        if (c.on(flag::fused_residual_rmsnorm)) {
          c.require_one_of(flag::fused_residual_rmsnorm, flag::normalization, {"RMSNorm"});
        }
      },
  },
};

const Registration k_registration(part::activation_config, k_steps);

}  // namespace
}  // namespace trainplan::features::activation_config
