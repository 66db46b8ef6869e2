// MindSpeed's changes to the buckets of data parallelism: their padding and the order in which they are gathered.

#include "engine/context.hpp"

namespace trainplan::features::gradient_buckets {
namespace {

constexpr Step k_pad_steps[] = {
  Patches{.apply =
            [](Context& c) {
              c.patch("megatron.core.distributed.param_and_grad_buffer._ParamAndGradBuffer.__init__",
                      "param_and_grad_buffer_init_pad");
            }},
  Rule{
    .name = "buffer-pad-negative",
    .why = "The value is the number of bytes to which each rank's share of a bucket is aligned.",
    .upstream = "MindSpeed:mindspeed/features_manager/distributed/buffer_pad.py:validate_args",
    .bad = "--param-and-grad-buffer-pad -512",
    .good = "--param-and-grad-buffer-pad 512",
    .check =
      [](Context& c) {
        if (c.value_or(flag::param_and_grad_buffer_pad, 0) < 0) {
          c.report(flag::param_and_grad_buffer_pad, "{} is negative", c.shown(flag::param_and_grad_buffer_pad))
            .fix(flag::param_and_grad_buffer_pad, 512)
            .invalidates(flag::param_and_grad_buffer_pad);
        }
      },
  },
  Rule{
    .name = "buffer-pad-below-one-parameter",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the gradient buffers are made",
    .why = "The bytes are turned into a whole number of parameters, and the bucket's length is divided by that.",
    .upstream = "MindSpeed:mindspeed/core/distributed/buffer_pad/adaptor.py:param_and_grad_buffer_init_pad",
    .bad = "--use-distributed-optimizer --param-and-grad-buffer-pad 1",
    .good = "--use-distributed-optimizer --param-and-grad-buffer-pad 512",
    .check =
      [](Context& c) {
        if (!c.is_installed(feature::param_and_grad_buffer_pad) || !c.on(flag::use_distributed_optimizer)) {
          return;
        }
        const Int parameter_bytes = c.on(flag::bf16) || c.on(flag::fp16) ? 2 : 4;
        if (c[flag::param_and_grad_buffer_pad] < parameter_bytes) {
          c.report(flag::param_and_grad_buffer_pad, "{} is less than the {} bytes of one parameter",
                   c.shown(flag::param_and_grad_buffer_pad), parameter_bytes)
            .fix(flag::param_and_grad_buffer_pad, 512);
        }
      },
  },
};

constexpr Step k_order_steps[] = {
  Patches{.apply =
            [](Context& c) {
              c.patch(
                "megatron.core.distributed.distributed_data_parallel.DistributedDataParallel._make_forward_pre_hook",
                "_make_forward_pre_hook");
            }},
  Rule{
    .name = "bucket-order-without-overlap-param-gather",
    .why = "The feature reorders the gathers that run beside the forward pass, and without overlap there are none.",
    .upstream = "MindSpeed:mindspeed/features_manager/distributed/reset_bucket_group_order_feature.py:validate_args",
    .bad = "--reset-bucket-group-order",
    .good = "--reset-bucket-group-order --use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather",
    .check =
      [](Context& c) {
        if (c.on(flag::reset_bucket_group_order) && !c.on(flag::overlap_param_gather)) {
          c.report(flag::reset_bucket_group_order, "--reset-bucket-group-order needs --overlap-param-gather")
            .missing(flag::overlap_param_gather)
            .fix(flag::overlap_param_gather, true)
            .fix_by_removing(flag::reset_bucket_group_order);
        }
      },
  },
};

const Registration k_pad({
  .id = feature::param_and_grad_buffer_pad,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::param_and_grad_buffer_pad); },
  .steps = k_pad_steps,
});

const Registration k_order({
  .id = feature::reset_bucket_group_order,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::reset_bucket_group_order); },
  .steps = k_order_steps,
});

}  // namespace
}  // namespace trainplan::features::gradient_buckets
