// MindSpeed's ways to even out the experts' load: balanced-moe-experts, expert-placement and fix-router.

#include <algorithm>

#include "rules/two_flag_checks.hpp"

namespace trainplan::features::moe_load_balance {
namespace {

constexpr BoolFlag k_balanced = flag::balanced_moe_experts;
constexpr IntFlag k_hot = flag::balanced_moe_hot_expert_num;
constexpr IntFlag k_transfers = flag::trans_hot_expert_group_num;
constexpr Int k_most_transfer_groups = 8;
constexpr std::string_view k_balanced_validator =
  "MindSpeed:mindspeed/features_manager/moe/balanced_moe.py:validate_args";
constexpr std::string_view k_placement_validator =
  "MindSpeed:mindspeed/features_manager/moe/experts_placement.py:validate_args";
constexpr std::string_view k_overlapped_layer =
  "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/modules/moe_layer.py:__init__";

void check_hot_experts(Context& c) {
  if (!c.on(k_balanced) || !c.has(flag::num_experts)) {
    return;
  }
  if (const Int local = c[flag::num_experts] / c[flag::expert_model_parallel_size]; c[k_hot] > local) {
    c.report(k_hot, "{} hot experts cannot be picked from the {} on each rank", c[k_hot], local).fix(k_hot, local);
  }
}

constexpr Step k_balanced_steps[] = {
  Rule{
    .name = "balanced-moe-count-not-positive",
    .since = release::mindspeed(26, 0),
    .why = "The feature copies at least one hot expert, over at least one process group.",
    .upstream = k_balanced_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts "
           "--balanced-moe-hot-expert-num 0",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts "
            "--balanced-moe-hot-expert-num 1",
    .check =
      [](Context& c) {
        if (c.on(k_balanced)) {
          c.require_at_least(k_balanced, k_hot, 1);
          c.require_at_least(k_balanced, k_transfers, 1);
        }
      },
  },
  Rule{
    .name = "balanced-moe-without-experts",
    .since = release::mindspeed(26, 0),
    .why = "The validator divides the number of experts, which is None in a dense model, and raises a TypeError.",
    .upstream = k_balanced_validator,
    .bad = "--balanced-moe-experts",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts",
    .check = needs<k_balanced, flag::num_experts>,
  },
  Rule{
    .name = "balanced-moe-too-many-hot-experts",
    .since = release::mindspeed(26, 0),
    .why = "The count, which is 3 unless it is given, cannot exceed the experts that one rank holds.",
    .upstream = k_balanced_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts "
           "--balanced-moe-hot-expert-num 5",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts "
            "--balanced-moe-hot-expert-num 4",
    .check = check_hot_experts,
  },
  Rewrite{
    .since = release::mindspeed(26, 0),
    .sets = {k_transfers},
    .because = "there is at most one group for each hot expert, and at most 8",
    .apply =
      [](Context& c) {
        if (c.on(k_balanced)) {
          c.set(k_transfers, std::min({c[k_transfers], c[k_hot], k_most_transfer_groups}));
        }
      },
  },
  Rule{
    .name = "balanced-moe-without-fb-overlap",
    .why = "Hot experts are copied between ranks in the gaps of the overlapped schedule.",
    .upstream = k_balanced_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --balanced-moe-experts --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts "
            "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check = needs<k_balanced, flag::moe_fb_overlap>,
  },
  Rule{
    .name = "balanced-moe-with-flex-dispatcher",
    .why = "The feature's dispatcher is a variant of alltoall.",
    .upstream = k_balanced_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-fb-overlap --moe-token-dispatcher-type flex --balanced-moe-experts --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts "
            "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        // The validator of --moe-fb-overlap refuses the other two, and experts that are not grouped.
        if (c.on(k_balanced) && c.is(flag::moe_token_dispatcher_type, "flex")) {
          c.require_one_of(k_balanced, flag::moe_token_dispatcher_type, {"alltoall"});
        }
      },
  },
  Rule{
    .name = "balanced-moe-with-capacity-factor",
    .why = "The feature moves a busy expert to the tokens, and has no step that drops tokens.",
    .upstream = k_balanced_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts "
           "--moe-expert-capacity-factor 1.0 --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --balanced-moe-experts "
            "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check = excludes<k_balanced, flag::moe_expert_capacity_factor>,
  },
};

constexpr Step k_placement_steps[] = {
  Rule{
    .name = "expert-placement-without-distributed-optimizer",
    .severity = Severity::warning,
    .why = "An expert's optimizer state is moved through the distributed optimizer's buffers. The validator only "
           "prints that it is needed.",
    .upstream = k_placement_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --enable-expert-placement",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --enable-expert-placement "
            "--use-distributed-optimizer",
    .check = needs<flag::enable_expert_placement, flag::use_distributed_optimizer>,
  },
  Rule{
    .name = "expert-placement-without-fb-overlap",
    .severity = Severity::warning,
    .why = "Only the MoE layer of --moe-fb-overlap records the load that placement is planned from.",
    .upstream = k_overlapped_layer,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --enable-expert-placement --use-distributed-optimizer",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --enable-expert-placement "
            "--use-distributed-optimizer",
    .check = needs<flag::enable_expert_placement, flag::moe_fb_overlap>,
  },
  Rule{
    .name = "fine-grained-placement-without-placement",
    .severity = Severity::warning,
    .why = "It is a mode of expert placement, and does not turn it on.",
    .upstream = k_placement_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --enable-fine-grained-expert-placement",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --enable-fine-grained-expert-placement "
            "--enable-expert-placement",
    .check = ignored_without<flag::enable_fine_grained_expert_placement, flag::enable_expert_placement>,
  },
  Rule{
    .name = "print-expert-load-without-placement",
    .moment = Moment::model,
    .why = "The overlapped MoE layer calls a method that is added to it only when expert placement is installed, and "
           "raises an AttributeError.",
    .upstream = k_overlapped_layer,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --print-expert-load",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --print-expert-load --enable-expert-placement",
    .check =
      [](Context& c) {
        if (c.on(flag::print_expert_load) && c.is_installed(feature::moe_fb_overlap) && !c.on(k_balanced)) {
          c.require_on(flag::print_expert_load, flag::enable_expert_placement);
        }
      },
  },
};

/// Since 26.1 the feature is of level 0, and its routing also serves a job that drops tokens.
bool replaces_top_k(Reader& c) {
  return c.is_since(release::mindspeed(26, 1)) ? c.on(flag::fix_router) || c.has(flag::moe_expert_capacity_factor)
                                               : is_enabled_by(c, flag::fix_router);
}

constexpr Step k_fix_router_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch("megatron.core.transformer.moe.moe_utils.topk_softmax_with_capacity", "topk_softmax_with_capacity");
      },
  },
  Rule{
    .name = "fix-router-without-expert-parallel",
    .why = "The flag deals tokens out evenly so that expert-parallel ranks can be timed, and is refused with only "
           "one.",
    .upstream = "MindSpeed:mindspeed/features_manager/moe/moe_fix_router.py:validate_args",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --fix-router",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --fix-router",
    .check =
      [](Context& c) {
        if (c.on(flag::fix_router)) {
          c.require_at_least(flag::fix_router, flag::expert_model_parallel_size, 2);
        }
      },
  },
};

const Registration k_balanced_experts({
  .id = feature::balanced_moe_experts,
  .is_installed = [](Reader& c) { return is_enabled_by(c, k_balanced); },
  .steps = k_balanced_steps,
});
const Registration k_placement({
  .id = feature::expert_placement,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::enable_expert_placement); },
  .steps = k_placement_steps,
});
const Registration k_fix_router({
  .id = feature::fix_router,
  .is_installed = replaces_top_k,
  .steps = k_fix_router_steps,
});

}  // namespace
}  // namespace trainplan::features::moe_load_balance
