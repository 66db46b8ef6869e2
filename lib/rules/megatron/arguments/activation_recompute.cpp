// What validation demands of the recompute flags.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::activation_recompute {
namespace {

constexpr Step k_steps[] = {
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::recompute_granularity},
    .because = "--recompute-activations means selective recompute",
    .apply =
      [](Context& c) {
        if (c.on(flag::recompute_activations)) {
          c.set(flag::recompute_granularity, "selective");
        }
      },
  },
  Rule{
    .name = "distributed-activations-without-tp",
    .moment = Moment::arguments,
    .why = "The saved inputs are split across the tensor-parallel ranks, so there must be more than one.",
    .upstream = k_validate_args,
    .upstream_names = "distribute_saved_activations",
    .bad =
      "--distribute-saved-activations --recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .good = "--distribute-saved-activations --recompute-granularity full --recompute-method uniform "
            "--recompute-num-layers 1 --tensor-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.on(flag::distribute_saved_activations)) {
          c.require_at_least(flag::distribute_saved_activations, flag::tensor_model_parallel_size, 2);
        }
      },
  },
  Rule{
    .name = "distributed-activations-without-full-recompute",
    .moment = Moment::arguments,
    .why = "What is split is the input that full recompute saves for each group of layers.",
    .upstream = k_validate_args,
    .upstream_names = "distribute_saved_activations",
    .bad = "--distribute-saved-activations --tensor-model-parallel-size 2",
    .good = "--distribute-saved-activations --recompute-granularity full --recompute-method uniform "
            "--recompute-num-layers 1 --tensor-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (!c.on(flag::distribute_saved_activations)) {
          return;
        }
        c.require_one_of(flag::distribute_saved_activations, flag::recompute_granularity, {"full"});
        if (c.is(flag::recompute_granularity, "full") && !c.has(flag::recompute_method)) {
          c.require_one_of(flag::distribute_saved_activations, flag::recompute_method, {"uniform", "block"});
        }
      },
  },
  Rule{
    .name = "recompute-method-with-selective",
    .moment = Moment::arguments,
    .why = "The method chooses which whole layers to recompute, and selective recompute works inside every layer.",
    .upstream = k_validate_args,
    .upstream_names = "recompute_method",
    .bad = "--recompute-granularity selective --recompute-method block",
    .good = "--recompute-granularity selective",
    .check =
      [](Context& c) {
        if (c.has(flag::recompute_method) && c.is(flag::recompute_granularity, "selective")) {
          c.report(flag::recompute_method, "{} cannot be used with selective recompute",
                   c.shown(flag::recompute_method))
            .fix_by_removing(flag::recompute_method);
        }
      },
  },
};

const Registration k_registration({.id = feature::activation_recompute, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::activation_recompute
