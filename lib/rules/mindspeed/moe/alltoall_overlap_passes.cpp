// What stops the hand-written forward and backward passes of --moe-alltoall-overlap-comm.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/mindspeed/moe/moe_layer.hpp"
#include "rules/mindspeed/pipeline/chunk_size.hpp"

namespace trainplan::features::moe_alltoall_overlap_passes {
namespace {

constexpr BoolFlag k_switch = flag::moe_alltoall_overlap_comm;
constexpr TextFlag k_dispatcher = flag::moe_token_dispatcher_type;
constexpr TextFlag k_level = flag::moe_zero_memory;
constexpr std::string_view k_priority =
  "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/moe_common.py:only_recompute_activation";
constexpr std::string_view k_sequence_backward =
  "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/moe_layer_overlap_all2allseq.py:backward";

bool overlaps_tokens(Reader& c) {
  return c.is_installed(feature::moe_alltoall_overlap_comm) && architecture::has_moe_layers(c);
}

bool overlaps_with(Reader& c, std::string_view dispatcher) {
  return overlaps_tokens(c) && c.is(k_dispatcher, dispatcher);
}

/// LoRA brings experts of its own.
bool has_stock_experts(Reader& c) {
  return !c.is_set(flag::lora_target_modules);
}

/// With a count of layers, those that have level 1 may all be dense.
bool has_level_1_everywhere(Reader& c) {
  return c.is(k_level, "level1") && !c.on(flag::moe_zero_memory_num_layers);
}

void check_routing_map_is_kept(Context& c) {
  // MindSpeed-LLM's further kinds of routing know no capacity, and --fix-router hands on a map of its own.
  if (c.has(flag::moe_expert_capacity_factor) && overlaps_with(c, "alltoall") && has_stock_experts(c) &&
      !c.on(flag::moe_permute_fusion) && !c.on(flag::fix_router) &&
      c.is_one_of(flag::moe_router_load_balancing_type, {"aux_loss", "seq_aux_loss", "none"})) {
    c.report(flag::moe_expert_capacity_factor,
             "--moe-alltoall-overlap-comm with the alltoall dispatcher cannot limit the experts' capacity")
      .also(k_switch)
      .fix_by_removing(k_switch)
      .fix({{flag::moe_expert_capacity_factor, Value()}, {flag::moe_pad_expert_input_to_capacity, Value()}});
  }
}

void check_shared_expert_is_counted(Context& c) {
  if (!c.on(flag::moe_shared_expert_intermediate_size) || c.on(flag::n_shared_experts) || !overlaps_tokens(c) ||
      !(c.is(k_dispatcher, "alltoall_seq") || has_level_1_everywhere(c))) {
    return;
  }
  const Int expert = c[flag::moe_ffn_hidden_size];
  c.report(flag::moe_shared_expert_intermediate_size,
           "--moe-alltoall-overlap-comm counts the shared expert of width {} as 0 experts of width {}",
           c[flag::moe_shared_expert_intermediate_size], expert)
    .also(k_switch)
    .fix_by_removing(k_switch)
    .help(fmt::format("make the shared expert a multiple of {} wide", expert));
}

void check_probabilities_are_narrow(Context& c) {
  if (has_level_1_everywhere(c) && c.is_one_of(flag::moe_router_dtype, {"fp32", "fp64"}) && overlaps_tokens(c) &&
      has_stock_experts(c)) {
    c.report(k_level, "--moe-zero-memory level1 cannot be used with {}", c.shown(flag::moe_router_dtype))
      .fix(k_level, "level0");
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "alltoall-overlap-with-one-local-expert",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "The dispatcher sorts the tokens by expert into a copy, and frees the original. With one expert on a rank it "
      "makes no copy, so the expert reads freed memory.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/"
                "token_dispatcher.py:MoEAlltoAllOverLapDispatcher.token_permutation",
    .bad = "--expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --num-experts 2",
    .good = "--expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --num-experts 4",
    .check =
      [](Context& c) {
        if (overlaps_with(c, "alltoall")) {
          require_several_local_experts(c, k_switch);
        }
      },
  },
  Rule{
    .name = "zero-memory-with-one-local-expert",
    .moment = Moment::train,
    .during = During::training,
    .why =
      "The layer for alltoall_seq sorts the tokens by expert again in the backward pass. With one expert on a rank "
      "it has kept nothing to sort them by.",
    .upstream = k_sequence_backward,
    .upstream_names = "permuted_probs_",
    .bad = "--expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-alltoall-overlap-comm "
           "--moe-zero-memory level0 --num-experts 2",
    .good = "--expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-alltoall-overlap-comm "
            "--num-experts 2",
    .check =
      [](Context& c) {
        if (!c.is(k_level, "disable") && overlaps_with(c, "alltoall_seq") && has_stock_experts(c)) {
          require_several_local_experts(c, k_level);
        }
      },
  },
  Rule{
    .name = "alltoall-overlap-with-virtual-stage-count",
    .moment = Moment::train,
    .during = During::forward,
    .why =
      "Even without --moe-zero-memory, each layer works out its place in a virtual stage. Under a number of stages "
      "or a layout that stage's size is None, and the remainder raises a TypeError.",
    .upstream = k_priority,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --pipeline-model-parallel-size 2 "
           "--num-virtual-stages-per-pipeline-rank 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        // Level 1 has zero-memory-with-virtual-stage-count.
        if (overlaps_tokens(c) && !c.is(k_level, "level1")) {
          require_chunk_size(c, k_switch);
        }
      },
  },
  Rule{
    .name = "alltoall-overlap-with-fewer-layers-than-stages",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Each layer works out its place in a stage of an even split. That stage has no layers here, and the "
           "remainder raises a ZeroDivisionError.",
    .upstream = k_priority,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --pipeline-model-parallel-size 4 "
           "--account-for-loss-in-pipeline-split --num-layers 3",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --pipeline-model-parallel-size 4 "
            "--account-for-loss-in-pipeline-split --num-layers 7",
    .check =
      [](Context& c) {
        if (overlaps_tokens(c)) {
          require_layer_for_each_stage(c, k_switch);
        }
      },
  },
  Rule{
    .name = "alltoall-overlap-with-capacity-factor",
    .moment = Moment::train,
    .during = During::training,
    .why = "The experts' backward pass frees the routing map. A router that drops tokens has multiplied by that map, "
           "so its own backward pass then reads freed memory.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/"
                "grouped_mlp_with_comp_and_comm_overlap_all2all.py:backward",
    .upstream_names = "routing_map",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-expert-capacity-factor 1.0",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-expert-capacity-factor 1.0",
    .check = check_routing_map_is_kept,
  },
  Rule{
    .name = "alltoall-seq-overlap-with-padded-capacity",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The layer copies the token counts from Megatron's dispatcher. One that pads never makes them, which raises "
           "an AttributeError.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/token_dispatcher.py:preprocess_overlap",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-alltoall-overlap-comm "
           "--moe-expert-capacity-factor 1.0 --moe-pad-expert-input-to-capacity",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-alltoall-overlap-comm "
            "--moe-expert-capacity-factor 1.0",
    .check =
      [](Context& c) {
        if (overlaps_with(c, "alltoall_seq") && !c.on(flag::moe_tp_extend_ep)) {
          c.require_off(k_switch, flag::moe_pad_expert_input_to_capacity);
        }
      },
  },
  Rule{
    .name = "alltoall-overlap-with-uncounted-shared-expert",
    .moment = Moment::train,
    .during = During::training,
    .why = "The forward pass runs a shared expert that has a width, but the backward pass prepares for one only if "
           "--n-shared-experts is above 0. That number is the width over an expert's, rounded down.",
    .upstream = k_sequence_backward,
    .upstream_names = "backward_ag_shared_handle",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-alltoall-overlap-comm "
           "--moe-ffn-hidden-size 1024 --moe-shared-expert-intermediate-size 512",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-alltoall-overlap-comm "
            "--moe-ffn-hidden-size 1024 --moe-shared-expert-intermediate-size 1024",
    .check = check_shared_expert_is_counted,
  },
  Rule{
    .name = "zero-memory-with-wide-router",
    .moment = Moment::train,
    .during = During::training,
    .since = release::mindspeed(2, 3),
    .why = "Level 1 recomputes the experts' activations in the router's type, and copies their bytes into a bf16 "
           "tensor. The weights' gradients become NaN.",
    .upstream = k_sequence_backward,
    .upstream_names = "act_out_",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-router-dtype fp32 "
           "--moe-zero-memory level1",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-router-dtype fp32 "
            "--moe-zero-memory level0",
    .check = check_probabilities_are_narrow,
  },
};

const Registration k_registration(part::alltoall_overlap_passes, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_alltoall_overlap_passes
