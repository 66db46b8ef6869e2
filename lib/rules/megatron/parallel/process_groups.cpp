// What Megatron's process groups need of the devices and the parallel sizes.

#include <algorithm>

#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "input/launch.hpp"
#include "job/rank_groups.hpp"

namespace trainplan::features::process_groups {
namespace {

constexpr std::string_view k_groups = "Megatron-LM:megatron/core/parallel_state.py:initialize_model_parallel";

Int expert_grid(Reader& c) {
  return c[flag::expert_tensor_parallel_size] * c[flag::expert_model_parallel_size] * expert_shard_holders(c);
}

Int dense_grid(Reader& c) {
  return c[flag::tensor_model_parallel_size] * c[flag::context_parallel_size] * dense_shard_holders(c);
}

void check_expert_grid(Context& c) {
  const Int grid = expert_grid(c);
  const Int replica = dense_grid(c);
  if (replica % grid == 0) {
    return;
  }
  const Int stage = replica * c[flag::data_parallel_size];
  if (stage % grid != 0) {
    c.report(
       c[flag::expert_model_parallel_size] > 1 ? flag::expert_model_parallel_size : flag::expert_tensor_parallel_size,
       "the {} devices of a pipeline stage cannot be split into expert grids of {} (expert TP {} x EP {}{})", stage,
       grid, c[flag::expert_tensor_parallel_size], c[flag::expert_model_parallel_size],
       expert_shard_holders(c) == 1 ? "" : " x weight shards of each slice")
      .fix_to_divisor(flag::expert_model_parallel_size, stage)
      .fix_to_divisor(flag::expert_tensor_parallel_size, stage)
      .invalidates(flag::expert_tensor_parallel_size);
  }
}

void check_ucc(Context& c) {
  if (!c.is(flag::pipeline_model_parallel_comm_backend, "ucc")) {
    return;
  }
  const auto connections = c.env("CUDA_DEVICE_MAX_CONNECTIONS");
  if (connections == "1") {
    c.report(flag::pipeline_model_parallel_comm_backend,
             "the ucc backend cannot be used with CUDA_DEVICE_MAX_CONNECTIONS=1")
      .fix_by_removing(flag::pipeline_model_parallel_comm_backend);
  } else if (!connections && !c.is_since(release::megatron(0, 13)) && !c.on(flag::use_custom_fsdp) &&
             !c.on(flag::use_torch_fsdp2)) {
    // On the newest GPUs context parallelism alone is exempt, and in later releases tensor parallelism is too.
    const bool splits_tensors = c[flag::tensor_model_parallel_size] > 1;
    if (!splits_tensors && (c.is_stack(k_megatron) || c[flag::context_parallel_size] == 1)) {
      return;
    }
    c.report(flag::pipeline_model_parallel_comm_backend,
             "the ucc backend refuses CUDA_DEVICE_MAX_CONNECTIONS=1, which {} parallelism needs",
             splits_tensors ? "tensor" : "context")
      .fix_by_removing(flag::pipeline_model_parallel_comm_backend);
  }
}

void check_visible_devices(Context& c) {
  const Cluster& cluster = c.cluster();
  if (!cluster.devices_per_node || cluster.is_doubtful || cluster.may_replace_devices) {
    return;
  }
  const std::string_view variable = c.is_stack(k_megatron) ? "CUDA_VISIBLE_DEVICES" : "ASCEND_RT_VISIBLE_DEVICES";
  const std::vector<std::string_view> devices = split(c.env(variable).value_or(""), ',');
  const auto is_device = [](std::string_view id) {
    return parse_python_int(id) >= 0 || id.starts_with("GPU-") || id.starts_with("MIG-");
  };
  const std::int64_t processes = std::min(*cluster.devices_per_node, cluster.world_size.value_or(INT64_MAX));
  if (!devices.empty() && std::ssize(devices) < processes && std::ranges::all_of(devices, is_device)) {
    c.report_env(variable, "each node starts {} processes, and {} lists {}", processes, variable,
                 counted(std::ssize(devices), "device"))
      .help("list one device for each process, or start fewer processes");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "more-processes-than-visible-devices",
    .moment = Moment::groups,
    .why = "Each process takes the device whose place among the visible ones is its rank on the node. GPUs are chosen "
           "by CUDA_VISIBLE_DEVICES, and NPUs by ASCEND_RT_VISIBLE_DEVICES.",
    .upstream = "Megatron-LM:megatron/training/initialize.py:_initialize_distributed",
    .upstream_names = "set_device",
    .bad = "LOCAL_WORLD_SIZE=4 CUDA_VISIBLE_DEVICES=0,1 ASCEND_RT_VISIBLE_DEVICES=0,1 --bf16",
    .good = "LOCAL_WORLD_SIZE=2 CUDA_VISIBLE_DEVICES=0,1 ASCEND_RT_VISIBLE_DEVICES=0,1 --bf16",
    .check = check_visible_devices,
  },
  Rule{
    .name = "expert-grid-does-not-divide-stage",
    .moment = Moment::groups,
    .why = "The devices of a pipeline stage are laid out a second time for the experts, as expert TP x EP x expert DP. "
           "Expert TP defaults to TP.",
    .upstream = k_groups,
    .bad = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 8 --tensor-model-parallel-size 2 "
           "--sequence-parallel",
    .good = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 8 --tensor-model-parallel-size 2 "
            "--sequence-parallel --expert-tensor-parallel-size 1",
    .check = check_expert_grid,
  },
  Rule{
    .name = "tp-pp-dp-mapping-with-unequal-grids",
    .moment = Moment::groups,
    .why = "With the pipeline inside the data-parallel axis, a device is on the same stage for attention and for "
           "experts only if both grids have the same size. Dense models are held to this too.",
    .upstream = k_groups,
    .bad = "--use-tp-pp-dp-mapping --pipeline-model-parallel-size 2 --num-experts 4 --disable-bias-linear "
           "--expert-model-parallel-size 2",
    .good = "--use-tp-pp-dp-mapping --pipeline-model-parallel-size 2 --num-experts 4 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.on(flag::use_tp_pp_dp_mapping) && c[flag::pipeline_model_parallel_size] != 1 &&
            expert_grid(c) != dense_grid(c)) {
          c.report(flag::use_tp_pp_dp_mapping, "--use-tp-pp-dp-mapping needs TP x CP ({}) to equal expert TP x EP ({})",
                   dense_grid(c), expert_grid(c))
            .fix_by_removing(flag::use_tp_pp_dp_mapping);
        }
      },
  },
  Rule{
    .name = "optimizer-instances-do-not-divide-dp",
    .moment = Moment::groups,
    .why = "Each instance of the distributed optimizer is sharded over an equal part of the data- and context-parallel "
           "ranks. From Megatron-LM 0.13 that holds for the experts' data-parallel ranks too.",
    .upstream = k_groups,
    .bad = "--use-distributed-optimizer --num-distributed-optimizer-instances 3",
    .good = "--use-distributed-optimizer --num-distributed-optimizer-instances 2",
    .check =
      [](Context& c) {
        const Int instances = c[flag::num_distributed_optimizer_instances];
        if (instances == 1) {
          return;
        }
        if (const Int replicas = c[flag::data_parallel_size] * c[flag::context_parallel_size];
            replicas % instances != 0) {
          c.report(flag::num_distributed_optimizer_instances,
                   "{} ranks (DP x CP) cannot be split into {} optimizer instances", replicas, instances)
            .fix_to_divisor(flag::num_distributed_optimizer_instances, replicas);
        } else if (c.is_since(release::megatron(0, 13)) && expert_replicas(c) % instances != 0) {
          c.report(flag::num_distributed_optimizer_instances,
                   "the {} that hold the same experts (expert DP) cannot be split into {} optimizer instances",
                   counted(expert_replicas(c).value(), "rank"), instances)
            .fix_to_divisor(flag::num_distributed_optimizer_instances, expert_replicas(c));
        }
      },
  },
  Rule{
    .name = "ucc-with-one-device-connection",
    .moment = Moment::groups,
    .why = "UCC's transfers run beside the computation only on a hardware queue of their own.",
    .upstream = k_groups,
    .bad = "CUDA_DEVICE_MAX_CONNECTIONS=1 --pipeline-model-parallel-size 2 --pipeline-model-parallel-comm-backend ucc",
    .good = "CUDA_DEVICE_MAX_CONNECTIONS=8 --pipeline-model-parallel-size 2 --pipeline-model-parallel-comm-backend ucc",
    .check = check_ucc,
  },
  Rule{
    .name = "sharp-group-unusable",
    .moment = Moment::groups,
    .since = release::megatron(0, 14),
    .why = "The flag only picks the group whose reductions run in the switches. The dp_replica group joins the "
           "instances of the distributed optimizer, so it exists only if there are several.",
    .upstream = k_groups,
    .upstream_names = "use_sharp",
    .bad = "--sharp-enabled-group dp",
    .good = "--sharp-enabled-group dp_replica --use-sharp --use-distributed-optimizer "
            "--num-distributed-optimizer-instances 2",
    .check =
      [](Context& c) {
        if (c.has(flag::sharp_enabled_group)) {
          c.require_on(flag::sharp_enabled_group, flag::use_sharp);
        }
        if (c.is(flag::sharp_enabled_group, "dp_replica")) {
          c.require_at_least(flag::sharp_enabled_group, flag::num_distributed_optimizer_instances, 2);
        }
      },
  },
  Rule{
    .name = "hybrid-context-parallel-with-odd-ranks",
    .moment = Moment::groups,
    .since = release::megatron(0, 16),
    .why = "Long samples are shared by pairs of the data- and context-parallel ranks, or by powers of two of them.",
    .upstream = k_groups,
    .upstream_names = "hybrid_context_parallel",
    .bad = "WORLD_SIZE=1 --hybrid-context-parallel --calculate-per-token-loss",
    .good = "WORLD_SIZE=2 --calculate-per-token-loss",
    .check =
      [](Context& c) {
        if (c.on(flag::hybrid_context_parallel) && dense_replicas(c) % 2 != 0) {
          c.report(flag::hybrid_context_parallel, "--hybrid-context-parallel needs DP x CP to be even, not {}",
                   dense_replicas(c))
            .fix_by_removing(flag::hybrid_context_parallel);
        }
      },
  },
  Rule{
    .name = "sharp-for-data-parallel-group",
    .moment = Moment::groups,
    .since = release::megatron(0, 19),
    .why =
      "To start SHARP, the release waits on the data-parallel group with its weight shards, which it has not made yet.",
    .upstream = k_groups,
    .upstream_names = "sharp_enabled_group",
    .bad = "--use-sharp",
    .good = "--bf16",
    .check =
      [](Context& c) {
        if (c.on(flag::use_sharp) && !c.is(flag::sharp_enabled_group, "dp_replica")) {
          c.report(flag::use_sharp, "--use-sharp cannot be used for the data-parallel group in this release")
            .fix({{flag::use_sharp, Value()}, {flag::sharp_enabled_group, Value()}});
        }
      },
  },
  Rule{
    .name = "hybrid-context-parallel-cannot-step",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 16),
    .why = "Its wrapper round the data loader reads the document boundaries of packed fine-tuning samples, and is not "
           "the kind of iterator that the rerun checks accept.",
    .upstream = "Megatron-LM:megatron/training/training.py:train",
    .upstream_names = "HybridCPDataLoaderWrapper",
    .bad = "WORLD_SIZE=2 --hybrid-context-parallel --calculate-per-token-loss",
    .good = "WORLD_SIZE=2 --calculate-per-token-loss",
    .check =
      [](Context& c) {
        if (!c.on(flag::hybrid_context_parallel) || c.program().role != Program::Role::pretraining) {
          return;
        }
        c.require_one_of(flag::hybrid_context_parallel, flag::rerun_mode, {"disabled"});
        if (c.on(flag::mock_data) && !c.on(flag::sft)) {
          c.report(flag::hybrid_context_parallel,
                   "--hybrid-context-parallel needs packed samples, and --mock-data has none")
            .fix_by_removing(flag::hybrid_context_parallel);
        }
      },
  },
};

const Registration k_registration({.id = feature::process_groups, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::process_groups
