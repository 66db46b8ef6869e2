// What fails when the first tokens are routed to experts.

#include "base/number.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::moe_routing {
namespace {

using architecture::has_moe_layers;

constexpr std::string_view k_first_step = "in the first step";
constexpr std::string_view k_topk = "Megatron-LM:megatron/core/transformer/moe/moe_utils.py:topk_softmax_with_capacity";

/// MindSpeed-LLM's zero experts are choices for the router too.
Int router_choices(Reader& c) {
  return c[flag::num_experts] + c.value_or(flag::num_zero_experts, 0);
}

/// Whether the router picks with the routine that knows groups and capacity.
bool uses_megatron_topk(Reader& c) {
  return has_moe_layers(c) && c.is_one_of(flag::moe_router_load_balancing_type, {"aux_loss", "seq_aux_loss", "none"}) &&
         !(c.is_stack(k_mindspeed) && c.on(flag::fix_router));
}

void check_topk_in_groups(Context& c) {
  if (!c.on(flag::moe_router_group_topk) || !c.on(flag::moe_router_num_groups) || !uses_megatron_topk(c)) {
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

void check_balancing_loss(Context& c) {
  constexpr TextFlag k_type = flag::moe_router_load_balancing_type;
  if (!c.is_given(k_type) || !has_moe_layers(c)) {
    return;
  }
  if (c.is(k_type, "none")) {
    // MindSpeed-LLM's --seq-aux adds a loss of its own to this router.
    if (c.on(flag::moe_aux_loss_coeff) && !c.on(flag::seq_aux)) {
      c.report(flag::moe_aux_loss_coeff, "{} has no effect with {}", c.shown(flag::moe_aux_loss_coeff), c.shown(k_type))
        .fix_by_removing(flag::moe_aux_loss_coeff);
    }
  } else if (c.is_one_of(k_type, {"aux_loss", "seq_aux_loss"}) && !c.is_given(flag::moe_aux_loss_coeff)) {
    c.report(k_type, "{} adds no loss, because --moe-aux-loss-coeff is 0 by default", c.shown(k_type))
      .missing(flag::moe_aux_loss_coeff)
      .help("add --moe-aux-loss-coeff, such as 0.01");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "moe-tensor-parallel-without-sequence-parallel",
    .moment = Moment::train,
    .when = k_first_step,
    .why = "Every tensor-parallel rank would route the same tokens, so the MoE layer refuses to train. Validation "
           "checks this only with expert parallelism.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_layer.py:MoELayer.forward",
    .bad = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2",
    .good = "--num-experts 8 --disable-bias-linear --tensor-model-parallel-size 2 --sequence-parallel",
    .check =
      [](Context& c) {
        if (c.on(flag::num_experts) && !c.on(flag::sequence_parallel) && c[flag::tensor_model_parallel_size] > 1 &&
            c[flag::expert_model_parallel_size] == 1 && !c.on(flag::tp_2d) && !c.on(flag::skip_train) &&
            architecture::has_stock_moe_layers(c)) {
          c.report(flag::tensor_model_parallel_size, "training experts with {} needs --sequence-parallel",
                   c.shown(flag::tensor_model_parallel_size))
            .missing(flag::sequence_parallel)
            .fix(flag::sequence_parallel, true);
        }
      },
  },
  Rule{
    .name = "router-topk-out-of-range",
    .moment = Moment::train,
    .when = k_first_step,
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
  },
  Rule{
    .name = "router-topk-exceeds-chosen-groups",
    .moment = Moment::train,
    .when = k_first_step,
    .why = "A group is scored by its best top-k / group-top-k experts, so it must have that many.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/moe_utils.py:group_limited_topk",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-topk 4 --moe-router-num-groups 4 "
           "--moe-router-group-topk 1",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-topk 4 --moe-router-num-groups 4 "
            "--moe-router-group-topk 2",
    .check = check_topk_in_groups,
  },
  Rule{
    .name = "expert-capacity-exceeds-tokens",
    .moment = Moment::train,
    .when = k_first_step,
    .why = "Each expert keeps its best tokens up to the capacity with torch.topk, which cannot return more than it is "
           "given.",
    .upstream = k_topk,
    .bad = "--num-experts 4 --disable-bias-linear --moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 3",
    .good = "--num-experts 4 --disable-bias-linear --moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 2",
    .check = check_capacity,
  },
  Rule{
    .name = "sinkhorn-with-aux-loss",
    .moment = Moment::train,
    .when = k_first_step,
    .why = "Sinkhorn routing balances the experts by itself, and computes no auxiliary loss to weigh.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/router.py:TopKRouter.sinkhorn_load_balancing",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type sinkhorn --moe-aux-loss-coeff 0.01",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type sinkhorn",
    .check =
      [](Context& c) {
        if (c.is(flag::moe_router_load_balancing_type, "sinkhorn") && has_moe_layers(c)) {
          c.require_off(flag::moe_router_load_balancing_type, flag::moe_aux_loss_coeff);
        }
      },
  },
  Rule{
    .name = "balancing-loss-half-given",
    .severity = Severity::warning,
    .moment = Moment::train,
    .when = "in every step",
    .why = "An auxiliary loss takes both a type of balancing and a weight above 0. Either alone does nothing.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/router.py:TopKRouter.apply_load_balancing_loss",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss --moe-aux-loss-coeff 0.01",
    .check = check_balancing_loss,
  },
};

const Registration k_registration(part::moe_routing, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_routing
