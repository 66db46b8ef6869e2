// The ways to balance tokens over the experts, and the weights of their losses.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/routing.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_balancing {
namespace {

using architecture::has_moe_layers;

constexpr std::string_view k_weight_of =
  "Megatron-LM:megatron/core/transformer/moe/router.py:TopKRouter.get_aux_loss_coeff";
constexpr TextFlag k_type = flag::moe_router_load_balancing_type;

void check_balancing_loss(Context& c) {
  if (!c.is_given(k_type) || !has_moe_layers(c)) {
    return;
  }
  if (c.is_one_of(k_type, {"none", "quantile_balancing"})) {
    // MindSpeed-LLM's --seq-aux adds a loss of its own to this router.
    if (c.on(flag::moe_aux_loss_coeff) && !c.on(flag::seq_aux)) {
      c.report(flag::moe_aux_loss_coeff, "{} has no effect with {}", c.shown(flag::moe_aux_loss_coeff), c.shown(k_type))
        .fix_by_removing(flag::moe_aux_loss_coeff);
    }
  } else if (c.is_one_of(k_type, {"aux_loss", "seq_aux_loss", "global_aux_loss"}) &&
             !c.is_given(flag::moe_aux_loss_coeff)) {
    c.report(k_type, "{} adds no loss, because --moe-aux-loss-coeff is 0 by default", c.shown(k_type))
      .missing(flag::moe_aux_loss_coeff)
      .help("add --moe-aux-loss-coeff, such as 0.01");
  }
}

void require_one_weight(Context& c) {
  if (const std::vector<double> weights = routing::loss_weights(c); weights.size() > 1 && has_moe_layers(c)) {
    c.report(flag::moe_aux_loss_coeff, "{} takes one value of --moe-aux-loss-coeff, not {}", c.shown(k_type),
             weights.size())
      .missing(k_type)
      .fix(flag::moe_aux_loss_coeff, Value::List{weights.front()});
  }
}

void check_routers_in_list(Context& c) {
  const std::vector<std::string_view> types = routing::balancing_types(c);
  for (const std::string_view router : {"sinkhorn", "quantile_balancing"}) {
    if (types.size() > 1 && std::ranges::count(types, router) > 0 && has_moe_layers(c)) {
      c.report(k_type, "{} has no effect in a list of balancing types", router)
        .help("give it alone, or take it and its weight out");
    }
  }
}

void check_quantile_balancing(Context& c) {
  if (!c.is(k_type, "quantile_balancing") || !has_moe_layers(c)) {
    return;
  }
  c.require_off(k_type, flag::moe_router_fusion);
  if (c.has(flag::moe_router_num_groups) || c.has(flag::moe_router_group_topk)) {
    const Flag groups = c.has(flag::moe_router_num_groups) ? flag::moe_router_num_groups : flag::moe_router_group_topk;
    c.report(groups, "{} cannot be used with {}", c.shown(k_type), c.spelling(groups))
      .fix({Edit(flag::moe_router_num_groups, Value()), Edit(flag::moe_router_group_topk, Value())});
  }
}

constexpr Rule k_half_given{
  .name = "balancing-loss-half-given",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::training,
  .before = release::megatron(0, 14),
  .when = "in every step",
  .why = "An auxiliary loss takes both a type of balancing and a weight above 0. Either alone does nothing.",
  .upstream = "Megatron-LM:megatron/core/transformer/moe/router.py:TopKRouter.apply_load_balancing_loss",
  .bad = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss",
  .good = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss --moe-aux-loss-coeff 0.01",
  .check = check_balancing_loss,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "sinkhorn-with-aux-loss",
    .moment = Moment::train,
    .during = During::forward,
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
  k_half_given,
  variant_of(k_half_given, {.since = release::megatron(0, 14), .upstream = k_weight_of}),
  Rule{
    .name = "global-balancing-with-several-weights",
    .moment = Moment::model,
    .since = release::megatron(0, 15),
    .why = "With one kind of balancing, the router takes the whole list for its weight, and compares it with 0 as it "
           "is built.",
    .upstream = k_weight_of,
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type global_aux_loss "
           "--moe-aux-loss-coeff 0.01 0.001",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type global_aux_loss "
            "--moe-aux-loss-coeff 0.01",
    .check =
      [](Context& c) {
        if (c.is(k_type, "global_aux_loss")) {
          require_one_weight(c);
        }
      },
  },
  Rule{
    .name = "one-balancing-type-with-several-weights",
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 14),
    .why =
      "With one kind of balancing, the router takes the whole list for its weight, and Python stops with a TypeError.",
    .upstream = k_weight_of,
    .bad = "--num-experts 8 --disable-bias-linear --moe-aux-loss-coeff 0.01 0.001",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss seq_aux_loss "
            "--moe-aux-loss-coeff 0.01 0.001",
    .check =
      [](Context& c) {
        if (c.is_one_of(k_type, {"aux_loss", "seq_aux_loss"})) {
          require_one_weight(c);
        }
      },
  },
  Rule{
    .name = "router-among-balancing-losses",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .since = release::megatron(0, 14),
    .when = "in every step",
    .why = "A list combines auxiliary losses. Sinkhorn and quantile balancing are routers, which are chosen only when "
           "they stand alone.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/router.py:TopKRouter.routing",
    .upstream_names = "routing_type",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss sinkhorn "
           "--moe-aux-loss-coeff 0.01 0",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss seq_aux_loss "
            "--moe-aux-loss-coeff 0.01 0.001",
    .check = check_routers_in_list,
  },
  Rule{
    .name = "quantile-balancing-unsupported",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 19),
    .why = "Quantile balancing picks from all the experts with a routine of its own, which is not fused.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/router.py:TopKRouter.quantile_balancing",
    .upstream_names = "moe_router_fusion moe_router_num_groups",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type quantile_balancing "
           "--moe-router-num-groups 4 --moe-router-group-topk 2",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type quantile_balancing",
    .check = check_quantile_balancing,
  },
};

const Registration k_registration(part::moe_balancing, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_balancing
