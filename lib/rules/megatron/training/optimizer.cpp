// What building Megatron's optimizer, loss scaler and gradient buckets needs.

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/optimizer_state.hpp"
#include "job/training_run.hpp"
#include "rules/two_flag_checks.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::optimizer {
namespace {

constexpr std::string_view k_config =
  "Megatron-LM:megatron/core/optimizer/optimizer_config.py:OptimizerConfig.__post_init__";
constexpr std::string_view k_buffer_config =
  "Megatron-LM:megatron/core/distributed/"
  "distributed_data_parallel_config.py:DistributedDataParallelConfig.__post_init__";
constexpr std::string_view k_get_model = "Megatron-LM:megatron/training/training.py:get_model";

void require_above_zero(Context& c, Flag flag, double value) {
  if (value <= 0) {
    c.report(flag, "{} must be above 0", c.shown(flag)).fix_by_removing(flag);
  }
}

using training_run::checks_optimizer_config;

/// From 0.13 FSDP2 has settings of its own, which take none of these flags.
bool checks_buffer_config(Reader& c) {
  return !c.is_since(release::megatron(0, 13)) || !c.on(flag::use_torch_fsdp2);
}

void check_precision_aware(Context& c) {
  constexpr Flag k_switch = flag::use_precision_aware_optimizer;
  if (!c.on(k_switch) || !checks_optimizer_config(c)) {
    return;
  }
  if (c.on(flag::freeze_all_layers)) {
    c.require_off(k_switch, flag::freeze_all_layers);
  } else if (!uses_emerging_optimizer(c)) {
    c.require_on(k_switch, flag::use_distributed_optimizer);
  }
  c.require_one_of(k_switch, flag::optimizer, {"adam"});
}

void check_sgd(Context& c) {
  if (c.is(flag::optimizer, "sgd") && !c.on(flag::use_precision_aware_optimizer) &&
      c.on(flag::use_distributed_optimizer)) {
    // From 0.18 Megatron-FSDP switches the distributed optimizer on.
    const bool is_implied = !c.is_given(flag::use_distributed_optimizer) && c.on(flag::use_megatron_fsdp);
    c.require_off(flag::optimizer, is_implied ? flag::use_megatron_fsdp : flag::use_distributed_optimizer);
  }
}

void check_user_buffers(Context& c) {
  if (!c.on(flag::nccl_ub) || !checks_buffer_config(c)) {
    return;
  }
  const std::string settings = fmt::format(",{},", c.env("PYTORCH_CUDA_ALLOC_CONF").value_or(""));
  if (contains(settings, ",expandable_segments:True,")) {
    c.report(flag::nccl_ub, "--use-nccl-ub cannot be used with expandable_segments:True in PYTORCH_CUDA_ALLOC_CONF")
      .fix_by_removing(flag::nccl_ub);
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

constexpr Rule k_buckets{
  .name = "gradient-buckets-invalid",
  .moment = Moment::train,
  .during = During::optimizer_settings,
  .before = release::megatron(0, 18),
  .when = "when the gradient buffers are built",
  .why = "The size of a bucket is either given, or is the parameter count over a positive number of buckets.",
  .upstream = k_get_model,
  .bad = "--overlap-grad-reduce --ddp-num-buckets 4 --ddp-bucket-size 1000000",
  .good = "--overlap-grad-reduce --ddp-num-buckets 4",
  .check =
    [](Context& c) {
      if (!c.has(flag::ddp_num_buckets) || !checks_buffer_config(c)) {
        return;
      }
      if (c.has(flag::ddp_bucket_size)) {
        c.report(flag::ddp_num_buckets, "--ddp-num-buckets cannot be used with --ddp-bucket-size")
          .fix_by_removing(flag::ddp_num_buckets);
      } else {
        require_above_zero(c, flag::ddp_num_buckets, c[flag::ddp_num_buckets].real());
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "precision-aware-optimizer-unsupported",
    .moment = Moment::train,
    .during = During::optimizer_settings,
    .why = "Narrow states and master weights are implemented only for Adam inside the distributed optimizer.",
    .upstream = k_config,
    .bad = "--use-precision-aware-optimizer",
    .good = "--use-precision-aware-optimizer --use-distributed-optimizer --optimizer-cpu-offload",
    .check = check_precision_aware,
  },
  Rule{
    .name = "narrow-state-without-precision-aware-optimizer",
    .moment = Moment::train,
    .during = During::optimizer_settings,
    .why = "The ordinary optimizer keeps its gradients, master weights and moments in fp32.",
    .upstream = k_config,
    .bad = "--exp-avg-dtype fp16 --use-distributed-optimizer",
    .good = "--exp-avg-dtype fp32 --use-distributed-optimizer",
    .check =
      [](Context& c) {
        for (const TextFlag dtype :
             {flag::main_grads_dtype, flag::main_params_dtype, flag::exp_avg_dtype, flag::exp_avg_sq_dtype}) {
          if (c.is_given(dtype) && !c.is(dtype, "fp32") && checks_optimizer_config(c)) {
            c.require_on(dtype, flag::use_precision_aware_optimizer);
            return;
          }
        }
      },
  },
  Rule{
    .name = "sgd-with-distributed-optimizer",
    .moment = Moment::train,
    .during = During::optimizer,
    .why = "The distributed optimizer's checkpoints are laid out for Adam's two moments.",
    .upstream = "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:DistributedOptimizer.__init__",
    .bad = "--optimizer sgd --use-distributed-optimizer",
    .good = "--optimizer sgd",
    .check = check_sgd,
  },
  Rule{
    .name = "loss-scale-invalid",
    .moment = Moment::train,
    .during = During::optimizer,
    .why = "The loss is multiplied by a positive scale. A dynamic one starts at or above its minimum, and changes "
           "after a positive number of steps.",
    .upstream = "Megatron-LM:megatron/core/optimizer/grad_scaler.py:DynamicGradScaler.__init__",
    .bad = "--fp16 --initial-loss-scale 0.5 without --bf16",
    .good = "--fp16 --initial-loss-scale 4096 without --bf16",
    .check = check_loss_scale,
  },
  k_buckets,
  variant_of(k_buckets,
             {.since = release::megatron(0, 18), .upstream = k_buffer_config, .upstream_names = "num_buckets"}),
  Rule{
    .name = "custom-fsdp-without-gloo",
    .moment = Moment::train,
    .during = During::optimizer,
    .stacks = k_megatron,
    .before = release::megatron(0, 13),
    .why = "For Megatron's own FSDP the optimizer is always given a Gloo group, whether or not any were created.",
    .upstream = "Megatron-LM:megatron/core/optimizer/__init__.py:get_megatron_optimizer",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --disable-gloo-process-groups",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp)) {
          c.require_on(flag::use_custom_fsdp, flag::enable_gloo_process_groups);
        }
      },
  },
  Rule{
    .name = "gradient-buffer-reuse-without-fp8-parameters",
    .moment = Moment::train,
    .during = During::optimizer_settings,
    .since = release::megatron(0, 13),
    .when = "when the gradient buffers are built",
    .why = "The gradient buffer is borrowed to gather parameters that are kept in MXFP8.",
    .upstream = k_buffer_config,
    .upstream_names = "reuse_grad_buf_for_mxfp8_param_ag",
    .bad = "--transformer-impl transformer_engine --use-distributed-optimizer --fp8-format e4m3 --fp8-recipe mxfp8 "
           "--reuse-grad-buf-for-mxfp8-param-ag",
    .good = "--transformer-impl transformer_engine --use-distributed-optimizer --fp8-format e4m3 --fp8-recipe mxfp8 "
            "--reuse-grad-buf-for-mxfp8-param-ag --fp8-param-gather",
    .check =
      [](Context& c) {
        if (c.on(flag::reuse_grad_buf_for_mxfp8_param_ag) && checks_buffer_config(c)) {
          c.require_on(flag::reuse_grad_buf_for_mxfp8_param_ag, flag::fp8_param_gather);
        }
      },
  },
  Rule{
    .name = "gradient-buffer-reuse-with-step-overlap",
    .moment = Moment::train,
    .during = During::optimizer_settings,
    .since = release::megatron(0, 19),
    .why = "The early gather would write parameters into the gradient buffer while the step is still reading it.",
    .upstream = k_config,
    .upstream_names = "reuse_grad_buf_for_mxfp8_param_ag",
    .bad = "--transformer-impl transformer_engine --use-distributed-optimizer --fp8-format e4m3 --fp8-recipe mxfp8 "
           "--reuse-grad-buf-for-mxfp8-param-ag --fp8-param-gather --overlap-param-gather-with-optimizer-step "
           "--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch "
           "--overlap-param-gather --overlap-grad-reduce",
    .good = "--transformer-impl transformer_engine --use-distributed-optimizer --fp8-format e4m3 --fp8-recipe mxfp8 "
            "--reuse-grad-buf-for-mxfp8-param-ag --fp8-param-gather",
    .check = excludes<flag::reuse_grad_buf_for_mxfp8_param_ag, flag::overlap_param_gather_with_optimizer_step>,
  },
  Rule{
    .name = "user-buffers-with-expandable-segments",
    .moment = Moment::train,
    .during = During::optimizer_settings,
    .since = release::megatron(0, 14),
    .before = release::megatron(0, 18),
    .when = "when the gradient buffers are built",
    .why = "NCCL's user buffers come from a memory pool, which PyTorch before 2.11 cannot combine with expandable "
           "segments. From 0.18 Megatron leaves that to PyTorch's version.",
    .upstream = k_buffer_config,
    .upstream_names = "nccl_ub",
    .bad = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True --use-distributed-optimizer --use-nccl-ub",
    .good = "--use-distributed-optimizer --use-nccl-ub",
    .check = check_user_buffers,
  },
  Rule{
    .name = "local-fp32-accumulation-with-fp32-gradients",
    .moment = Moment::train,
    .during = During::optimizer_settings,
    .since = release::megatron(0, 17),
    .when = "when the gradient buffers are built",
    .why = "The patterns pick gradients that get an fp32 copy while the rest stay narrow. With --bf16 all are in fp32 "
           "by default.",
    .upstream = k_buffer_config,
    .upstream_names = "grad_reduce_in_fp32",
    .bad = "--ddp-param-name-patterns-for-fp32-local-accumulation all",
    .good = "--ddp-param-name-patterns-for-fp32-local-accumulation all --grad-reduce-in-bf16",
    .check =
      [](Context& c) {
        constexpr Flag k_patterns = flag::ddp_param_name_patterns_for_fp32_local_accumulation;
        if (c.on(k_patterns) && c.on(flag::accumulate_allreduce_grads_in_fp32) && checks_buffer_config(c)) {
          c.report(k_patterns, "{} cannot be used when all gradients are accumulated in fp32", c.spelling(k_patterns))
            .missing(flag::grad_reduce_in_bf16)
            .fix_by_removing(k_patterns)
            .fix(flag::grad_reduce_in_bf16, true);
        }
      },
  },
};

const Registration k_registration({.id = feature::optimizer, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::optimizer
