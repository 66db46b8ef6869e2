// --moe-allgather-overlap-comm and --moe-alltoall-overlap-comm: MoE layers that compute while tokens travel.

#include "job/architecture.hpp"
#include "rules/mindspeed/moe/moe_layer.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::moe_overlap_comm {
namespace {

constexpr BoolFlag k_allgather = flag::moe_allgather_overlap_comm;
constexpr BoolFlag k_alltoall = flag::moe_alltoall_overlap_comm;
constexpr TextFlag k_dispatcher = flag::moe_token_dispatcher_type;
constexpr std::string_view k_mlp_constructor = "megatron.core.transformer.mlp.MLP.__init__";
constexpr std::string_view k_allgather_validator =
  "MindSpeed:mindspeed/features_manager/moe/moe_allgather_overlap.py:validate_args";
constexpr std::string_view k_alltoall_validator =
  "MindSpeed:mindspeed/features_manager/moe/moe_alltoall_overlap.py:validate_args";

bool overlaps(Reader& c, std::string_view dispatcher) {
  return c.on(k_alltoall) && c.is(k_dispatcher, dispatcher);
}

void check_tokens_travel(Context& c) {
  if (!c.is_installed(feature::moe_alltoall_overlap_comm) || !architecture::has_moe_layers(c) ||
      c.on(flag::use_legacy_models)) {
    return;
  }
  // The layer for alltoall_seq also exchanges tokens across the tensor-parallel ranks.
  if (c.is(k_dispatcher, "alltoall") || c[flag::tensor_model_parallel_size] == 1) {
    c.require_at_least(k_alltoall, flag::expert_model_parallel_size, 2);
  }
}

void check_layer_takes_token_ids(Context& c) {
  if (c[flag::n_hash_layers] < 1 || !c.on(flag::num_experts) || c.on(flag::use_legacy_models) ||
      !architecture::builds_gpt(c)) {
    return;
  }
  const bool is_sequential = c.is(k_dispatcher, "alltoall_seq");
  for (const auto& [feature, layer] : {std::pair{feature::moe_allgather_overlap_comm, k_allgather},
                                       std::pair{feature::moe_alltoall_overlap_comm, k_alltoall},
                                       std::pair{feature::moe_tp_extend_ep, flag::moe_tp_extend_ep}}) {
    if (c.is_installed(feature) && (is_sequential || feature != feature::moe_alltoall_overlap_comm)) {
      c.report(layer, "the MoE layer of {} with the {} dispatcher cannot be used with {}", c.spelling(layer),
               c[k_dispatcher], c.shown(flag::n_hash_layers))
        .fix({{k_dispatcher, "alltoall"}, {k_allgather, Value()}, {flag::moe_tp_extend_ep, Value()}});
      return;
    }
  }
}

constexpr Step k_allgather_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch(k_moe_layer_target, "MindSpeedAllGatherOverlapMoeLayerAdaptor");
        c.patch(k_mlp_constructor, "mlp_init");
      },
  },
  Rule{
    .name = "allgather-overlap-with-mc2",
    .why = "Both take over the tensor-parallel communication around the MLP's linear layers.",
    .upstream = k_allgather_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type allgather "
           "--moe-permutation-async-comm --moe-allgather-overlap-comm --use-ascend-mc2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type allgather "
            "--moe-permutation-async-comm --moe-allgather-overlap-comm",
    .check = excludes<k_allgather, flag::use_ascend_mc2>,
  },
  Rule{
    .name = "allgather-overlap-with-other-dispatcher",
    .why = "The layer hides the all-gather and reduce-scatter of tokens, which only that dispatcher makes.",
    .upstream = k_allgather_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-permutation-async-comm --moe-allgather-overlap-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type allgather --moe-permutation-async-comm --moe-allgather-overlap-comm",
    .check =
      [](Context& c) {
        if (c.on(k_allgather)) {
          c.require_one_of(k_allgather, k_dispatcher, {"allgather"});
        }
      },
  },
  Rule{
    .name = "allgather-overlap-without-async-permutation",
    .why = "Computation can hide the exchange of tokens only if that exchange is asynchronous.",
    .upstream = k_allgather_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type allgather --moe-allgather-overlap-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type allgather --moe-permutation-async-comm --moe-allgather-overlap-comm",
    .check = needs<k_allgather, flag::moe_permutation_async_comm>,
  },
  Rule{
    .name = "allgather-overlap-without-grouped-gemm",
    .why = "The layer's hand-written backward pass exists only for grouped experts.",
    .upstream = k_allgather_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type allgather --moe-permutation-async-comm --moe-allgather-overlap-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type allgather --moe-permutation-async-comm --moe-allgather-overlap-comm",
    .check = needs<k_allgather, flag::moe_grouped_gemm>,
  },
  Rule{
    .name = "allgather-overlap-without-expert-parallel",
    .moment = Moment::train,
    .during = During::forward,
    .why = "With neither expert nor sequence parallelism the layer gathers nothing, and hands the dispatcher None for "
           "the tokens, which raises a TypeError.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/moe_layer_overlap_allgather.py:forward",
    .upstream_names = "global_routing_map_tuple",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type allgather "
           "--moe-permutation-async-comm --moe-allgather-overlap-comm",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type allgather "
            "--moe-permutation-async-comm --moe-allgather-overlap-comm --expert-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::moe_allgather_overlap_comm) && architecture::has_moe_layers(c) &&
            !c.on(flag::sequence_parallel)) {
          c.require_at_least(k_allgather, flag::expert_model_parallel_size, 2);
        }
      },
  },
  Rule{
    .name = "allgather-overlap-with-default-dispatcher",
    .severity = Severity::warning,
    .why = "Patches are chosen before Megatron's defaults are known. The validator is content with the default "
           "dispatcher, but the overlapping layer is installed only if the dispatcher is written out.",
    .upstream = "MindSpeed:mindspeed/features_manager/moe/moe_allgather_overlap.py:register_patches",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-permutation-async-comm --moe-allgather-overlap-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type allgather --moe-permutation-async-comm --moe-allgather-overlap-comm",
    .check =
      [](Context& c) {
        if (c.on(k_allgather) && !c.is_given(k_dispatcher)) {
          c.report(k_allgather, "--moe-allgather-overlap-comm has no effect unless the dispatcher is given")
            .missing(k_dispatcher)
            .fix(k_dispatcher, "allgather");
        }
      },
  },
  Rule{
    .name = "allgather-overlap-with-wide-router",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The layer weighs the experts' output by the router's probabilities and keeps their type. The next stage "
           "then expects half as many bytes as it is sent.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/"
                "token_dispatcher.py:MoEAllGatherOverLapDispatcher.token_unpermutation",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type allgather "
           "--moe-permutation-async-comm --moe-allgather-overlap-comm --expert-model-parallel-size 2 "
           "--pipeline-model-parallel-size 2 --moe-router-dtype fp32",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type allgather "
            "--moe-permutation-async-comm --moe-allgather-overlap-comm --expert-model-parallel-size 2 "
            "--pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::moe_allgather_overlap_comm) &&
            c.is_one_of(flag::moe_router_dtype, {"fp32", "fp64"}) && (c.on(flag::bf16) || c.on(flag::fp16)) &&
            !c.on(flag::fp32_residual_connection) && c[flag::pipeline_model_parallel_size] > 1 &&
            architecture::is_known_model(c) && architecture::is_moe_layer(c, 0)) {
          c.report(flag::moe_router_dtype, "with {}, --moe-allgather-overlap-comm sends the next stage the wrong type",
                   c.shown(flag::moe_router_dtype))
            .also(k_allgather)
            .fix_by_removing(flag::moe_router_dtype)
            .fix_by_removing(k_allgather);
        }
      },
  },
};

constexpr Step k_alltoall_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        c.patch(k_mlp_constructor, "mlp_init");
        c.patch(k_moe_layer_target, c.is(k_dispatcher, "alltoall") ? "MindSpeedAlltoAllOverlapMoeLayerAdaptor"
                                                                   : "MindSpeedAlltoAllSeqOverlapMoeLayerAdaptor");
      },
  },
  Rule{
    .name = "alltoall-overlap-with-mc2",
    .why = "Both take over the tensor-parallel communication around the MLP's linear layers.",
    .upstream = k_alltoall_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall "
           "--moe-alltoall-overlap-comm --use-ascend-mc2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall "
            "--moe-alltoall-overlap-comm",
    .check = excludes<k_alltoall, flag::use_ascend_mc2>,
  },
  Rule{
    .name = "alltoall-overlap-with-other-dispatcher",
    .why = "The layer hides the all-to-all exchange of tokens, which only these two dispatchers make.",
    .upstream = k_alltoall_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-alltoall-overlap-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm",
    .check =
      [](Context& c) {
        if (c.on(k_alltoall)) {
          c.require_one_of(k_alltoall, k_dispatcher, {"alltoall", "alltoall_seq"});
        }
      },
  },
  Rule{
    .name = "alltoall-overlap-without-expert-parallel",
    .since = release::mindspeed(26, 1),
    .why = "With all experts on one rank there is no token exchange to hide.",
    .upstream = k_alltoall_validator,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall "
           "--moe-alltoall-overlap-comm",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall "
            "--moe-alltoall-overlap-comm --expert-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.on(k_alltoall)) {
          c.require_at_least(k_alltoall, flag::expert_model_parallel_size, 2);
        }
      },
  },
  Rule{
    .name = "alltoall-overlap-without-expert-parallel",
    .moment = Moment::train,
    .during = During::forward,
    .before = release::mindspeed(26, 1),
    .why = "In a group of one rank the exchange hands back its input. The layer then misses the handle to wait for, or "
           "frees tokens that it still needs.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/comm_utils.py:async_all_to_all",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall "
           "--moe-alltoall-overlap-comm",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall "
            "--moe-alltoall-overlap-comm --expert-model-parallel-size 2",
    .check = check_tokens_travel,
  },
  Rule{
    .name = "alltoall-overlap-without-grouped-gemm",
    .why = "The layer's hand-written backward pass exists only for grouped experts.",
    .upstream = k_alltoall_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm",
    .check = needs<k_alltoall, flag::moe_grouped_gemm>,
  },
  Rule{
    .name = "alltoall-overlap-with-tp-extend-ep",
    .why = "Of the two overlapping layers, only the one for alltoall_seq can spread experts over tensor-parallel "
           "ranks.",
    .upstream = k_alltoall_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-permutation-async-comm --moe-alltoall-overlap-comm "
           "--moe-tp-extend-ep",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-alltoall-overlap-comm "
            "--moe-tp-extend-ep",
    .check =
      [](Context& c) {
        if (overlaps(c, "alltoall") && c.on(flag::moe_tp_extend_ep)) {
          c.require_one_of(flag::moe_tp_extend_ep, k_dispatcher, {"alltoall_seq"});
        }
      },
  },
  Rule{
    .name = "alltoall-seq-overlap-without-async-permutation",
    .why = "Computation can hide the exchange of tokens only if that exchange is asynchronous.",
    .upstream = k_alltoall_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall_seq --moe-alltoall-overlap-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall_seq --moe-permutation-async-comm --moe-alltoall-overlap-comm",
    .check =
      [](Context& c) {
        if (overlaps(c, "alltoall_seq")) {
          c.require_on(k_alltoall, flag::moe_permutation_async_comm);
        }
      },
  },
  Rule{
    .name = "alltoall-seq-overlap-with-sliced-experts",
    .why = "The layer for alltoall_seq has no step that joins the slices of an expert, so under tensor parallelism "
           "each rank must hold whole experts.",
    .upstream = k_alltoall_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall_seq "
           "--moe-permutation-async-comm --moe-alltoall-overlap-comm",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--tensor-model-parallel-size 2 --sequence-parallel --moe-token-dispatcher-type alltoall_seq "
            "--moe-permutation-async-comm --moe-alltoall-overlap-comm --moe-tp-extend-ep",
    .check =
      [](Context& c) {
        if (overlaps(c, "alltoall_seq") && c[flag::tensor_model_parallel_size] > 1) {
          c.require_on(k_alltoall, flag::moe_tp_extend_ep);
        }
      },
  },
  Rule{
    .name = "hash-layers-with-other-moe-layer",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::llm(26, 1),
    .why = "With hash routing, every layer hands the tokens' ids to its MLP. MindSpeed's layers for the allgather and "
           "alltoall_seq dispatchers take no such argument, and raise a TypeError.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/moe_layer.py:forward",
    .bad = "pretrain_deepseek4.py --num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-grouped-gemm --moe-permutation-async-comm --moe-alltoall-overlap-comm --n-hash-layers 3 "
           "--moe-router-load-balancing-type none --moe-token-dispatcher-type alltoall_seq",
    .good = "pretrain_deepseek4.py --num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
            "--moe-grouped-gemm --moe-permutation-async-comm --moe-alltoall-overlap-comm --n-hash-layers 3 "
            "--moe-router-load-balancing-type none --moe-token-dispatcher-type alltoall",
    .check = check_layer_takes_token_ids,
  },
  Rewrite{
    .sets = {flag::moe_shared_expert_overlap},
    .because = "the overlapping alltoall layer runs the shared expert while tokens travel",
    .apply =
      [](Context& c) {
        if (overlaps(c, "alltoall") &&
            (c.on(flag::n_shared_experts) || c.on(flag::moe_shared_expert_intermediate_size))) {
          c.set(flag::moe_shared_expert_overlap, true);
        }
      },
  },
  // Later releases count them for every job, in the validator of --moe-alltoall-mc2.
  Rewrite{
    .before = release::mindspeed(26, 0),
    .sets = {flag::n_shared_experts},
    .because = k_why_shared_experts_are_counted,
    .apply =
      [](Context& c) {
        if (c.on(k_allgather) || c.on(k_alltoall)) {
          count_shared_experts(c);
        }
      },
  },
};

const Registration k_allgather_overlap({
  .id = feature::moe_allgather_overlap_comm,
  .is_installed = [](Reader& c) { return is_enabled_by(c, k_allgather) && is_dispatcher_given(c, {"allgather"}); },
  .steps = k_allgather_steps,
});
const Registration k_alltoall_overlap({
  .id = feature::moe_alltoall_overlap_comm,
  .is_installed =
    [](Reader& c) { return is_enabled_by(c, k_alltoall) && is_dispatcher_given(c, {"alltoall", "alltoall_seq"}); },
  .steps = k_alltoall_steps,
});

}  // namespace
}  // namespace trainplan::features::moe_overlap_comm
