// What fails when the first tokens are routed to experts.

#include "base/number.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_routing {
namespace {

using architecture::has_moe_layers;

constexpr std::string_view k_topk = "Megatron-LM:megatron/core/transformer/moe/moe_utils.py:topk_softmax_with_capacity";

/// MindSpeed-LLM's zero experts are choices for the router too.
Int router_choices(Reader& c) {
  return c[flag::num_experts] + c.value_or(flag::num_zero_experts, 0);
}

/// Whether the router picks with the routine that knows groups and capacity.
bool uses_megatron_topk(Reader& c) {
  constexpr TextFlag k_type = flag::moe_router_load_balancing_type;
  if (c.is_since(release::megatron(0, 14))) {
    return has_moe_layers(c) && !c.is_one_of(k_type, {"sinkhorn", "quantile_balancing"});
  }
  return has_moe_layers(c) && c.is_one_of(k_type, {"aux_loss", "seq_aux_loss", "none"}) &&
         !(c.is_stack(k_mindspeed) && c.on(flag::fix_router));
}

void check_topk_in_groups(Context& c) {
  if (!c.on(flag::moe_router_group_topk) || !c.on(flag::moe_router_num_groups) || c.on(flag::moe_router_fusion) ||
      !uses_megatron_topk(c)) {
    return;
  }
  const Int topk = c[flag::moe_router_topk];
  const Int groups = c[flag::moe_router_group_topk];
  const Int group_size = router_choices(c) / c[flag::moe_router_num_groups];
  if (groups > 0 && topk <= router_choices(c) && topk / groups > group_size) {
    c.report(flag::moe_router_topk, "the router cannot pick {} experts from {} of its groups of {}", topk, groups,
             group_size)
      .fix(flag::moe_router_group_topk, round_up(topk, group_size) / group_size)
      .fix(flag::moe_router_topk, groups * group_size);
  }
}

void check_capacity(Context& c) {
  if (!c.on(flag::moe_expert_capacity_factor) || !uses_megatron_topk(c) || c[flag::moe_router_topk] < 1 ||
      c[flag::moe_router_topk] > router_choices(c)) {
    return;
  }
  const double most = router_choices(c).real() / c[flag::moe_router_topk].real();
  if (c[flag::moe_expert_capacity_factor] > most) {
    c.report(flag::moe_expert_capacity_factor, "{} gives each expert room for more tokens than there are",
             c.shown(flag::moe_expert_capacity_factor))
      .note(fmt::format("at {}, the experts over the top-k, no token is dropped any more", format_float(most)))
      .fix_by_removing(flag::moe_expert_capacity_factor)
      .fix(flag::moe_expert_capacity_factor, most);
  }
}

constexpr Rule k_topk_range{
  .name = "router-topk-out-of-range",
  .moment = Moment::train,
  .during = During::forward,
  .before = release::megatron(0, 14),
  .why = "Each token goes to this many different experts, and the default is 2.",
  .upstream = k_topk,
  .bad = "--num-experts 4 --disable-bias-linear --moe-router-topk 8",
  .good = "--num-experts 4 --disable-bias-linear --moe-router-topk 4",
  .check =
    [](Context& c) {
      if (has_moe_layers(c) && (c[flag::moe_router_topk] < 0 || c[flag::moe_router_topk] > router_choices(c))) {
        c.report(flag::moe_router_topk, "the router cannot pick {} of {} experts", c[flag::moe_router_topk],
                 router_choices(c))
          .fix_by_search(flag::moe_router_topk);
      }
    },
};

constexpr Rule k_capacity{
  .name = "expert-capacity-exceeds-tokens",
  .moment = Moment::train,
  .during = During::forward,
  .before = release::megatron(0, 14),
  .why =
    "Each expert keeps its best tokens up to the capacity with torch.topk, which cannot return more than it is "
    "given.",
  .upstream = k_topk,
  .bad = "--num-experts 4 --disable-bias-linear --moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 3",
  .good = "--num-experts 4 --disable-bias-linear --moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 2",
  .check = check_capacity,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "moe-tensor-parallel-without-sequence-parallel",
    .moment = Moment::train,
    .during = During::training,
    .why = "Every tensor-parallel rank would route the same tokens, so the MoE layer refuses to train. Validation "
           "checks this only with expert parallelism, and from 0.16 not at all.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_layer.py:MoELayer.forward",
    .bad = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2",
    .good = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel",
    .check =
      [](Context& c) {
        if (c.on(flag::num_experts) && !c.on(flag::sequence_parallel) && c[flag::tensor_model_parallel_size] > 1 &&
            (c.is_since(release::megatron(0, 16)) || c[flag::expert_model_parallel_size] == 1) && !c.on(flag::tp_2d) &&
            (architecture::has_stock_moe_layers(c) ||
             (architecture::has_moe_layers(c) && architecture::spreads_experts_over_tp(c) &&
              !c.on(flag::moe_alltoall_overlap_comm)))) {
          c.report(flag::tensor_model_parallel_size, "training experts with {} needs --sequence-parallel",
                   c.shown(flag::tensor_model_parallel_size))
            .missing(flag::sequence_parallel)
            .fix(flag::sequence_parallel, true);
        }
      },
  },
  k_topk_range,
  variant_of(k_topk_range,
             {.since = release::megatron(0, 14),
              .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_utils.py:topk_routing_with_score_function"}),
  Rule{
    .name = "router-topk-exceeds-chosen-groups",
    .moment = Moment::train,
    .during = During::forward,
    .why = "A group is scored by its best top-k / group-top-k experts, so it must have that many.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_utils.py:group_limited_topk",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-topk 4 --moe-router-num-groups 4 "
           "--moe-router-group-topk 1",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-topk 4 --moe-router-num-groups 4 "
            "--moe-router-group-topk 2",
    .check = check_topk_in_groups,
  },
  k_capacity,
  variant_of(k_capacity,
             {.since = release::megatron(0, 14),
              .before = release::megatron(0, 16),
              .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_utils.py:apply_router_token_dropping"}),
  Rule{
    .name = "scores-on-input-with-several-experts",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 13),
    .why = "Scaling a token before its expert, and not after, is implemented only for one expert per token.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:SequentialMLP.forward",
    .upstream_names = "moe_apply_probs_on_input",
    .bad = "--num-experts 8 --disable-bias-linear --moe-apply-probs-on-input",
    .good =
      "--num-experts 8 --disable-bias-linear --moe-apply-probs-on-input --moe-router-topk 1 --moe-router-pre-softmax",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_apply_probs_on_input) && has_moe_layers(c)) {
          c.require_equal(flag::moe_apply_probs_on_input, flag::moe_router_topk, 1);
        }
      },
  },
};

const Registration k_registration(part::moe_routing, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_routing
