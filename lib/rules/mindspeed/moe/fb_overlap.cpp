// --moe-fb-overlap: one microbatch's forward pass hides the token exchange of another's backward pass.
// These are the rules on its layers. Those on its pipeline schedule are in fb_overlap_schedule.cpp.

#include "job/architecture.hpp"
#include "rules/two_flag_checks.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_fb_overlap {
namespace {

constexpr BoolFlag k_switch = flag::moe_fb_overlap;
constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/moe/fb_overlap.py:validate_args";
constexpr std::string_view k_block =
  "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/transformer_block.py:transformer_block_forward";

constexpr PatchRow k_patches[] = {
  {"megatron.core.tensor_parallel.layers.LinearWithGradAccumulationAndAsyncCommunication.backward",
   "linear_backward_wgrad_detach"},
  {"megatron.core.distributed.distributed_data_parallel.DistributedDataParallel._make_backward_post_hook",
   "_make_backward_post_hook"},
};

void install(Context& c) {
  c.patch(k_patches);
  if (c.has(flag::mtp_num_layers)) {
    c.patch("megatron.core.transformer.multi_token_prediction.MultiTokenPredictionLayer.forward",
            "dualpipev_fb_overlap_mtp_layer_forward");
  }
}

bool is_installed(Reader& c) {
  return c.is_installed(feature::moe_fb_overlap);
}

constexpr Rule k_with_padded_capacity{
  .name = "fb-overlap-with-padded-capacity",
  .severity = Severity::warning,
  .since = release::mindspeed(26, 0),
  .why = "The manual says that the feature can drop tokens but cannot pad them, and nothing checks it.",
  .upstream = "MindSpeed:docs/zh/features/megatron_moe/megatron-moe-fb-overlap.md",
  .bad =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-expert-capacity-factor 1.0 "
    "--moe-pad-expert-input-to-capacity --pipeline-model-parallel-size 2 "
    "--num-layers-per-virtual-pipeline-stage 2",
  .good =
    "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
    "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-expert-capacity-factor 1.0 "
    "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
  .check = excludes<k_switch, flag::moe_pad_expert_input_to_capacity>,
};

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rule{
    .name = "fb-overlap-with-other-moe-layer",
    .why = "Each of these features brings an MoE layer of its own, and a model has only one kind.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-alltoall-overlap-comm "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        excludes<k_switch, flag::moe_alltoall_overlap_comm>(c);
        excludes<k_switch, flag::moe_tp_extend_ep>(c);
      },
  },
  Rule{
    .name = "fb-overlap-with-overlap-grad-reduce",
    .why = "Weight gradients are put off to fill waiting time, so a bucket could be reduced before it is complete.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --overlap-grad-reduce "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check = excludes<k_switch, flag::overlap_grad_reduce>,
  },
  Rule{
    .name = "fb-overlap-with-zero-memory-count",
    .why = "This feature's layers apply --moe-zero-memory to all layers or to none.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-zero-memory level0 "
           "--pipeline-model-parallel-size 2 --schedules-method dualpipev --untie-embeddings-and-output-weights "
           "--moe-zero-memory-num-layers 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-zero-memory level0 "
            "--pipeline-model-parallel-size 2 --schedules-method dualpipev --untie-embeddings-and-output-weights",
    .check = excludes<k_switch, flag::moe_zero_memory_num_layers>,
  },
  Rule{
    .name = "fb-overlap-with-zero-memory-level-1",
    .before = release::mindspeed(26, 0),
    .why = "This feature's layers have the recomputation of level 0 only.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-zero-memory level1 "
           "--pipeline-model-parallel-size 2 --schedules-method dualpipev --untie-embeddings-and-output-weights",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --moe-zero-memory level0 "
            "--pipeline-model-parallel-size 2 --schedules-method dualpipev --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && c.is(flag::moe_zero_memory, "level1")) {
          c.require_one_of(k_switch, flag::moe_zero_memory, {"level0", "disable"});
        }
      },
  },
  Rule{
    .name = "fb-overlap-in-legacy-model",
    .why = "The feature takes apart the Megatron Core layer, which a legacy model does not use.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --use-legacy-models --ckpt-format torch "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check = excludes<k_switch, flag::use_legacy_models>,
  },
  Rule{
    .name = "fb-overlap-with-swap-attention",
    .why = "Swapped activations are fetched back in the order of an ordinary backward pass, which this feature "
           "changes.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --swap-attention --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check = excludes<k_switch, flag::swap_attention>,
  },
  Rule{
    .name = "fb-overlap-without-grouped-gemm",
    .why = "Only the grouped experts can put off their weight gradients.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check = needs<k_switch, flag::moe_grouped_gemm>,
  },
  Rule{
    .name = "fb-overlap-with-other-dispatcher",
    .why = "The feature splits the steps of the alltoall dispatcher, and has no version of the others.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-fb-overlap --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && !c.is(flag::moe_token_dispatcher_type, "flex")) {
          c.require_one_of(k_switch, flag::moe_token_dispatcher_type, {"alltoall"});
        }
      },
  },
  Rule{
    .name = "fb-overlap-with-sliced-experts",
    .why = "The feature's dispatcher has no step that joins the slices of an expert. Expert tensor parallelism "
           "follows TP unless it is given.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --tensor-model-parallel-size 2 --sequence-parallel "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --tensor-model-parallel-size 2 --sequence-parallel "
            "--expert-tensor-parallel-size 1 --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (c.on(k_switch)) {
          c.require_equal(k_switch, flag::expert_tensor_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "fb-overlap-without-expert-parallel",
    .why = "With all experts on one rank there is no token exchange to hide.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-grouped-gemm --moe-token-dispatcher-type alltoall "
           "--moe-fb-overlap --pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (c.on(k_switch)) {
          c.require_at_least(k_switch, flag::expert_model_parallel_size, 2);
        }
      },
  },
  Rule{
    .name = "unpermute-swap-without-fb-overlap",
    .why = "The tensor that it swaps out is kept only by the overlapped layer.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-unperm2-mem-optim-swap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        // Adding the feature is no fix: see unpermute-swap-cannot-run.
        if (c.on(flag::moe_unperm2_mem_optim_swap) && !c.on(k_switch)) {
          c.report(flag::moe_unperm2_mem_optim_swap, "--moe-unperm2-mem-optim-swap needs --moe-fb-overlap")
            .missing(k_switch)
            .fix_by_removing(flag::moe_unperm2_mem_optim_swap);
        }
      },
  },
  k_with_padded_capacity,
  variant_of(k_with_padded_capacity, {.before = release::mindspeed(26, 0),
                                      .upstream = "MindSpeed:docs/features/megatron_moe/megatron-moe-fb-overlap.md"}),
  Rule{
    .name = "fb-overlap-with-flex-dispatcher",
    .moment = Moment::model,
    .why = "The validator overlooks this dispatcher, and the feature's MoE layer refuses it when it is built.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/modules/moe_layer.py:__init__",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-fb-overlap --moe-token-dispatcher-type flex --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (is_installed(c) && c.is(flag::moe_token_dispatcher_type, "flex") && !c.on(flag::balanced_moe_experts)) {
          c.require_one_of(k_switch, flag::moe_token_dispatcher_type, {"alltoall"});
        }
      },
  },
  Rule{
    .name = "fb-overlap-with-engine-experts",
    .moment = Moment::model,
    .stacks = k_mindspeed,
    .before = release::mindspeed(26, 0),
    .why = "The feature swaps in its own experts, but leaves them the submodules of Transformer Engine's, which are "
           "the default. Their constructor raises a TypeError.",
    .upstream =
      "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/adaptor.py:get_moe_module_spec_wrapper",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --transformer-impl transformer_engine "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --transformer-impl local "
            "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (is_installed(c) && architecture::uses_transformer_engine(c) && c.on(flag::moe_grouped_gemm) &&
            !c.on(flag::moe_use_legacy_grouped_gemm) && architecture::layer_spec(c) == architecture::Spec::stock &&
            architecture::has_moe_layers(c)) {
          c.report(k_switch, "--moe-fb-overlap cannot build its experts with --transformer-impl transformer_engine")
            .also(flag::transformer_impl)
            .fix(flag::transformer_impl, "local")
            .fix(flag::moe_use_legacy_grouped_gemm, true);
        }
      },
  },
  Rule{
    .name = "fb-overlap-with-recompute-groups",
    .moment = Moment::train,
    .during = During::training,
    .why = "The feature runs backward passes layer by layer, so a checkpoint cannot span several layers.",
    .upstream = k_block,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --recompute-granularity full "
           "--recompute-method uniform --recompute-num-layers 2 --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --recompute-granularity full "
            "--recompute-method uniform --recompute-num-layers 1 --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (is_installed(c) && c.is(flag::recompute_granularity, "full") && c.is(flag::recompute_method, "uniform") &&
            c.has(flag::recompute_num_layers)) {
          c.require_equal(k_switch, flag::recompute_num_layers, 1);
        }
      },
  },
  Rule{
    .name = "fb-overlap-with-cuda-graph",
    .moment = Moment::train,
    .during = During::training,
    .why = "The feature cuts each layer into pieces that it runs in changing order, which a captured graph cannot do.",
    .upstream = k_block,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --enable-cuda-graph "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (is_installed(c)) {
          c.require_off(k_switch, flag::enable_cuda_graph);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::moe_fb_overlap,
  .is_installed = [](Reader& c) { return is_enabled_by(c, k_switch); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::moe_fb_overlap
