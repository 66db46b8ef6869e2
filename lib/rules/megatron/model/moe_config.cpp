// TransformerConfig's checks on experts, routers and token dispatchers. Most apply even to a model without experts.

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::moe_config {
namespace {

using architecture::runs_stock_config_checks;

constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__";

/// MindSpeed-LLM changes the values for the length of the checks that have this.
constexpr StackSet k_hidden_by_llm = k_megatron | k_mindspeed;

bool limits_routing_to_groups(Reader& c) {
  return c.on(flag::moe_router_group_topk) && runs_stock_config_checks(c);
}

void check_capacity_with_balancing(Context& c) {
  if (!c.has(flag::moe_expert_capacity_factor)) {
    return;
  }
  if (runs_stock_config_checks(c)) {
    c.require_one_of(flag::moe_expert_capacity_factor, flag::moe_router_load_balancing_type,
                     {"aux_loss", "seq_aux_loss", "none"});
  } else {
    c.require_one_of(flag::moe_expert_capacity_factor, flag::moe_router_load_balancing_type, {"aux_loss", "none"});
  }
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

constexpr Step k_steps[] = {
  Rule{
    .name = "negative-expert-count",
    .moment = Moment::config,
    .why = "The flag counts the experts of each MoE layer, and 0 or no flag makes the model dense.",
    .upstream = k_post_init,
    .upstream_names = "num_moe_experts",
    .bad = "--disable-bias-linear --num-experts -8",
    .good = "--disable-bias-linear --num-experts 8",
    .check =
      [](Context& c) {
        if (c.has(flag::num_experts) && c[flag::num_experts] <= 0) {
          c.report(flag::num_experts, "a layer cannot have {} experts", c[flag::num_experts])
            .fix_by_removing(flag::num_experts)
            .invalidates(flag::num_experts);
        }
      },
  },
  Rule{
    .name = "deepep-without-flex-dispatcher",
    .moment = Moment::config,
    .why = "DeepEP is a back end of the flex token dispatcher, and no other dispatcher can call it.",
    .upstream = k_post_init,
    .upstream_names = "moe_enable_deepep",
    .bad = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --moe-enable-deepep",
    .good = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --moe-enable-deepep "
            "--moe-token-dispatcher-type flex",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_enable_deepep) && runs_stock_config_checks(c)) {
          c.require_one_of(flag::moe_enable_deepep, flag::moe_token_dispatcher_type, {"flex"});
        }
      },
  },
  Rule{
    .name = "flex-dispatcher-with-capacity-padding",
    .moment = Moment::config,
    .why = "The flex dispatcher sends only real tokens, and cannot pad each expert's share to a fixed size.",
    .upstream = k_post_init,
    .upstream_names = "moe_pad_expert_input_to_capacity",
    .bad = "--moe-token-dispatcher-type flex --moe-expert-capacity-factor 1 --moe-pad-expert-input-to-capacity",
    .good = "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 1 --moe-pad-expert-input-to-capacity",
    .check =
      [](Context& c) {
        if (c.is(flag::moe_token_dispatcher_type, "flex") && runs_stock_config_checks(c)) {
          c.require_off(flag::moe_token_dispatcher_type, flag::moe_pad_expert_input_to_capacity);
        }
      },
  },
  Rule{
    .name = "shared-expert-size-not-positive",
    .moment = Moment::config,
    .why = "The size is the width of all the shared experts together. A model without them leaves the flag out.",
    .upstream = k_post_init,
    .upstream_names = "moe_shared_expert_intermediate_size",
    .bad = "--num-experts 8 --disable-bias-linear --moe-shared-expert-intermediate-size 0",
    .good = "--num-experts 8 --disable-bias-linear --moe-shared-expert-intermediate-size 1024",
    .check =
      [](Context& c) {
        constexpr IntFlag k_size = flag::moe_shared_expert_intermediate_size;
        if (c.has(k_size) && c[k_size] <= 0 && runs_stock_config_checks(c)) {
          const IntFlag cause = c.is_given(k_size) || !c.has(flag::n_shared_experts) ? k_size : flag::n_shared_experts;
          c.report(cause, "the shared experts' width must be 1 or more, not {}", c[k_size])
            .fix_by_removing(cause)
            .invalidates(k_size);
        }
      },
  },
  Rule{
    .name = "shared-expert-overlap-needs-alltoall",
    .moment = Moment::config,
    .why = "The shared experts compute while the all-to-all exchange runs, and only that dispatcher calls them then.",
    .upstream = k_post_init,
    .upstream_names = "moe_shared_expert_intermediate_size",
    .bad =
      "--num-experts 8 --disable-bias-linear --moe-shared-expert-intermediate-size 1024 --moe-shared-expert-overlap",
    .good = "--num-experts 8 --disable-bias-linear --moe-shared-expert-intermediate-size 1024 "
            "--moe-shared-expert-overlap --moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_shared_expert_overlap) && c.has(flag::moe_shared_expert_intermediate_size) &&
            runs_stock_config_checks(c)) {
          c.require_one_of(flag::moe_shared_expert_overlap, flag::moe_token_dispatcher_type, {"alltoall"});
        }
      },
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
    .name = "moe-with-linear-bias",
    .moment = Moment::config,
    .stacks = k_hidden_by_llm,
    .why = "Linear layers have a bias by default, and the token dispatchers cannot carry an expert's bias back.",
    .upstream = k_post_init,
    .upstream_names = "add_bias_linear",
    .bad = "--num-experts 8",
    .good = "--num-experts 8 --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.has(flag::num_experts) && runs_stock_config_checks(c)) {
          c.require_off(flag::num_experts, flag::add_bias_linear);
        }
      },
  },
  Rule{
    .name = "alltoall-seq-with-own-expert-tp",
    .moment = Moment::config,
    .why = "This older dispatcher gathers tokens in the dense layers' tensor-parallel group, so the experts must be "
           "split in the same way.",
    .upstream = k_post_init,
    .upstream_names = "expert_tensor_parallel_size",
    .bad = "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall_seq "
           "--expert-tensor-parallel-size 2",
    .good =
      "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall --expert-tensor-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.is(flag::moe_token_dispatcher_type, "alltoall_seq") && runs_stock_config_checks(c) &&
            architecture::expert_tensor_parallel_size(c) != c[flag::tensor_model_parallel_size]) {
          c.report(
             flag::expert_tensor_parallel_size,
             "the alltoall_seq dispatcher needs the same tensor parallelism for experts ({}) as for the rest ({})",
             c[flag::expert_tensor_parallel_size], c[flag::tensor_model_parallel_size])
            .fix(flag::moe_token_dispatcher_type, "alltoall")
            .fix_by_removing(flag::expert_tensor_parallel_size);
        }
      },
  },
  Rule{
    .name = "alltoall-seq-with-permute-fusion",
    .moment = Moment::config,
    // The Ascend stacks bring a fused permutation for this dispatcher, and hide the flag from the check.
    .stacks = k_megatron,
    .why = "This older dispatcher never calls the fused permutation.",
    .upstream = k_post_init,
    .upstream_names = "moe_permute_fusion",
    .bad = "--num-experts 8 --disable-bias-linear --moe-permute-fusion --moe-token-dispatcher-type alltoall_seq",
    .good = "--num-experts 8 --disable-bias-linear --moe-permute-fusion --moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.is(flag::moe_token_dispatcher_type, "alltoall_seq")) {
          c.require_off(flag::moe_token_dispatcher_type, flag::moe_permute_fusion);
        }
      },
  },
  Rule{
    .name = "permute-fusion-not-installed",
    .moment = Moment::config,
    .stacks = k_mindspeed | k_llm,
    .why = "Megatron looks for Transformer Engine's fused permutation, and MindSpeed supplies its own only at level 2.",
    .upstream = k_post_init,
    .upstream_names = "moe_permute_fusion",
    .bad = "--moe-token-dispatcher-type alltoall --moe-permute-fusion --optimization-level 1",
    .good = "--moe-token-dispatcher-type alltoall --moe-permute-fusion --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_permute_fusion)) {
          c.require_at_least(flag::moe_permute_fusion, flag::optimization_level, 2);
        }
      },
  },
  Rule{
    .name = "expert-bias-without-sigmoid",
    .moment = Moment::config,
    .stacks = k_hidden_by_llm,
    .why = "Megatron's router adds the balancing bias only to sigmoid scores.",
    .upstream = k_post_init,
    .upstream_names = "moe_router_enable_expert_bias",
    .bad = "--num-experts 8 --disable-bias-linear --moe-router-enable-expert-bias",
    .good = "--num-experts 8 --disable-bias-linear --moe-router-enable-expert-bias --moe-router-score-function sigmoid",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_router_enable_expert_bias) && runs_stock_config_checks(c)) {
          c.require_one_of(flag::moe_router_enable_expert_bias, flag::moe_router_score_function, {"sigmoid"});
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
  Rule{
    .name = "variable-lengths-with-gathering-dispatcher",
    .moment = Moment::config,
    // Megatron never sets the value, and MindSpeed-LLM hides it. MindSpeed hides it only in dense models.
    .stacks = k_mindspeed,
    .why = "The allgather and alltoall_seq dispatchers gather equal numbers of tokens from all ranks.",
    .upstream = k_post_init,
    .upstream_names = "variable_seq_lengths",
    .bad = "--use-flash-attn --num-experts 8 --disable-bias-linear --variable-seq-lengths",
    .good = "--use-flash-attn --num-experts 8 --disable-bias-linear --variable-seq-lengths "
            "--moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.on(flag::variable_seq_lengths) && c.has(flag::num_experts) && runs_stock_config_checks(c)) {
          c.require_one_of(flag::variable_seq_lengths, flag::moe_token_dispatcher_type, {"alltoall", "flex"});
        }
      },
  },
};

const Registration k_registration({.id = feature::moe_config, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::moe_config
