// --moe-alltoall-mc2: the token exchange and the experts' matrix multiplication in one kernel.

#include "job/architecture.hpp"
#include "rules/mindspeed/moe/moe_layer.hpp"
#include "rules/two_flag_checks.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_alltoall_mc2 {
namespace {

constexpr BoolFlag k_switch = flag::moe_alltoall_mc2;
constexpr TextFlag k_dispatcher = flag::moe_token_dispatcher_type;
constexpr IntFlag k_shared_width = flag::moe_shared_expert_intermediate_size;
constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/moe/moe_alltoall_mc2.py:validate_args";

void check_other_layers(Context& c) {
  if (!c.on(k_switch)) {
    return;
  }
  c.require_off(k_switch, flag::moe_fb_overlap);
  for (const auto& [feature, other] : {std::pair{feature::moe_alltoall_overlap_comm, flag::moe_alltoall_overlap_comm},
                                       std::pair{feature::moe_allgather_overlap_comm, flag::moe_allgather_overlap_comm},
                                       std::pair{feature::moe_tp_extend_ep, flag::moe_tp_extend_ep}}) {
    // When both are installed, their patches have collided already.
    if (!c.is_installed(feature)) {
      c.require_off(k_switch, other);
    }
  }
}

/// No job with the switch is clean on MindSpeed-LLM 26.1, so a rule's good example goes without it there.
constexpr Rule k_where_forward_is_overwritten{
  .since = release::llm(26, 1),
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall",
};

constexpr Rule k_with_mc2{
  .name = "alltoall-mc2-with-mc2",
  .before = release::llm(26, 1),
  .why = "MindSpeed does not run its fused kernels for tensor parallelism and for experts in one job.",
  .upstream = k_validator,
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
    "--tensor-model-parallel-size 2 --sequence-parallel --expert-tensor-parallel-size 1 "
    "--moe-token-dispatcher-type alltoall --moe-alltoall-mc2 --use-ascend-mc2",
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
    "--tensor-model-parallel-size 2 --sequence-parallel --expert-tensor-parallel-size 1 "
    "--moe-token-dispatcher-type alltoall --moe-alltoall-mc2",
  .check = excludes<k_switch, flag::use_ascend_mc2>,
};

constexpr Rule k_with_other_moe_layer{
  .name = "alltoall-mc2-with-other-moe-layer",
  .before = release::llm(26, 1),
  .why = "Each of these features brings an MoE layer of its own, and a model has only one kind.",
  .upstream = k_validator,
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-alltoall-mc2",
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-alltoall-mc2",
  .check = check_other_layers,
};

constexpr Rule k_with_other_dispatcher{
  .name = "alltoall-mc2-with-other-dispatcher",
  .before = release::llm(26, 1),
  .why = "The kernel contains an all-to-all exchange, which only these two dispatchers make.",
  .upstream = k_validator,
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-alltoall-mc2",
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-alltoall-mc2",
  .check =
    [](Context& c) {
      if (c.on(k_switch)) {
        c.require_one_of(k_switch, k_dispatcher, {"alltoall", "alltoall_seq"});
      }
    },
};

constexpr Rule k_with_sliced_experts{
  .name = "alltoall-mc2-with-sliced-experts",
  .before = release::llm(26, 1),
  .why =
    "The kernel multiplies by whole experts. The alltoall dispatcher slices them by expert tensor parallelism, "
    "which follows TP unless it is given, and alltoall_seq by TP itself.",
  .upstream = k_validator,
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall "
    "--moe-alltoall-mc2",
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall "
    "--moe-alltoall-mc2 --expert-tensor-parallel-size 1",
  .check =
    [](Context& c) {
      if (c.on(k_switch) && c.is_one_of(k_dispatcher, {"alltoall", "alltoall_seq"})) {
        c.require_equal(
          k_switch,
          c.is(k_dispatcher, "alltoall") ? flag::expert_tensor_parallel_size : flag::tensor_model_parallel_size, 1);
      }
    },
};

constexpr Rule k_with_capacity_factor{
  .name = "alltoall-mc2-with-capacity-factor",
  .before = release::llm(26, 1),
  .why = "The fused alltoall dispatcher neither drops nor pads tokens.",
  .upstream = k_validator,
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-alltoall-mc2 --moe-expert-capacity-factor 1.0",
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-alltoall-mc2",
  .check =
    [](Context& c) {
      if (c.on(k_switch) && c.is(k_dispatcher, "alltoall") && c.has(flag::moe_expert_capacity_factor)) {
        c.report(flag::moe_expert_capacity_factor,
                 "--moe-alltoall-mc2 cannot be used with --moe-expert-capacity-factor")
          .fix_by_removing(flag::moe_expert_capacity_factor);
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_moe_layer_target, "MindSpeedAlltoAllMC2MoeLayerAdaptor"); }},
  k_with_mc2,
  variant_of(k_with_mc2, k_where_forward_is_overwritten),
  k_with_other_moe_layer,
  variant_of(k_with_other_moe_layer, k_where_forward_is_overwritten),
  k_with_other_dispatcher,
  variant_of(k_with_other_dispatcher, k_where_forward_is_overwritten),
  k_with_sliced_experts,
  variant_of(k_with_sliced_experts, k_where_forward_is_overwritten),
  k_with_capacity_factor,
  variant_of(k_with_capacity_factor, k_where_forward_is_overwritten),
  Rewrite{
    .sets = {flag::moe_shared_expert_overlap},
    .because = "the fused layer runs the shared expert while tokens travel",
    .apply =
      [](Context& c) {
        if (c.on(k_switch) && c.has(k_shared_width) && c.is(k_dispatcher, "alltoall")) {
          c.set(flag::moe_shared_expert_overlap, true);
        }
      },
  },
  // This validator counts the shared experts of every job, with or without its own flag.
  Rule{
    .name = "shared-expert-with-zero-expert-width",
    .why = "MindSpeed counts shared experts by dividing their width by an expert's, and raises a ZeroDivisionError.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-shared-expert-intermediate-size 2048 "
           "--moe-ffn-hidden-size 0",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-shared-expert-intermediate-size 2048 "
            "--moe-ffn-hidden-size 1024",
    .check =
      [](Context& c) {
        if (lacks_shared_expert_count(c) && c[flag::moe_ffn_hidden_size] == 0) {
          c.report(flag::moe_ffn_hidden_size, "the shared expert cannot be measured in experts of width 0")
            .fix_by_removing(flag::moe_ffn_hidden_size)
            .invalidates(flag::moe_ffn_hidden_size);
        }
      },
  },
  Rewrite{
    .sets = {flag::n_shared_experts},
    .because = k_why_shared_experts_are_counted,
    .apply = count_shared_experts,
  },
  Rule{
    .name = "alltoall-mc2-forward-overwritten",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .why = "MindSpeed-LLM puts its own forward pass into the fused layer too. That does not fit what the fused "
           "dispatcher returns, and raises a ValueError.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/moe/moe_router.py:register_patches",
    .upstream_names = "moe_layer_forward",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-mc2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::moe_alltoall_mc2) && architecture::has_moe_layers(c) &&
            c.replacement_of(k_moe_forward_target) == "moe_layer_forward") {
          c.report(k_switch, "--moe-alltoall-mc2 cannot run a forward pass in this release").fix_by_removing(k_switch);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::moe_alltoall_mc2,
  .is_installed = [](Reader& c) { return is_enabled_by(c, k_switch) && c.is_given(k_dispatcher); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::moe_alltoall_mc2
