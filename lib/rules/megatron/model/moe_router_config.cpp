// TransformerConfig's checks on the router. Most apply even to a model without experts.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/routing.hpp"

namespace trainplan::features::moe_router_config {
namespace {

using architecture::runs_stock_config_checks;

constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__";

/// MindSpeed-LLM changes the values for the length of the checks that have this.
constexpr StackSet k_hidden_by_llm = k_megatron | k_mindspeed;

bool limits_routing_to_groups(Reader& c) {
  return c.on(flag::moe_router_group_topk) && runs_stock_config_checks(c);
}

void check_groups_divide_experts(Context& c) {
  if (!limits_routing_to_groups(c) || !c.on(flag::moe_router_num_groups)) {
    return;
  }
  if (c.has(flag::num_experts)) {
    c.require_multiple(flag::num_experts, flag::moe_router_num_groups);
  } else {
    c.require_on(flag::moe_router_group_topk, flag::num_experts);
  }
}

void check_weight_count(Context& c) {
  const std::size_t types = routing::balancing_types(c).size();
  if (types < 2) {
    return;
  }
  if (const std::vector<double> weights = routing::loss_weights(c); weights.size() != types) {
    Finding& finding = c.report(flag::moe_aux_loss_coeff,
                                "{} kinds of balancing need {} values of --moe-aux-loss-coeff, not {}", types, types,
                                c.is_given(flag::moe_aux_loss_coeff) ? weights.size() : 0);
    finding.help("give one weight for each kind, in the same order").invalidates(flag::moe_aux_loss_coeff);
  }
}

void check_capacity_with_balancing(Context& c) {
  constexpr RealFlag k_factor = flag::moe_expert_capacity_factor;
  constexpr TextFlag k_type = flag::moe_router_load_balancing_type;
  if (!c.has(k_factor)) {
    return;
  }
  if (!runs_stock_config_checks(c)) {
    c.require_one_of(k_factor, k_type, {"aux_loss", "none"});
  } else if (!c.is_since(release::megatron(0, 14))) {
    c.require_one_of(k_factor, k_type, {"aux_loss", "seq_aux_loss", "none"});
  } else {
    for (const std::string_view type : routing::balancing_types(c)) {
      if (type != "none" && !type.ends_with("aux_loss")) {
        c.report(k_type, "{} cannot be used with the balancing type {}", c.shown(k_factor), type)
          .fix(k_type, Value::List{"aux_loss"})
          .fix_by_removing(k_factor);
        return;
      }
    }
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "balancing-types-and-weights-differ",
    .moment = Moment::config,
    .since = release::megatron(0, 14),
    .why = "Each kind of balancing loss takes the weight that has its place in the list.",
    .upstream = k_post_init,
    .upstream_names = "moe_aux_loss_coeff",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss seq_aux_loss "
           "--moe-aux-loss-coeff 0.01",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-load-balancing-type aux_loss seq_aux_loss "
            "--moe-aux-loss-coeff 0.01 0.001",
    .check = check_weight_count,
  },
  Rule{
    .name = "expert-capacity-with-other-balancing",
    .moment = Moment::config,
    .why = "Tokens beyond an expert's capacity are dropped by the top-k routine, which only some routers use.",
    .upstream = k_post_init,
    .upstream_names = "moe_expert_capacity_factor",
    .bad = "--num-experts 8 --disable-bias-linear --moe-expert-capacity-factor 1 "
           "--moe-router-load-balancing-type sinkhorn --moe-token-dispatcher-type alltoall",
    .good = "--num-experts 8 --disable-bias-linear --moe-expert-capacity-factor 1 "
            "--moe-router-load-balancing-type aux_loss --moe-token-dispatcher-type alltoall",
    .check = check_capacity_with_balancing,
  },
  Rule{
    .name = "capacity-padding-without-capacity",
    .moment = Moment::config,
    .why = "There is no size to pad to without a capacity factor, and a negative factor counts as none.",
    .upstream = k_post_init,
    .upstream_names = "moe_pad_expert_input_to_capacity",
    .bad = "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall "
           "--moe-pad-expert-input-to-capacity",
    .good = "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall "
            "--moe-pad-expert-input-to-capacity --moe-expert-capacity-factor 1",
    .check =
      [](Context& c) {
        constexpr RealFlag k_factor = flag::moe_expert_capacity_factor;
        if (c.on(flag::moe_pad_expert_input_to_capacity) && (!c.has(k_factor) || c[k_factor] < 0)) {
          c.report(flag::moe_pad_expert_input_to_capacity,
                   "--moe-pad-expert-input-to-capacity needs a --moe-expert-capacity-factor of 0 or more")
            .missing(k_factor)
            .fix(k_factor, 1.0)
            .fix_by_removing(flag::moe_pad_expert_input_to_capacity);
        }
      },
  },
  Rule{
    .name = "expert-bias-without-sigmoid",
    .moment = Moment::config,
    .stacks = k_hidden_by_llm,
    .why = "Megatron's router adds the balancing bias only to sigmoid scores, and from 0.18 to sqrtsoftplus ones.",
    .upstream = k_post_init,
    .upstream_names = "moe_router_enable_expert_bias",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-enable-expert-bias",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-enable-expert-bias --moe-router-score-function sigmoid",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_router_enable_expert_bias) && runs_stock_config_checks(c)) {
          if (c.is_since(release::megatron(0, 18))) {
            c.require_one_of(flag::moe_router_enable_expert_bias, flag::moe_router_score_function,
                             {"sigmoid", "sqrtsoftplus"});
          } else {
            c.require_one_of(flag::moe_router_enable_expert_bias, flag::moe_router_score_function, {"sigmoid"});
          }
        }
      },
  },
  Rule{
    .name = "top-1-routing-without-pre-softmax",
    .moment = Moment::config,
    .stacks = k_hidden_by_llm,
    .why = "A softmax over the one chosen expert is always 1, so the router would get no gradient.",
    .upstream = k_post_init,
    .upstream_names = "moe_router_pre_softmax",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-topk 1",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-topk 1 --moe-router-pre-softmax",
    .check =
      [](Context& c) {
        if (c[flag::moe_router_topk] == 1 && c.is(flag::moe_router_score_function, "softmax") &&
            !c.is(flag::moe_router_load_balancing_type, "sinkhorn") && runs_stock_config_checks(c)) {
          c.require_on(flag::moe_router_topk, flag::moe_router_pre_softmax);
        }
      },
  },
  Rule{
    .name = "router-group-topk-without-groups",
    .moment = Moment::config,
    .why = "The router first picks groups of experts, and the number of groups has no default.",
    .upstream = k_post_init,
    .upstream_names = "moe_router_group_topk",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-group-topk 2",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-group-topk 2 --moe-router-num-groups 4",
    .check =
      [](Context& c) {
        if (limits_routing_to_groups(c) && !c.on(flag::moe_router_num_groups)) {
          c.report(flag::moe_router_group_topk, "{} needs a --moe-router-num-groups of 1 or more",
                   c.shown(flag::moe_router_group_topk))
            .missing(flag::moe_router_num_groups)
            .fix_by_removing(flag::moe_router_group_topk);
        }
      },
  },
  Rule{
    .name = "experts-not-divisible-by-router-groups",
    .moment = Moment::config,
    .why = "Group-limited routing cuts the experts into groups of one size.",
    .upstream = k_post_init,
    .upstream_names = "moe_router_group_topk",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-group-topk 2 --moe-router-num-groups 3",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-group-topk 2 --moe-router-num-groups 4",
    .check = check_groups_divide_experts,
  },
  Rule{
    .name = "router-group-topk-exceeds-groups",
    .moment = Moment::config,
    .why = "A token cannot be sent to more groups of experts than there are.",
    .upstream = k_post_init,
    .upstream_names = "moe_router_group_topk",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-group-topk 4 --moe-router-num-groups 2",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-group-topk 2 --moe-router-num-groups 2",
    .check =
      [](Context& c) {
        if (limits_routing_to_groups(c) && c.on(flag::moe_router_num_groups) &&
            c[flag::moe_router_group_topk] > c[flag::moe_router_num_groups]) {
          c.report(flag::moe_router_group_topk, "the router cannot pick {} of {} expert groups",
                   c[flag::moe_router_group_topk], c[flag::moe_router_num_groups])
            .fix(flag::moe_router_group_topk, c[flag::moe_router_num_groups]);
        }
      },
  },
};

const Registration k_registration(part::moe_router_config, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_router_config
