// Weights that are stored in more pieces than there are tensor-parallel ranks, and gathered before each use.

#include <optional>

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::weight_shards {
namespace {

constexpr Release k_first = release::megatron(0, 19);

struct Sharding {
  IntFlag shards;
  IntFlag ranks;
};

constexpr Sharding k_shardings[] = {
  {flag::tensor_parallel_num_weight_shards, flag::tensor_model_parallel_size},
  {flag::expert_tensor_parallel_num_weight_shards, flag::expert_tensor_parallel_size},
};

/// The flag that asks for more shards than ranks, if one does.
std::optional<IntFlag> sharding_flag(Reader& c) {
  for (const auto& [shards, ranks] : k_shardings) {
    if (c[shards] > c[ranks]) {
      return shards;
    }
  }
  return std::nullopt;
}

void check_counts(Context& c) {
  for (const auto& [shards, ranks] : k_shardings) {
    if (c.has(shards) && (c[shards] < c[ranks] || c[shards] % c[ranks] != 0)) {
      c.report(shards, "{} is not a positive multiple of the {} tensor-parallel ranks", c.shown(shards), c[ranks])
        .fix_by_removing(shards)
        .fix_to_multiple(shards, c[ranks])
        .invalidates(shards);
    }
  }
}

void check_conflicts(Context& c) {
  const std::optional<IntFlag> shards = sharding_flag(c);
  if (!shards) {
    return;
  }
  c.require_off(*shards, flag::ddp_average_in_collective);
  c.require_one_of(*shards, flag::ckpt_format, {"torch_dist", "torch"});
  if (c.on(flag::dist_ckpt_optim_fully_reshardable)) {
    c.require_off(*shards, flag::distrib_optim_fully_reshardable_mem_efficient);
  }
}

void check_quantized_gather(Context& c) {
  const std::optional<IntFlag> shards = sharding_flag(c);
  if (!shards) {
    return;
  }
  if (c.on(flag::fp4)) {
    c.require_on(*shards, flag::fp4_param_gather);
  } else if (c.is(flag::fp8_recipe, "mxfp8")) {
    c.require_on(*shards, flag::fp8_param_gather);
    c.require_on(*shards, flag::reuse_grad_buf_for_mxfp8_param_ag);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "weight-shards-not-multiple-of-tp",
    .moment = Moment::arguments,
    .since = k_first,
    .why = "The count is of all the pieces of a weight. Tensor parallelism cuts it first, and each of those parts is "
           "then cut into the same number of shards.",
    .upstream = "Megatron-LM:megatron/core/model_parallel_config.py:resolve_tensor_parallel_weight_shards",
    .bad = "--tensor-model-parallel-size 2 --tensor-parallel-num-weight-shards 3",
    .good = "--tensor-model-parallel-size 2 --tensor-parallel-num-weight-shards 2",
    .check = check_counts,
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = k_first,
    .sets = {flag::tensor_parallel_num_weight_shards, flag::expert_tensor_parallel_num_weight_shards},
    .because = "a weight has one shard for each tensor-parallel rank by default",
    .apply =
      [](Context& c) {
        for (const auto& [shards, ranks] : k_shardings) {
          if (!c.has(shards)) {
            c.set(shards, c.value(ranks));
          }
        }
      },
  },
  Rule{
    .name = "weight-shards-conflict",
    .moment = Moment::arguments,
    .since = k_first,
    .why = "Extra weight shards sum their gradients in a step of their own, which averaging inside the collective "
           "would scale wrongly. Only the torch and torch_dist formats can save them, and not in the memory-saving "
           "reshardable mode.",
    .upstream = k_validate_args,
    .upstream_names = "expert_gtp_weight_remat_size",
    .bad = "--tensor-parallel-num-weight-shards 2 --ddp-average-in-collective",
    .good = "--tensor-parallel-num-weight-shards 1 --ddp-average-in-collective",
    .check = check_conflicts,
  },
  Rule{
    .name = "weight-shards-without-quantized-gather",
    .moment = Moment::arguments,
    .since = k_first,
    .why = "With FP4 or the MXFP8 recipe, extra weight shards are gathered in the narrow type, so the weights must be "
           "kept in it.",
    .upstream = k_validate_args,
    .upstream_names = "expert_gtp_weight_remat_size",
    .bad = "--tensor-parallel-num-weight-shards 2 --fp8-recipe mxfp8",
    .good = "--tensor-parallel-num-weight-shards 1 --fp8-recipe mxfp8",
    .check = check_quantized_gather,
  },
  Rule{
    .name = "weight-shards-with-optimizer-instances",
    .moment = Moment::groups,
    .since = k_first,
    .why = "The groups that divide the optimizer into instances take no account of extra weight shards.",
    .upstream = "Megatron-LM:megatron/core/parallel_state.py:initialize_model_parallel",
    .upstream_names = "expert_gtp_remat_size",
    .bad = "--tensor-parallel-num-weight-shards 2 --use-distributed-optimizer --num-distributed-optimizer-instances 2",
    .good = "--use-distributed-optimizer --num-distributed-optimizer-instances 2",
    .check =
      [](Context& c) {
        if (const std::optional<IntFlag> shards = sharding_flag(c)) {
          c.require_equal(*shards, flag::num_distributed_optimizer_instances, 1);
        }
      },
  },
  Rule{
    .name = "weight-shards-need-newer-engine",
    .moment = Moment::groups,
    .since = k_first,
    .why = "Extra weight shards need Transformer Engine 2.19, which is newer than the one that this release installs. "
           "trainplan cannot see your packages, so ignore this rule if you have upgraded it.",
    .upstream = "Megatron-LM:megatron/training/initialize.py:_initialize_distributed",
    .upstream_names = "HAVE_GTP",
    .bad = "--tensor-parallel-num-weight-shards 2",
    .good = "--tensor-parallel-num-weight-shards 1",
    .check =
      [](Context& c) {
        if (const std::optional<IntFlag> shards = sharding_flag(c)) {
          c.report(*shards, "{} needs Transformer Engine 2.19, and this release installs an older one",
                   c.shown(*shards))
            .note("if you have upgraded it, pass --ignore weight-shards-need-newer-engine to trainplan")
            .fix_by_removing(*shards);
        }
      },
  },
  Rewrite{
    .moment = Moment::groups,
    .since = k_first,
    .apply =
      [](Context& c) {
        if (sharding_flag(c)) {
          c.need_from_machine("transformer_engine>=2.19");
        }
      },
  },
};

const Registration k_registration({.id = feature::weight_shards, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::weight_shards
