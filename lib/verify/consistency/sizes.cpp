#include <fmt/core.h>

#include <utility>

#include "verify/consistency/parts.hpp"

namespace trainplan::verify {
namespace {

void compare_with_arguments(const Plan& plan) {
  const auto compare = [&](const char* size, const char* argument) {
    where_known([&] {
      plan.degree(size);
      require_number(plan["parallel"][size], plan.arg(argument).number(), fmt::format("as args.{} says", argument));
    });
  };
  compare("tp", "tensor_model_parallel_size");
  compare("cp", "context_parallel_size");
  compare("pp", "pipeline_model_parallel_size");
  compare("dp", "data_parallel_size");
  compare("ep", "expert_model_parallel_size");
  compare("etp", "expert_tensor_parallel_size");
  where_known([&] {
    for (const char* axis : {"tp_x", "tp_y"}) {
      if (plan.has_grid()) {
        compare(axis, axis);
      } else {
        require_number(plan["parallel"][axis], 1, "since args.tp_2d is off");
      }
    }
  });
  if (plan.installs("dualpipev")) {
    where_known([&] { require_number(plan["parallel"]["vpp"], 2, "since `features` lists dualpipev"); });
  } else if (plan.arg("virtual_pipeline_model_parallel_size").is_known()) {
    compare("vpp", "virtual_pipeline_model_parallel_size");
  } else {
    where_known([&] { require_number(plan["parallel"]["vpp"], 1, "since args has no virtual pipeline"); });
  }
}

void compare_with_grid(const Plan& plan) {
  if (plan.has_grid()) {
    const PlanValue sizes = plan["parallel"];
    require_number(sizes["tp"], sizes["tp_x"].number() * sizes["tp_y"].number(), "the product of tp_x and tp_y");
  }
}

/// The ranks that each store a shard of one tensor-parallel slice. They are beside the data-parallel ones.
double shard_holders(const Plan& plan) {
  const PlanValue shards = plan.arg("tensor_parallel_num_weight_shards");
  return shards.is_known() ? shards.number() / plan["parallel"]["tp"].number() : 1;
}

void compare_with_world(const Plan& plan) {
  const PlanValue sizes = plan["parallel"];
  const PlanValue encoder_stages = plan.arg("encoder_pipeline_model_parallel_size");
  const double encoder = encoder_stages.exists()
                           ? encoder_stages.number() * plan.arg("encoder_tensor_model_parallel_size").number()
                           : 0;
  const double replica = ((sizes["tp"].number() * sizes["pp"].number()) + encoder) * sizes["cp"].number();
  require_number(plan["world_size"], replica * shard_holders(plan) * sizes["dp"].number(),
                 "the product of the parallel sizes");
}

void compare_with_batch(const Plan& plan) {
  // A ramp-up starts below the global batch, and a schedule takes its place.
  if (!plan.arg("rampup_batch_size").is_known() && !plan.arg("step_batch_size_schedule").is_known()) {
    const PlanValue sizes = plan["parallel"];
    require_number(plan.arg("global_batch_size"),
                   plan.arg("micro_batch_size").number() * shard_holders(plan) * sizes["dp"].number() *
                     sizes["num_microbatches"].number(),
                   "the product of args.micro_batch_size, parallel.dp and parallel.num_microbatches");
  }
}

void compare_precision(const Plan& plan) {
  const Dtype dtype = plan.arg("params_dtype").dtype();
  for (const auto& [flag, type] : {std::pair{"bf16", Dtype::bf16}, {"fp16", Dtype::fp16}}) {
    if (plan.arg(flag).is_on() != (dtype == type)) {
      plan.arg(flag).refuse(fmt::format("{}, since args.params_dtype is {}", dtype == type, name_of(dtype)));
    }
  }
}

}  // namespace

void require_consistent_sizes(const Plan& plan) {
  for (const auto compare :
       {compare_with_arguments, compare_with_grid, compare_with_world, compare_with_batch, compare_precision}) {
    where_known([&] { compare(plan); });
  }
}

}  // namespace trainplan::verify
