// Virtual TP and DP: in a U-shaped split, the edge node may have fewer devices than a stage in the cloud.

#include "engine/context.hpp"
#include "input/launch.hpp"

namespace trainplan::features::unequal_edge {
namespace {

constexpr BoolFlag k_switch = flag::layerwise_disaggregated_training;

constexpr PatchRow k_replica_patches[] = {
  {"megatron.core.distributed.distributed_data_parallel.finish_grad_sync", "finish_grad_sync"},
  {"megatron.core.distributed.distributed_data_parallel.register_grad_ready", "register_grad_ready"},
  {"megatron.training.utils.reduce_max_stat_across_model_parallel_group",
   "ldt_reduce_max_stat_across_model_parallel_group"},
  {"megatron.training.utils.logical_and_across_model_parallel_group", "ldt_logical_and_across_model_parallel_group"},
  {"megatron.core.parallel_state.create_group", "create_group"},
  {"megatron.core.optimizer.clip_grads.get_grad_norm_fp32", "ldt_get_grad_norm_fp32"},
};

bool is_split(Reader& c) {
  return c.on(k_switch);
}

/// Whether the launch reads as an ordinary one, with stages of equal size. The job takes the first node for the edge,
/// and counts its replicas from the devices on the others.
bool has_equal_stages(Reader& c) {
  const Int stages = c[flag::pipeline_model_parallel_size];
  const Int replica = c[flag::tensor_model_parallel_size] * stages * c[flag::context_parallel_size];
  const std::optional<std::int64_t> nodes = c.cluster().nodes;
  return c[flag::world_size] % replica == 0 && (!nodes || *nodes == 1 || stages == *nodes);
}

constexpr Step k_tensor_steps[] = {
  Rewrite{
    .moment = Moment::pre_validate,
    .sets = {flag::world_size},
    .because = "the edge and the cloud may have different numbers of devices, and a launch shows only its own",
    .apply =
      [](Context& c) {
        if (is_split(c) && !has_equal_stages(c)) {
          c.set(flag::world_size, Value::unknown("the number of devices on each node of the edge and the cloud"));
        }
      },
  },
};

constexpr Step k_data_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_replica_patches); }},
  Rule{
    .name = "u-shaped-split-without-pipeline",
    .moment = Moment::pre_validate,
    .why = "The replicas are counted from the devices of the stages after the first. With no such stage, that is a "
           "division by zero.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/layerwise_disaggregated_training/initialize.py:_get_vdp_size",
    .bad = "--layerwise-disaggregated-training",
    .good = "--layerwise-disaggregated-training --pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (is_split(c)) {
          c.require_at_least(k_switch, flag::pipeline_model_parallel_size, 2);
        }
      },
  },
};

const Registration k_tensor({.id = feature::virtual_tensor_parallel,
                             .is_installed = is_split,
                             .steps = k_tensor_steps});
const Registration k_data({.id = feature::virtual_data_parallel, .is_installed = is_split, .steps = k_data_steps});

}  // namespace
}  // namespace trainplan::features::unequal_edge
