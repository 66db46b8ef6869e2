// What fails while the built model is wrapped for data parallelism.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/optimizer_state.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::gradient_buffers {
namespace {

constexpr std::string_view k_when = "when the gradient buffers are built";
constexpr std::string_view k_ddp =
  "Megatron-LM:megatron/core/distributed/distributed_data_parallel.py:DistributedDataParallel.__init__";

bool has_optimizer_instances(Reader& c) {
  return c[flag::num_distributed_optimizer_instances] > 1 && !replaces_data_parallelism(c);
}

constexpr Rule k_meta_device{
  .name = "meta-device-without-fsdp",
  .moment = Moment::train,
  .before = release::megatron(0, 14),
  .when = "when the weights are first used",
  .why = "The model is built without storage, and only FSDP gives its weights any afterwards.",
  .upstream = "Megatron-LM:megatron/training/training.py:get_model",
  .bad = "--init-model-with-meta-device",
  .good = "--bf16",
  .check =
    [](Context& c) {
      if (c.on(flag::init_model_with_meta_device) && !replaces_data_parallelism(c)) {
        c.report(flag::init_model_with_meta_device, "--init-model-with-meta-device needs FSDP")
          .missing(megatron_fsdp_switch(c))
          .fix_by_removing(flag::init_model_with_meta_device);
      }
    },
};

constexpr Rule k_expert_tp{
  .name = "expert-tp-without-expert-parallel",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::training,
  .before = release::megatron(0, 17),
  .when = "in every step",
  .why =
    "Experts get gradient groups of their own only with expert parallelism. Without it they use the dense "
    "layers' groups, which hold the right replicas only if both are split alike.",
  .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:GroupedMLP.__init__",
  .bad =
    "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel "
    "--expert-tensor-parallel-size 1",
  .good =
    "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel "
    "--expert-tensor-parallel-size 1 --expert-model-parallel-size 2",
  .check =
    [](Context& c) {
      if (!c.is_given(flag::expert_tensor_parallel_size) || c[flag::expert_model_parallel_size] != 1 ||
          !architecture::has_stock_moe_layers(c)) {
        return;
      }
      const Int dense = c[flag::tensor_model_parallel_size];
      if (const Int experts = c[flag::expert_tensor_parallel_size]; experts != dense) {
        c.report(flag::expert_tensor_parallel_size,
                 "with expert TP {}, TP {} and no expert parallelism, the experts' gradients are averaged over the "
                 "wrong ranks",
                 experts, dense)
          .missing(flag::expert_model_parallel_size)
          .fix_by_removing(flag::expert_tensor_parallel_size);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "optimizer-instances-with-expert-parallel",
    .moment = Moment::train,
    .during = During::optimizer,
    .before = release::megatron(0, 13),
    .when = k_when,
    .why = "The experts' data-parallel groups are not cut into optimizer instances in this release.",
    .upstream = k_ddp,
    .bad = "--use-distributed-optimizer --num-distributed-optimizer-instances 2 --num-experts 8 --disable-bias-linear "
           "--expert-model-parallel-size 2",
    .good = "--use-distributed-optimizer --num-distributed-optimizer-instances 2 --num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (has_optimizer_instances(c)) {
          c.require_equal(flag::num_distributed_optimizer_instances, flag::expert_model_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "optimizer-instances-without-distributed-optimizer",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = k_when,
    .why = "An instance is a group of ranks that shard one copy of the optimizer's state, which only the distributed "
           "optimizer does.",
    .upstream = k_ddp,
    .bad = "--num-distributed-optimizer-instances 2",
    .good = "--num-distributed-optimizer-instances 2 --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (!has_optimizer_instances(c) || c.on(flag::use_distributed_optimizer)) {
          return;
        }
        if (uses_emerging_optimizer(c) || c.on(flag::freeze_all_layers)) {
          const Flag cause = uses_emerging_optimizer(c) ? Flag(flag::optimizer) : Flag(flag::freeze_all_layers);
          c.require_equal(cause, flag::num_distributed_optimizer_instances, 1);
        } else {
          c.require_on(flag::num_distributed_optimizer_instances, flag::use_distributed_optimizer);
        }
      },
  },
  Rule{
    .name = "optimizer-instances-with-fp32-reduction",
    .moment = Moment::train,
    .during = During::optimizer,
    .since = release::megatron(0, 16),
    .when = k_when,
    .why = "The reduction that adds up in fp32 has no second stage between the instances.",
    .upstream = "Megatron-LM:megatron/core/distributed/param_and_grad_buffer.py:_ParamAndGradBucketGroup.__init__",
    .upstream_names = "num_distributed_optimizer_instances",
    .bad =
      "--use-distributed-optimizer --num-distributed-optimizer-instances 2 --ddp-reduce-scatter-with-fp32-accumulation",
    .good = "--use-distributed-optimizer --num-distributed-optimizer-instances 2",
    .check =
      [](Context& c) {
        if (c.on(flag::ddp_reduce_scatter_with_fp32_accumulation) && has_optimizer_instances(c)) {
          c.require_equal(flag::ddp_reduce_scatter_with_fp32_accumulation, flag::num_distributed_optimizer_instances,
                          1);
        }
      },
  },
  Rule{
    .name = "per-token-loss-with-averaging-collective",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = k_when,
    .why = "A per-token loss is summed over the ranks and divided by the tokens afterwards, so the collective must "
           "not average it as well.",
    .upstream = k_ddp,
    .bad = "--calculate-per-token-loss --ddp-average-in-collective",
    .good = "--calculate-per-token-loss",
    .check =
      [](Context& c) {
        if (c.on(flag::ddp_average_in_collective) && c.on(flag::calculate_per_token_loss) &&
            !replaces_data_parallelism(c)) {
          c.require_off(flag::calculate_per_token_loss, flag::ddp_average_in_collective);
        }
      },
  },
  Rule{
    .name = "custom-fsdp-with-averaging-collective",
    .moment = Moment::train,
    .during = During::optimizer,
    .before = release::megatron(0, 13),
    .when = k_when,
    .why = "Megatron's own FSDP has no gradient scaling for an averaging collective yet.",
    .upstream = "Megatron-LM:megatron/core/distributed/custom_fsdp/fully_sharded_data_parallel.py:"
                "_init_fsdp_param_and_grad_buffer",
    .bad = "--use-distributed-optimizer --use-custom-fsdp --ddp-average-in-collective",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads",
    .check =
      [](Context& c) {
        if (c.on(flag::ddp_average_in_collective) && c.on(flag::use_custom_fsdp) &&
            !c.on(flag::calculate_per_token_loss)) {
          c.require_off(flag::use_custom_fsdp, flag::ddp_average_in_collective);
        }
      },
  },
  k_meta_device,
  variant_of(
    k_meta_device,
    {.since = release::megatron(0, 14),
     .before = release::megatron(0, 15),
     .good =
       "--init-model-with-meta-device --use-megatron-fsdp --use-distributed-optimizer --ckpt-format fsdp_dtensor"}),
  Rule{
    .name = "meta-device-weights-never-set",
    .severity = Severity::warning,
    .moment = Moment::train,
    .since = release::megatron(0, 15),
    .when = "from the first step",
    .why = "Without FSDP the weights get storage but no values, so only a checkpoint can fill them.",
    .upstream = "Megatron-LM:megatron/training/training.py:get_model",
    .upstream_names = "to_empty_if_meta_device",
    .bad = "--transformer-impl transformer_engine --init-model-with-meta-device",
    .good = "--transformer-impl transformer_engine --init-model-with-meta-device --load ckpt",
    .check =
      [](Context& c) {
        if (c.on(flag::init_model_with_meta_device) && !replaces_data_parallelism(c) &&
            architecture::uses_transformer_engine(c) && !c.has(flag::load) && !c.has(flag::pretrained_checkpoint)) {
          c.report(flag::init_model_with_meta_device,
                   "--init-model-with-meta-device leaves the weights uninitialized without FSDP or a checkpoint")
            .missing(flag::use_megatron_fsdp)
            .missing(flag::load)
            .fix_by_removing(flag::init_model_with_meta_device);
        }
      },
  },
  k_expert_tp,
  variant_of(k_expert_tp,
             {.since = release::megatron(0, 17),
              .before = release::megatron(0, 19),
              .upstream = "Megatron-LM:megatron/core/tensor_parallel/layers.py:ColumnParallelLinear.__init__",
              .upstream_names = "expert_parallel"}),
  Rule{
    .name = "optimizer-instances-inflate-gradient-norm",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .before = release::megatron(0, 13),
    .when = "in every step",
    .why = "Each instance holds all of the gradients, but their squares are summed over all instances. The norm comes "
           "out too large by the square root of their number, so clipping starts too early and cuts too much.",
    .upstream = "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:get_grad_stats_parallel_group",
    .bad = "--use-distributed-optimizer --num-distributed-optimizer-instances 2",
    .good = "--use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (has_optimizer_instances(c) && c.on(flag::use_distributed_optimizer) && c.on(flag::clip_grad)) {
          c.report(flag::num_distributed_optimizer_instances,
                   "every gradient counts {} times in the norm that --clip-grad is applied to",
                   c[flag::num_distributed_optimizer_instances])
            .fix_by_removing(flag::num_distributed_optimizer_instances);
        }
      },
  },
  Rule{
    .name = "meta-device-with-custom-fsdp-on-ascend",
    .moment = Moment::train,
    .during = During::optimizer,
    .stacks = k_ascend,
    .why = "Custom FSDP looks among the modules for Transformer Engine's base class, which MindSpeed does not supply.",
    .upstream =
      "Megatron-LM:megatron/core/distributed/custom_fsdp/param_and_grad_buffer.py:ParamAndGradBuffer.__init__",
    .bad = "--init-model-with-meta-device --use-custom-fsdp --use-distributed-optimizer "
           "--data-parallel-sharding-strategy optim_grads --no-gradient-accumulation-fusion",
    .good = "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim_grads "
            "--no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::init_model_with_meta_device) && c.on(flag::use_custom_fsdp)) {
          c.report(flag::init_model_with_meta_device,
                   "--init-model-with-meta-device cannot be used with --use-custom-fsdp on Ascend")
            .fix_by_removing(flag::init_model_with_meta_device);
        }
      },
  },
};

const Registration k_registration(part::gradient_buffers, k_steps);

}  // namespace
}  // namespace trainplan::features::gradient_buffers
