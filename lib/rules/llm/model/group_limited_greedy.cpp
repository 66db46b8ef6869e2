// MindSpeed-LLM's group_limited_greedy routing, which sends a token to the experts of a few groups only.

#include "rules/mindspeed/moe/moe_layer.hpp"

namespace trainplan::features::group_limited_greedy {
namespace {

constexpr TextFlag k_type = flag::moe_router_load_balancing_type;
constexpr std::string_view k_validator = "MindSpeed-LLM:mindspeed_llm/features_manager/moe/moe_router.py:validate_args";
constexpr std::string_view k_layer = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/moe_layer.py:moe_layer_forward";

bool limits_groups(Reader& c) {
  return c.is(k_type, "group_limited_greedy");
}

bool logs_group_losses(Reader& c) {
  return limits_groups(c) && c.replacement_of(k_moe_forward_target) == "moe_layer_forward" &&
         uses_megatron_moe_class(c);
}

void check_group_count(Context& c) {
  if (limits_groups(c) && c.has(flag::moe_router_group_topk) &&
      c[flag::moe_router_group_topk] >= c[flag::expert_model_parallel_size]) {
    c.report(flag::moe_router_group_topk, "{} must be below the expert-parallel size of {}",
             c.shown(flag::moe_router_group_topk), c[flag::expert_model_parallel_size])
      .also(flag::expert_model_parallel_size)
      .missing(flag::expert_model_parallel_size)
      .fix_by_search(flag::expert_model_parallel_size)
      .fix_by_search(flag::moe_router_group_topk);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "group-limited-greedy-incomplete",
    .why = "This routing keeps the best few groups of experts and scales their scores, and neither number has a "
           "default.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-router-load-balancing-type group_limited_greedy",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 "
            "--moe-router-group-topk 1 --moe-router-topk-scaling-factor 1 --moe-aux-loss-coeff 0.01 --eval-iters 0",
    .check =
      [](Context& c) {
        if (!limits_groups(c)) {
          return;
        }
        for (const Flag needed :
             std::initializer_list<Flag>{flag::moe_router_group_topk, flag::moe_router_topk_scaling_factor}) {
          if (!c.has(needed)) {
            c.report(k_type, "group_limited_greedy routing needs {}", c.spelling(needed))
              .missing(needed)
              .help(fmt::format("add {}", c.spelling(needed)));
          }
        }
      },
  },
  Rule{
    .name = "group-limited-greedy-keeps-every-rank",
    .why = "The routing exists to send a token to fewer than all expert-parallel ranks. The validator compares with "
           "EP even when --moe-router-num-groups is given.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 --moe-router-group-topk 2 "
           "--moe-router-topk-scaling-factor 1 --moe-aux-loss-coeff 0.01",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 "
            "--moe-router-group-topk 1 --moe-router-topk-scaling-factor 1 --moe-aux-loss-coeff 0.01 --eval-iters 0",
    .check = check_group_count,
  },
  Rule{
    .name = "group-limited-greedy-without-aux-loss",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The MoE layer always logs this routing's expert-level loss. With a coefficient of 0, the default, that "
           "loss is never computed, and reading it raises an AttributeError.",
    .upstream = k_layer,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 --moe-router-group-topk 1 "
           "--moe-router-topk-scaling-factor 1",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 "
            "--moe-router-group-topk 1 --moe-router-topk-scaling-factor 1 --moe-aux-loss-coeff 0.01 --eval-iters 0",
    .check =
      [](Context& c) {
        if (logs_group_losses(c) && c[flag::moe_aux_loss_coeff] <= 0) {
          c.report(k_type, "group_limited_greedy routing needs --moe-aux-loss-coeff above 0")
            .missing(flag::moe_aux_loss_coeff)
            .fix(flag::moe_aux_loss_coeff, 0.001);
        }
      },
  },
  Rule{
    .name = "group-limited-greedy-with-micro-batch",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The routing takes all tokens of a microbatch for one sequence, and multiplies them by the micro batch "
           "size once more. Its mask then does not fit the scores.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/router.py:group_limited_greedy_topKgating",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 --moe-router-group-topk 1 "
           "--moe-router-topk-scaling-factor 1 --moe-aux-loss-coeff 0.01 --eval-iters 0 --micro-batch-size 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 --moe-router-group-topk 1 "
            "--moe-router-topk-scaling-factor 1 --moe-aux-loss-coeff 0.01 --eval-iters 0 --micro-batch-size 1",
    .check =
      [](Context& c) {
        if (limits_groups(c) && c.on(flag::num_experts) && !c.on(flag::use_legacy_models)) {
          c.require_equal(k_type, flag::micro_batch_size, 1);
        }
      },
  },
  Rule{
    .name = "group-limited-greedy-with-evaluation",
    .moment = Moment::train,
    .during = During::evaluation,
    .why = "The routing computes no loss during evaluation. The MoE layer logs it all the same, and raises an "
           "AttributeError on None.",
    .upstream = k_layer,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 --moe-router-group-topk 1 "
           "--moe-router-topk-scaling-factor 1 --moe-aux-loss-coeff 0.01 --eval-iters 10",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-router-load-balancing-type group_limited_greedy --moe-router-num-groups 2 --moe-router-group-topk 1 "
            "--moe-router-topk-scaling-factor 1 --moe-aux-loss-coeff 0.01 --eval-iters 0",
    .check =
      [](Context& c) {
        if (logs_group_losses(c)) {
          c.report(k_type, "group_limited_greedy routing cannot be evaluated, and --eval-iters is {}",
                   c[flag::eval_iters])
            .also(flag::eval_iters)
            .fix(flag::eval_iters, 0);
        }
      },
  },
};

const Registration k_registration(part::group_limited_greedy, k_steps);

}  // namespace
}  // namespace trainplan::features::group_limited_greedy
