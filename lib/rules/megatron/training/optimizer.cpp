// What building Megatron's optimizer, loss scaler and gradient buckets needs.

#include "engine/context.hpp"
#include "job/training_run.hpp"

namespace trainplan::features::optimizer {
namespace {

constexpr std::string_view k_config =
  "Megatron-LM:megatron/core/optimizer/optimizer_config.py:OptimizerConfig.__post_init__";
constexpr std::string_view k_get_model = "Megatron-LM:megatron/training/training.py:get_model";

void require_above_zero(Context& c, Flag flag, double value) {
  if (value <= 0) {
    c.report(flag, "{} must be above 0", c.shown(flag)).fix_by_removing(flag);
  }
}

void check_loss_scale(Context& c) {
  if (c.on(flag::loss_scale)) {
    if (c.on(flag::fp16) || c.on(flag::bf16) || c.on(flag::use_distributed_optimizer)) {
      require_above_zero(c, flag::loss_scale, c[flag::loss_scale]);
    }
    return;
  }
  if (!c.on(flag::fp16)) {
    return;
  }
  for (const RealFlag flag : {flag::initial_loss_scale, flag::min_loss_scale, flag::loss_scale_window}) {
    require_above_zero(c, flag, c[flag]);
  }
  require_above_zero(c, flag::hysteresis, c[flag::hysteresis].real());
  if (c[flag::initial_loss_scale] > 0 && c[flag::initial_loss_scale] < c[flag::min_loss_scale]) {
    c.report(flag::initial_loss_scale, "{} is below {}", c.shown(flag::initial_loss_scale),
             c.shown(flag::min_loss_scale))
      .fix_by_removing(flag::min_loss_scale)
      .fix_by_removing(flag::initial_loss_scale);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "precision-aware-optimizer-unsupported",
    .moment = Moment::train,
    .when = "when the optimizer is built",
    .why = "Narrow states and master weights are implemented only for Adam inside the distributed optimizer.",
    .upstream = k_config,
    .bad = "--use-precision-aware-optimizer",
    .good = "--use-precision-aware-optimizer --use-distributed-optimizer --optimizer-cpu-offload",
    .check =
      [](Context& c) {
        if (c.on(flag::use_precision_aware_optimizer) && training_run::checks_optimizer_config(c)) {
          c.require_on(flag::use_precision_aware_optimizer, flag::use_distributed_optimizer);
          c.require_one_of(flag::use_precision_aware_optimizer, flag::optimizer, {"adam"});
        }
      },
  },
  Rule{
    .name = "narrow-state-without-precision-aware-optimizer",
    .moment = Moment::train,
    .when = "when the optimizer is built",
    .why = "The ordinary optimizer keeps its gradients, master weights and moments in fp32.",
    .upstream = k_config,
    .bad = "--exp-avg-dtype fp16 --use-distributed-optimizer",
    .good = "--exp-avg-dtype fp32 --use-distributed-optimizer",
    .check =
      [](Context& c) {
        for (const TextFlag dtype :
             {flag::main_grads_dtype, flag::main_params_dtype, flag::exp_avg_dtype, flag::exp_avg_sq_dtype}) {
          if (c.is_given(dtype) && !c.is(dtype, "fp32") && training_run::checks_optimizer_config(c)) {
            c.require_on(dtype, flag::use_precision_aware_optimizer);
            return;
          }
        }
      },
  },
  Rule{
    .name = "sgd-with-distributed-optimizer",
    .moment = Moment::train,
    .when = "when the optimizer is built",
    .why = "The distributed optimizer's checkpoints are laid out for Adam's two moments.",
    .upstream = "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:DistributedOptimizer.__init__",
    .bad = "--optimizer sgd --use-distributed-optimizer",
    .good = "--optimizer sgd",
    .check =
      [](Context& c) {
        if (c.is(flag::optimizer, "sgd") && !c.on(flag::use_precision_aware_optimizer)) {
          c.require_off(flag::optimizer, flag::use_distributed_optimizer);
        }
      },
  },
  Rule{
    .name = "loss-scale-invalid",
    .moment = Moment::train,
    .when = "when the optimizer is built",
    .why = "The loss is multiplied by a positive scale. A dynamic one starts at or above its minimum, and changes "
           "after a positive number of steps.",
    .upstream = "Megatron-LM:megatron/core/optimizer/grad_scaler.py:DynamicGradScaler.__init__",
    .bad = "--fp16 --initial-loss-scale 0.5 without --bf16",
    .good = "--fp16 --initial-loss-scale 4096 without --bf16",
    .check = check_loss_scale,
  },
  Rule{
    .name = "gradient-buckets-invalid",
    .moment = Moment::train,
    .when = "when the gradient buffers are built",
    .why = "The size of a bucket is either given, or is the parameter count over a positive number of buckets.",
    .upstream = k_get_model,
    .bad = "--overlap-grad-reduce --ddp-num-buckets 4 --ddp-bucket-size 1000000",
    .good = "--overlap-grad-reduce --ddp-num-buckets 4",
    .check =
      [](Context& c) {
        if (!c.has(flag::ddp_num_buckets)) {
          return;
        }
        if (c.has(flag::ddp_bucket_size)) {
          c.report(flag::ddp_num_buckets, "--ddp-num-buckets cannot be used with --ddp-bucket-size")
            .fix_by_removing(flag::ddp_num_buckets);
        } else {
          require_above_zero(c, flag::ddp_num_buckets, c[flag::ddp_num_buckets].real());
        }
      },
  },
  Rule{
    .name = "custom-fsdp-without-gloo",
    .moment = Moment::train,
    .stacks = k_megatron,
    .when = "when the optimizer is built",
    .why = "For Megatron's own FSDP the optimizer is always given a Gloo group, whether or not any were created.",
    .upstream = "Megatron-LM:megatron/core/optimizer/__init__.py:get_megatron_optimizer",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --disable-gloo-process-groups",
    .good = "--use-custom-fsdp --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp)) {
          c.require_on(flag::use_custom_fsdp, flag::enable_gloo_process_groups);
        }
      },
  },
};

const Registration k_registration({.id = feature::optimizer, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::optimizer
