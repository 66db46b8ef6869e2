// What Megatron-FSDP demands of a job, and what validation switches on for it.

#include "engine/context.hpp"
#include "rules/megatron/cuda_graphs/capture.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::megatron_fsdp {
namespace {

constexpr Flag k_switch = flag::use_megatron_fsdp;

constexpr std::string_view k_adapter =
  "Megatron-LM:megatron/core/distributed/fsdp/mcore_fsdp_adapter.py:FullyShardedDataParallel.__init__";

void check_expert_overlap(Context& c) {
  constexpr Flag k_overlap = flag::overlap_moe_expert_parallel_comm;
  if (!c.on(k_switch) || !c.on(k_overlap)) {
    return;
  }
  if (c.on(flag::fsdp_double_buffer)) {
    Flag cause = flag::fsdp_double_buffer;
    if (!c.is_given(cause)) {
      cause = c.on(flag::nccl_ub) ? flag::nccl_ub : flag::megatron_fsdp_max_pool_double_buffer;
    }
    c.report(cause, "under Megatron-FSDP, {} cannot be used with the double buffer of {}", c.spelling(k_overlap),
             c.spelling(cause))
      .fix_by_removing(cause)
      .fix_by_removing(k_overlap);
  }
  if (capture::is_local(c) || capture::is_by_engine(c)) {
    const Flag graphs = capture::switch_flag(c);
    c.report(graphs, "under Megatron-FSDP, {} cannot be used with {}", c.spelling(k_overlap), c.shown(graphs))
      .fix_by_removing(k_overlap);
  }
}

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
  Rule{
    .name = "megatron-fsdp-checkpoint-format",
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .why = "Megatron-FSDP saves its shards as DTensors, in a format of its own.",
    .upstream = k_validate_args,
    .upstream_names = "use_megatron_fsdp",
    .bad = "--use-megatron-fsdp --use-distributed-optimizer",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor",
    .check =
      [](Context& c) {
        if (c.on(k_switch)) {
          c.require_one_of(k_switch, flag::ckpt_format, {"fsdp_dtensor"});
        }
      },
  },
  Rule{
    .name = "dtensor-checkpoints-without-megatron-fsdp",
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .why = "The format holds Megatron-FSDP's shards, and no other kind of data parallelism writes it.",
    .upstream = k_validate_args,
    .upstream_names = "use_megatron_fsdp",
    .bad = "--ckpt-format fsdp_dtensor",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor",
    .check =
      [](Context& c) {
        if (c.is(flag::ckpt_format, "fsdp_dtensor") && !c.on(k_switch)) {
          c.report(flag::ckpt_format, "--ckpt-format fsdp_dtensor needs --use-megatron-fsdp")
            .missing(k_switch)
            .fix_by_removing(flag::ckpt_format)
            .fix(k_switch, true);
        }
      },
  },
  Rule{
    .name = "megatron-fsdp-with-single-grouped-parameter",
    .moment = Moment::arguments,
    .since = release::megatron(0, 19),
    .why = "Megatron-FSDP cannot shard the one tensor that holds all of a rank's experts.",
    .upstream = k_validate_args,
    .upstream_names = "moe_single_grouped_weight",
    .bad = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --num-experts 8 "
           "--disable-bias-linear --transformer-impl transformer_engine --moe-grouped-gemm --moe-single-grouped-weight",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --num-experts 8 "
            "--disable-bias-linear --transformer-impl transformer_engine --moe-grouped-gemm",
    .check =
      [](Context& c) {
        if (c.on(k_switch)) {
          c.require_off(k_switch, flag::moe_single_grouped_weight);
          c.require_off(k_switch, flag::moe_single_grouped_bias);
        }
      },
  },
  Rule{
    .name = "meta-device-without-sharding",
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .why = "Megatron-FSDP gives the weights their storage and values as it shards them.",
    .upstream = k_validate_args,
    .upstream_names = "init_model_with_meta_device",
    .bad = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --init-model-with-meta-device "
           "--data-parallel-sharding-strategy no_shard",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --init-model-with-meta-device",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && c.is(flag::data_parallel_sharding_strategy, "no_shard")) {
          c.require_off(flag::data_parallel_sharding_strategy, flag::init_model_with_meta_device);
        }
      },
  },
  Rule{
    .name = "manual-registration-without-fsdp-buffers",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "The flag says when Megatron-FSDP's buffers are registered with NCCL, which happens only for user buffers.",
    .upstream = k_validate_args,
    .upstream_names = "fsdp_manual_registration",
    .bad = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --fsdp-manual-registration",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --fsdp-manual-registration "
            "--use-nccl-ub",
    .check =
      [](Context& c) {
        if (c.on(flag::fsdp_manual_registration)) {
          c.require_on(flag::fsdp_manual_registration, c.on(k_switch) ? Flag(flag::nccl_ub) : k_switch);
        }
      },
  },
  Rule{
    .name = "megatron-fsdp-expert-overlap-conflict",
    .moment = Moment::train,
    .during = During::optimizer,
    .since = release::megatron(0, 18),
    .when = "when the model is sharded",
    .why = "The overlap keeps the weights of more layers alive than two buffers hold, and needs hooks inside each "
           "layer, which a graph of that layer would skip.",
    .upstream = k_adapter,
    .upstream_names = "overlap_moe_expert_parallel_comm",
    .bad = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --num-experts 8 "
           "--disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm --fsdp-double-buffer",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor --num-experts 8 "
            "--disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
            "--moe-token-dispatcher-type alltoall --overlap-moe-expert-parallel-comm",
    .check = check_expert_overlap,
  },
  Rule{
    .name = "sharding-strategy-without-megatron-fsdp",
    .severity = Severity::warning,
    .moment = Moment::train,
    .since = release::megatron(0, 14),
    .why = "Only Megatron-FSDP reads the strategy. Without it the weights and gradients stay whole on every "
           "data-parallel rank.",
    .upstream = k_validate_args,
    .upstream_names = "data_parallel_sharding_strategy",
    .bad = "--data-parallel-sharding-strategy optim_grads_params",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor "
            "--data-parallel-sharding-strategy optim_grads_params",
    .check =
      [](Context& c) {
        if (c.is_given(flag::data_parallel_sharding_strategy) &&
            !c.is(flag::data_parallel_sharding_strategy, "no_shard")) {
          ignored_without<flag::data_parallel_sharding_strategy, flag::use_megatron_fsdp>(c);
        }
      },
  },
  Rule{
    .name = "megatron-fsdp-with-pipeline-parallel",
    .moment = Moment::train,
    .during = During::optimizer,
    .since = release::megatron(0, 14),
    .when = "when the model is sharded",
    .why = "Megatron-FSDP arranges all the job's ranks in one mesh of data-, expert- and tensor-parallel ranks, which "
           "has no place for pipeline stages. Validation does not check this.",
    .upstream = "Megatron-LM:megatron/core/distributed/fsdp/mcore_fsdp_adapter.py:_get_dp_tp_mesh",
    .bad = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor "
           "--pipeline-model-parallel-size 2",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor",
    .check =
      [](Context& c) {
        if (c.on(k_switch)) {
          c.require_equal(k_switch, flag::pipeline_model_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "outer-sharding-without-full-sharding",
    .moment = Moment::train,
    .during = During::optimizer,
    .since = release::megatron(0, 17),
    .when = "when the model is sharded",
    .why = "Sharding across the optimizer's instances cuts each instance's shard of the weights again, so the weights "
           "must be sharded inside an instance.",
    .upstream = "Megatron-LM:megatron/core/distributed/fsdp/src/megatron_fsdp/param_and_grad_buffer.py:"
                "_init_each_parameter_group_buffers",
    .upstream_names = "outer_dp_sharding_strategy",
    .bad = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor "
           "--num-distributed-optimizer-instances 2 --outer-dp-sharding-strategy optim "
           "--data-parallel-sharding-strategy optim_grads",
    .good = "--use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor "
            "--num-distributed-optimizer-instances 2 --outer-dp-sharding-strategy optim "
            "--data-parallel-sharding-strategy optim_grads_params",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && !c.is(flag::outer_dp_sharding_strategy, "no_shard") &&
            c[flag::num_distributed_optimizer_instances] > 1) {
          c.require_one_of(flag::outer_dp_sharding_strategy, flag::data_parallel_sharding_strategy,
                           {"optim_grads_params"});
        }
      },
  },
};

const Registration k_registration({.id = feature::megatron_fsdp, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::megatron_fsdp
