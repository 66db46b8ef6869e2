// --moe-tp-extend-ep: the tensor-parallel ranks hold different experts, instead of slices of the same ones.

#include "job/layer_roles.hpp"
#include "rules/mindspeed/moe/moe_layer.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::moe_tp_extend_ep {
namespace {

constexpr BoolFlag k_switch = flag::moe_tp_extend_ep;
constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/moe/tp_extend_ep.py:validate_args";
constexpr std::string_view k_routing =
  "MindSpeed:mindspeed/core/transformer/moe/moe_feature/common.py:routing_tp_extend_ep";

void install(Context& c) {
  if (c.is_stack(k_mindspeed)) {
    c.patch("megatron.core.transformer.moe.router.TopKRouter.routing", "routing_tp_extend_ep");
  }
  if (!c.on(flag::moe_alltoall_overlap_comm)) {
    c.patch(k_moe_layer_target, "MindSpeedAlltoAllSEQTptoEpMoELayer");
  }
}

void check_expert_count(Context& c) {
  if (!c.on(k_switch) || !c.has(flag::num_experts)) {
    return;
  }
  const Int experts = c[flag::num_experts];
  const Int expert_ranks = c[flag::expert_model_parallel_size];
  const Int ranks = c[flag::tensor_model_parallel_size] * expert_ranks;
  // Megatron reports experts that EP alone does not divide.
  if (experts % ranks != 0 && experts % expert_ranks == 0) {
    c.report(flag::num_experts, "{} experts cannot be split across {} ranks (TP x EP)", experts, ranks)
      .fix_to_divisor(flag::expert_model_parallel_size, experts)
      .fix_to_divisor(flag::tensor_model_parallel_size, experts / expert_ranks)
      .fix_to_multiple(flag::num_experts, ranks);
  }
}

/// The other MoE layers refuse the flag in their own validators.
bool has_other_dispatcher(Reader& c) {
  return c.on(k_switch) && c.has(flag::num_experts) && !c.is(flag::moe_token_dispatcher_type, "alltoall_seq") &&
         !c.on(flag::moe_alltoall_overlap_comm) && !c.on(flag::moe_alltoall_mc2) && !c.on(flag::moe_fb_overlap);
}

bool splits_routing_twice(Reader& c) {
  // The fused permutation may take the shorter routing, but a recomputed layer has its gradient's shape checked.
  return c.is_stack(k_llm) && c[flag::tensor_model_parallel_size] > 1 &&
         (!c.on(flag::moe_permute_fusion) || recomputes_module(c, "moe")) &&
         (uses_megatron_moe_class(c) || c.is_installed(feature::moe_allgather_overlap_comm));
}

bool routes_experts(Reader& c) {
  return c.is_installed(feature::moe_tp_extend_ep) && c.on(flag::num_experts) && !c.on(flag::use_legacy_models);
}

void check_router_options(Context& c) {
  if (!routes_experts(c)) {
    return;
  }
  const auto report_ignored = [&](Flag option) {
    c.report(option, "{} has no effect in the router of --moe-tp-extend-ep", c.shown(option))
      .also(k_switch)
      .fix_by_removing(k_switch);
  };
  // The bias follows token counts that this router never takes, so it stays 0 under any routing type.
  if (c.on(flag::moe_router_enable_expert_bias)) {
    report_ignored(flag::moe_router_enable_expert_bias);
  }
  if (!c.is(flag::moe_router_load_balancing_type, "none")) {
    return;
  }
  if (c.is(flag::moe_router_score_function, "sigmoid")) {
    report_ignored(flag::moe_router_score_function);
  }
  if (c.on(flag::moe_router_group_topk)) {
    report_ignored(flag::moe_router_group_topk);
  }
  if (c.on(flag::moe_router_topk_scaling_factor) && c[flag::moe_router_topk_scaling_factor] != 1) {
    report_ignored(flag::moe_router_topk_scaling_factor);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rule{
    .name = "tp-extend-ep-without-experts",
    .why = "The validator divides the number of experts, which is None in a dense model, and raises a TypeError.",
    .upstream = k_validator,
    .bad = "--moe-tp-extend-ep --moe-grouped-gemm --moe-permutation-async-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep",
    .check = needs<k_switch, flag::num_experts>,
  },
  Rule{
    .name = "experts-not-divisible-by-tp-ep",
    .why = "With this feature every rank of a tensor-parallel group holds whole experts of its own.",
    .upstream = k_validator,
    .bad = "--num-experts 6 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall_seq "
           "--moe-permutation-async-comm --moe-tp-extend-ep",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall_seq "
            "--moe-permutation-async-comm --moe-tp-extend-ep",
    .check = check_expert_count,
  },
  Rule{
    .name = "tp-extend-ep-without-async-permutation",
    .why = "The validator demands the asynchronous token exchange that the feature's dispatcher is built on.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall_seq --moe-tp-extend-ep",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep",
    .check = needs<k_switch, flag::moe_permutation_async_comm>,
  },
  Rule{
    .name = "tp-extend-ep-without-grouped-gemm",
    .why = "Only the grouped experts can be built without being sliced across tensor-parallel ranks.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep",
    .check = needs<k_switch, flag::moe_grouped_gemm>,
  },
  Rule{
    .name = "tp-extend-ep-with-capacity-factor",
    .why = "The feature's dispatcher neither drops nor pads tokens.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep "
           "--moe-expert-capacity-factor 1.0",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && c.has(flag::moe_expert_capacity_factor)) {
          c.report(flag::moe_expert_capacity_factor,
                   "--moe-tp-extend-ep cannot be used with --moe-expert-capacity-factor")
            .fix_by_removing(flag::moe_expert_capacity_factor);
        }
      },
  },
  Rule{
    .name = "tp-extend-ep-not-installed",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The MoE layer is replaced only for the alltoall_seq dispatcher. With any other the flag passes "
           "validation, and the experts are sliced as usual.",
    .upstream = "MindSpeed:mindspeed/features_manager/moe/tp_extend_ep.py:register_patches",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-permutation-async-comm --moe-tp-extend-ep",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep",
    .check =
      [](Context& c) {
        if (has_other_dispatcher(c) && !splits_routing_twice(c)) {
          c.report(k_switch, "--moe-tp-extend-ep has no effect with the {} dispatcher",
                   c[flag::moe_token_dispatcher_type])
            .missing(flag::moe_token_dispatcher_type)
            .fix(flag::moe_token_dispatcher_type, "alltoall_seq")
            .fix_by_removing(k_switch);
        }
      },
  },
  Rule{
    .name = "tp-extend-ep-splits-routing-twice",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "MindSpeed-LLM's router gathers tokens across tensor-parallel ranks only for alltoall_seq, but splits them "
           "again whenever this flag is on. The routing then covers fewer tokens than the layer holds.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/router.py:topk_router_routing",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall "
           "--moe-permutation-async-comm --moe-tp-extend-ep",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall_seq "
            "--moe-permutation-async-comm --moe-tp-extend-ep",
    .check =
      [](Context& c) {
        if (has_other_dispatcher(c) && splits_routing_twice(c)) {
          c.require_one_of(k_switch, flag::moe_token_dispatcher_type, {"alltoall_seq"});
        }
      },
  },
  Rule{
    .name = "tp-extend-ep-with-seq-aux-loss",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "The feature replaces the routing with a copy of an older Megatron's, which does not know this type and "
           "raises a ValueError.",
    .upstream = k_routing,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep "
           "--moe-router-load-balancing-type seq_aux_loss",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep "
            "--moe-router-load-balancing-type aux_loss",
    .check =
      [](Context& c) {
        if (routes_experts(c) && c.is(flag::moe_router_load_balancing_type, "seq_aux_loss")) {
          c.require_one_of(k_switch, flag::moe_router_load_balancing_type, {"aux_loss", "sinkhorn", "none"});
        }
      },
  },
  Rule{
    .name = "tp-extend-ep-drops-router-option",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_mindspeed,
    .why = "The feature replaces the routing with a copy of an older Megatron's. It never updates the expert bias, "
           "and without a balancing loss it also leaves out sigmoid scores, groups and the scaling factor.",
    .upstream = k_routing,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep "
           "--moe-router-score-function sigmoid --moe-router-load-balancing-type none",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep "
            "--moe-router-score-function sigmoid",
    .check = check_router_options,
  },
  Rule{
    .name = "tp-extend-ep-with-cpu-initialization",
    .moment = Moment::train,
    .before = release::mindspeed(26, 1),
    .when = "while the model is built",
    .why = "The experts are built as if their tensor-parallel group had one rank, but keep their own number in it. "
           "Every rank but the first then finds no slice to copy from the host.",
    .upstream =
      "MindSpeed:mindspeed/core/transformer/moe/moe_feature/tp_extend_ep/experts.py:TpExtendEpGmmExpertsImpl.__init__",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --tensor-model-parallel-size 2 "
           "--sequence-parallel --moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm "
           "--moe-tp-extend-ep --use-cpu-initialization",
    .good =
      "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --tensor-model-parallel-size 2 "
      "--sequence-parallel --moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-tp-extend-ep",
    .check =
      [](Context& c) {
        if (c.on(flag::use_cpu_initialization) && c.on(flag::perform_initialization) && routes_experts(c) &&
            c[flag::tensor_model_parallel_size] > 1 && c.on(flag::moe_grouped_gemm) &&
            architecture::has_moe_layers(c)) {
          c.require_off(k_switch, flag::use_cpu_initialization);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::moe_tp_extend_ep,
  .is_installed = [](Reader& c) { return is_enabled_by(c, k_switch) && is_dispatcher_given(c, {"alltoall_seq"}); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::moe_tp_extend_ep
