// The distributed optimizer, and overlapping its communication.

#include "engine/context.hpp"
#include "job/optimizer_state.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::data_parallel {
namespace {

/// The flag that the user wrote to get overlapped parameter gathers.
Flag gather_cause(Reader& c) {
  const bool is_implied = !c.is_since(release::megatron(0, 14)) &&
                          c.is(flag::data_parallel_sharding_strategy, "optim_grads_params");
  return is_implied ? Flag(flag::data_parallel_sharding_strategy) : Flag(flag::overlap_param_gather);
}

/// Whether parameters are sharded by something other than the distributed optimizer, in a way that can be overlapped.
bool shards_parameters_otherwise(Reader& c) {
  return c.on(flag::use_megatron_fsdp) || (c.is_since(release::megatron(0, 17)) && c.is(flag::optimizer, "dist_muon"));
}

/// The fix adds both of the gather's companions, since either alone leaves the job broken.
void require_for_gather(Context& c, Flag companion) {
  if (c.on(flag::overlap_param_gather) && !c.on(companion)) {
    const Flag cause = gather_cause(c);
    Finding& finding = c.report(cause, "{} needs {}", c.shown(cause), c.spelling(companion)).missing(companion);
    std::vector<Edit> additions;
    for (const Flag flag : {flag::use_distributed_optimizer, flag::overlap_grad_reduce}) {
      if (!c.on(flag) && (flag == flag::overlap_grad_reduce || !shards_parameters_otherwise(c))) {
        additions.emplace_back(flag, true);
      }
    }
    finding.fix(additions).fix_by_removing(cause);
  }
}

/// From 0.18 the layer-wise optimizer has taken the distributed one's place by the time of this check.
bool lacks_gloo_for_optimizer(Reader& c) {
  return !c.on(flag::enable_gloo_process_groups) && c.on(flag::use_distributed_optimizer) &&
         !(c.is_since(release::megatron(0, 18)) && uses_emerging_optimizer(c));
}

constexpr Rule k_gloo{
  .name = "gloo-needed-by-torch-checkpoints",
  .moment = Moment::arguments,
  .before = release::megatron(0, 17),
  .why = "In the torch format, the distributed optimizer's state is collected in host memory over Gloo groups.",
  .upstream = k_validate_args,
  .upstream_names = "enable_gloo_process_groups",
  .bad = "--disable-gloo-process-groups --use-distributed-optimizer --ckpt-format torch",
  .good = "--disable-gloo-process-groups --use-distributed-optimizer --ckpt-format torch_dist",
  .check =
    [](Context& c) {
      if (lacks_gloo_for_optimizer(c) && c.is(flag::ckpt_format, "torch")) {
        c.report(flag::enable_gloo_process_groups,
                 "--disable-gloo-process-groups cannot be used with the distributed optimizer and --ckpt-format torch")
          .fix_by_removing(flag::enable_gloo_process_groups);
      }
    },
};

constexpr Rule k_step_overlap_on_ascend{
  .name = "step-overlap-on-ascend",
  .moment = Moment::train,
  .during = During::training,
  .stacks = k_llm,
  .when = "at the first evaluation or checkpoint, or when training ends",
  .why =
    "MindSpeed's patch keeps a list of the gathers that the optimizer's step has started, and then waits on the list "
    "as if it were one of them.",
  .upstream = "MindSpeed:mindspeed/core/distributed/param_and_grad_buffer.py:start_param_sync",
  .bad =
    "--overlap-param-gather-with-optimizer-step --pipeline-model-parallel-size 4 "
    "--num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch --use-distributed-optimizer --overlap-param-gather "
    "--overlap-grad-reduce --untie-embeddings-and-output-weights",
  .good =
    "--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch "
    "--use-distributed-optimizer --overlap-param-gather --overlap-grad-reduce --untie-embeddings-and-output-weights",
  .check =
    [](Context& c) {
      if (c.on(flag::overlap_param_gather_with_optimizer_step) && c.on(flag::overlap_param_gather) &&
          !c.on(flag::enable_high_availability)) {
        c.report(flag::overlap_param_gather_with_optimizer_step,
                 "--overlap-param-gather-with-optimizer-step cannot finish its gathers")
          .fix_by_removing(flag::overlap_param_gather_with_optimizer_step);
      }
    },
};

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .before = release::megatron(0, 14),
    .sets = {flag::overlap_param_gather, flag::overlap_grad_reduce},
    .because = "the sharding strategy needs it",
    .apply =
      [](Context& c) {
        if (c.is(flag::data_parallel_sharding_strategy, "optim_grads_params")) {
          c.set(flag::overlap_param_gather, true);
        }
        if (c.is_one_of(flag::data_parallel_sharding_strategy, {"optim_grads", "optim_grads_params"})) {
          c.set(flag::overlap_grad_reduce, true);
        }
      },
  },
  Rule{
    .name = "param-gather-overlap-without-distributed-optimizer",
    .moment = Moment::arguments,
    .why = "Without an optimizer that shards the parameters, there is no gather to overlap.",
    .upstream = k_validate_args,
    .upstream_names = "overlap_grad_reduce",
    .bad = "--overlap-param-gather --overlap-grad-reduce",
    .good = "--overlap-param-gather --overlap-grad-reduce --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::overlap_param_gather) && !shards_parameters_otherwise(c)) {
          require_for_gather(c, flag::use_distributed_optimizer);
        }
      },
  },
  Rule{
    .name = "param-gather-overlap-without-grad-overlap",
    .moment = Moment::arguments,
    .why = "Parameters are gathered bucket by bucket, and the buffer is cut into buckets only when gradient reduction "
           "is overlapped.",
    .upstream = k_validate_args,
    .upstream_names = "overlap_grad_reduce",
    .bad = "--overlap-param-gather --use-distributed-optimizer",
    .good = "--overlap-param-gather --overlap-grad-reduce --use-distributed-optimizer",
    .check = [](Context& c) { require_for_gather(c, flag::overlap_grad_reduce); },
  },
  Rule{
    .name = "step-overlap-without-param-gather-overlap",
    .moment = Moment::arguments,
    .why = "The flag starts the distributed optimizer's overlapped gather early, so both must be on.",
    .upstream = k_validate_args,
    .upstream_names = "overlap_param_gather_with_optimizer_step",
    .bad = "--overlap-param-gather-with-optimizer-step --pipeline-model-parallel-size 4 "
           "--num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch",
    .good = "--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch "
            "--use-distributed-optimizer --overlap-param-gather --overlap-grad-reduce",
    .check =
      [](Context& c) {
        if (c.on(flag::overlap_param_gather_with_optimizer_step) && !c.on(flag::overlap_param_gather)) {
          c.report(flag::overlap_param_gather_with_optimizer_step,
                   "--overlap-param-gather-with-optimizer-step needs --overlap-param-gather{}",
                   c.on(flag::use_distributed_optimizer) ? "" : " and --use-distributed-optimizer")
            .missing(flag::overlap_param_gather)
            .fix({Edit(flag::overlap_param_gather, true), Edit(flag::overlap_grad_reduce, true),
                  Edit(flag::use_distributed_optimizer, true)})
            .fix_by_removing(flag::overlap_param_gather_with_optimizer_step);
        } else if (c.on(flag::overlap_param_gather_with_optimizer_step) && shards_parameters_otherwise(c)) {
          c.require_on(flag::overlap_param_gather_with_optimizer_step, flag::use_distributed_optimizer);
        }
      },
  },
  Rule{
    .name = "step-overlap-without-virtual-stages",
    .moment = Moment::arguments,
    .why = "The first virtual stage's parameters are gathered while the optimizer steps the others. MindSpeed-LLM "
           "hides --num-layers-per-virtual-pipeline-stage from this check when PP is 2.",
    .upstream = k_validate_args,
    .upstream_names = "overlap_param_gather_with_optimizer_step",
    .bad = "--overlap-param-gather-with-optimizer-step --ckpt-format torch --use-distributed-optimizer "
           "--overlap-param-gather --overlap-grad-reduce",
    .good = "--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch "
            "--use-distributed-optimizer --overlap-param-gather --overlap-grad-reduce",
    .check =
      [](Context& c) {
        if (c.on(flag::overlap_param_gather_with_optimizer_step) &&
            !c.has(flag::virtual_pipeline_model_parallel_size)) {
          c.report(flag::overlap_param_gather_with_optimizer_step,
                   "--overlap-param-gather-with-optimizer-step needs virtual pipeline stages{}",
                   c.has(flag::num_layers_per_virtual_pipeline_stage)
                     ? ", given as --num-virtual-stages-per-pipeline-rank when PP is 2"
                     : "")
            .missing(flag::num_virtual_stages_per_pipeline_rank)
            .fix_by_removing(flag::overlap_param_gather_with_optimizer_step);
        }
      },
  },
  Rule{
    .name = "step-overlap-with-distributed-checkpoint",
    .moment = Moment::arguments,
    .why = "The overlap splits the optimizer in two, which distributed checkpoints cannot describe.",
    .upstream = k_validate_args,
    .upstream_names = "overlap_param_gather_with_optimizer_step",
    .bad = "--overlap-param-gather-with-optimizer-step --pipeline-model-parallel-size 4 "
           "--num-virtual-stages-per-pipeline-rank 2 --use-distributed-optimizer --overlap-param-gather "
           "--overlap-grad-reduce",
    .good = "--pipeline-model-parallel-size 4 --num-virtual-stages-per-pipeline-rank 2 --ckpt-format torch "
            "--use-distributed-optimizer --overlap-param-gather --overlap-grad-reduce",
    .check =
      [](Context& c) {
        if (c.on(flag::overlap_param_gather_with_optimizer_step)) {
          c.require_one_of(flag::overlap_param_gather_with_optimizer_step, flag::ckpt_format, {"torch"});
        }
      },
  },
  Rule{
    .name = "fp8-param-gather-without-sharding",
    .moment = Moment::arguments,
    .why = "Parameters are gathered only when they are sharded, by the distributed optimizer or by FSDP.",
    .upstream = k_validate_args,
    .upstream_names = "fp8_param_gather",
    .bad = "--fp8-param-gather --fp8-format hybrid --transformer-impl transformer_engine --use-flash-attn",
    .good = "--use-distributed-optimizer",
    .check =
      [](Context& c) {
        // From 0.14 a script that has switched gradients off may keep FP8 parameters whole.
        if (c.on(flag::fp8_param_gather) && !c.on(flag::use_torch_fsdp2) && !c.on(flag::use_megatron_fsdp) &&
            (c.trains() || !c.is_since(release::megatron(0, 14)))) {
          c.require_on(flag::fp8_param_gather, flag::use_distributed_optimizer);
        }
      },
  },
  k_gloo,
  variant_of(
    k_gloo,
    {.since = release::megatron(0, 17), .upstream = k_validate_args, .upstream_names = "use_gloo_process_groups"}),
  Rule{
    .name = "gloo-needed-by-reshardable-checkpoints",
    .moment = Moment::arguments,
    .since = release::megatron(0, 15),
    .why = "To spare device memory, this form of checkpoint collects the optimizer's state over Gloo groups.",
    .upstream = k_validate_args,
    .upstream_names = "distrib_optim_fully_reshardable_mem_efficient",
    .bad = "--use-distributed-optimizer --dist-ckpt-optim-fully-reshardable "
           "--distrib-optim-fully-reshardable-mem-efficient --disable-gloo-process-groups",
    .good =
      "--use-distributed-optimizer --dist-ckpt-optim-fully-reshardable --distrib-optim-fully-reshardable-mem-efficient",
    .check =
      [](Context& c) {
        if (c.on(flag::distrib_optim_fully_reshardable_mem_efficient) &&
            c.on(flag::dist_ckpt_optim_fully_reshardable) && lacks_gloo_for_optimizer(c)) {
          c.require_on(flag::distrib_optim_fully_reshardable_mem_efficient, flag::enable_gloo_process_groups);
        }
      },
  },
  Rule{
    .name = "cpu-offload-without-precision-aware-optimizer",
    .moment = Moment::arguments,
    .why = "The optimizer that runs partly on the host is built on the precision-aware optimizer's code path.",
    .upstream = k_validate_args,
    .upstream_names = "optimizer_cpu_offload",
    .bad = "--optimizer-cpu-offload --use-distributed-optimizer",
    .good = "--optimizer-cpu-offload --use-distributed-optimizer --use-precision-aware-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::optimizer_cpu_offload)) {
          c.require_on(flag::optimizer_cpu_offload, flag::use_precision_aware_optimizer);
        }
      },
  },
  Rule{
    .name = "cpu-offload-with-fp8-parameters",
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .why = "The optimizer on the host can write back FP8 parameters only under delayed scaling.",
    .upstream = k_validate_args,
    .upstream_names = "optimizer_cpu_offload",
    .bad = "--optimizer-cpu-offload --use-distributed-optimizer --use-precision-aware-optimizer --transformer-impl "
           "transformer_engine --fp8-format hybrid --fp8-param-gather --fp8-recipe tensorwise",
    .good = "--optimizer-cpu-offload --use-distributed-optimizer --use-precision-aware-optimizer --transformer-impl "
            "transformer_engine --fp8-format hybrid --fp8-param-gather",
    .check =
      [](Context& c) {
        if (c.on(flag::optimizer_cpu_offload) && c.on(flag::fp8_param_gather) && !c.is(flag::fp8_recipe, "delayed")) {
          c.report(flag::fp8_param_gather, "--optimizer-cpu-offload cannot be used with --fp8-param-gather and {}",
                   c.shown(flag::fp8_recipe))
            .fix_by_removing(flag::fp8_param_gather)
            .fix_by_removing(flag::optimizer_cpu_offload);
        }
      },
  },
  k_step_overlap_on_ascend,
  variant_of(k_step_overlap_on_ascend, {.stacks = k_mindspeed, .before = release::mindspeed(26, 0)}),
};

const Registration k_registration({.id = feature::data_parallel, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::data_parallel
