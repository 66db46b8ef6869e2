// What validation demands of Megatron-FSDP, and what it switches on for it.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::megatron_fsdp {
namespace {

constexpr Flag k_switch = flag::use_megatron_fsdp;

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .sets = {flag::megatron_fsdp_main_params_dtype, flag::megatron_fsdp_main_grads_dtype,
             flag::megatron_fsdp_grad_comm_dtype},
    .because = "auto leaves the type to Megatron-FSDP",
    .apply =
      [](Context& c) {
        for (const TextFlag dtype : {flag::megatron_fsdp_main_params_dtype, flag::megatron_fsdp_main_grads_dtype,
                                     flag::megatron_fsdp_grad_comm_dtype}) {
          if (c.is_known(dtype) && c.is(dtype, "auto")) {
            c.set(dtype, Value());
          }
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 17),
    .before = release::megatron(0, 19),
    .sets = {flag::megatron_fsdp_grad_comm_dtype},
    .because = "gradients are reduced in bf16",
    .apply =
      [](Context& c) {
        if (c.on(flag::grad_reduce_in_bf16)) {
          c.set(flag::megatron_fsdp_grad_comm_dtype, "bf16");
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .sets = {flag::use_custom_fsdp},
    .because = "it is the older name of Megatron-FSDP",
    .apply = [](Context& c) { c.set(flag::use_custom_fsdp, c.on(k_switch)); },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::use_distributed_optimizer},
    .because = "Megatron-FSDP leaves the sharded update to it",
    .apply =
      [](Context& c) {
        if (c.on(k_switch)) {
          c.set(flag::use_distributed_optimizer, true);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .sets = {flag::reuse_grad_buf_for_mxfp8_param_ag},
    .because = "Megatron-FSDP gathers parameters into buffers of its own",
    .apply =
      [](Context& c) {
        // Before 0.18 the statement is inside the check of the manual registration.
        if (c.on(k_switch) && (c.is_since(release::megatron(0, 18)) || c.on(flag::fsdp_manual_registration))) {
          c.set(flag::reuse_grad_buf_for_mxfp8_param_ag, false);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::fsdp_manual_registration},
    .because = "Megatron-FSDP registers its NCCL user buffers after the first step",
    .apply =
      [](Context& c) {
        if (c.on(k_switch) && c.on(flag::nccl_ub)) {
          c.set(flag::fsdp_manual_registration, true);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 19),
    .sets = {flag::fsdp_double_buffer},
    .because = "registered and pooled buffers must last for the whole run",
    .apply =
      [](Context& c) {
        if (c.on(k_switch) && (c.on(flag::nccl_ub) || c.on(flag::megatron_fsdp_max_pool_double_buffer))) {
          c.set(flag::fsdp_double_buffer, true);
        }
      },
  },
};

const Registration k_registration({.id = feature::megatron_fsdp, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::megatron_fsdp
