// The data types of parameters, gradients and the loss.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::precision {
namespace {

constexpr Step k_steps[] = {
  Rule{
    .name = "fp16-with-bf16",
    .moment = Moment::arguments,
    .why = "The parameters have one data type.",
    .upstream = k_validate_args,
    .upstream_names = "params_dtype",
    .bad = "--fp16 --bf16",
    .good = "--bf16",
    .check =
      [](Context& c) {
        if (c.on(flag::fp16) && c.on(flag::bf16)) {
          c.report(flag::fp16, "--fp16 cannot be used with --bf16")
            .fix_by_removing(flag::fp16)
            .fix_by_removing(flag::bf16)
            .invalidates(flag::fp16)
            .invalidates(flag::bf16);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::params_dtype},
    .because = "it follows --fp16 and --bf16",
    .apply =
      [](Context& c) {
        if (c.on(flag::bf16)) {
          c.set(flag::params_dtype, "bf16");
        } else {
          c.set(flag::params_dtype, c.on(flag::fp16) ? "fp16" : "fp32");
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::check_for_nan_in_loss_and_grad},
    .because = "dynamic loss scaling expects overflows",
    .apply =
      [](Context& c) {
        if (c.on(flag::fp16) && !c.on(flag::loss_scale)) {
          c.set(flag::check_for_nan_in_loss_and_grad, false);
        }
      },
  },
  Rule{
    .name = "fp32-accumulation-with-narrow-main-grads",
    .moment = Moment::arguments,
    .why = "The main gradients are the buffer in which gradients accumulate, so the two flags ask for different types "
           "for one tensor.",
    .upstream = k_validate_args,
    .upstream_names = "accumulate_allreduce_grads_in_fp32",
    .bad = "--accumulate-allreduce-grads-in-fp32 --main-grads-dtype bf16 --use-precision-aware-optimizer "
           "--use-distributed-optimizer",
    .good = "--accumulate-allreduce-grads-in-fp32 --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::accumulate_allreduce_grads_in_fp32) && c.on(flag::bf16)) {
          c.require_one_of(flag::accumulate_allreduce_grads_in_fp32, flag::main_grads_dtype, {"fp32"});
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::accumulate_allreduce_grads_in_fp32},
    .because = "bf16 gradients accumulate in fp32 unless --grad-reduce-in-bf16 is given",
    .apply =
      [](Context& c) {
        if (!c.on(flag::bf16)) {
          return;
        }
        if (c.on(flag::grad_reduce_in_bf16)) {
          c.set(flag::accumulate_allreduce_grads_in_fp32, false);
        } else if (c.is(flag::main_grads_dtype, "fp32")) {
          c.set(flag::accumulate_allreduce_grads_in_fp32, true);
        }
      },
  },
  Rule{
    .name = "fp16-cross-entropy-without-fp16",
    .moment = Moment::arguments,
    .why = "The flag keeps the logits in fp16 for the loss, and they have that type only in an fp16 model.",
    .upstream = k_validate_args,
    .upstream_names = "fp16_lm_cross_entropy",
    .bad = "--fp16-lm-cross-entropy",
    .good = "--fp16-lm-cross-entropy --fp16 without --bf16",
    .check =
      [](Context& c) {
        if (c.on(flag::fp16_lm_cross_entropy)) {
          c.require_on(flag::fp16_lm_cross_entropy, flag::fp16);
        }
      },
  },
  Rule{
    .name = "fp32-residual-without-mixed-precision",
    .moment = Moment::arguments,
    .why = "The flag widens the residual stream of a 16-bit model. In an fp32 model it has no meaning, and Megatron "
           "refuses it.",
    .upstream = k_validate_args,
    .upstream_names = "fp32_residual_connection",
    .bad = "--fp32-residual-connection without --bf16",
    .good = "--fp32-residual-connection",
    .check =
      [](Context& c) {
        if (c.on(flag::fp32_residual_connection) && !c.on(flag::fp16)) {
          c.require_on(flag::fp32_residual_connection, flag::bf16);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::attention_softmax_in_fp32},
    .because = "query-key layer scaling needs an fp32 softmax",
    .apply =
      [](Context& c) {
        if (c.on(flag::apply_query_key_layer_scaling)) {
          c.set(flag::attention_softmax_in_fp32, true);
        }
      },
  },
};

const Registration k_registration({.id = feature::precision, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::precision
