// What fails under `--use-custom-fsdp` once the model is built. Megatron-FSDP took its place in 0.14.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "job/placement.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::fsdp_training {
namespace {

constexpr TextFlag k_strategy = flag::data_parallel_sharding_strategy;

bool shards_weights(Reader& c) {
  return c.on(flag::use_custom_fsdp) && c.is(k_strategy, "optim_grads_params");
}

void check_every_chunk_has_layers(Context& c) {
  // A job that trains can have no pipeline at all.
  if (!shards_weights(c) || runs(c, During::training) || c.has(flag::suggested_communication_unit_size) ||
      !architecture::is_known_model(c)) {
    return;
  }
  bool is_one_empty = false;
  const Placement placement = place_layers(c);
  for_each_chunk(placement, [&](const ChunkPlace& chunk) {
    const bool predicts = c.on(flag::mtp_num_layers) && chunk.pp_rank == rank_with_mtp(c) &&
                          chunk.vpp_rank + 1 == chunk.chunks_in_stage;
    is_one_empty = is_one_empty || (!predicts && chunk.layers.count == noop_layers_in(c, chunk).size());
  });
  if (is_one_empty) {
    c.report(flag::use_custom_fsdp, "--use-custom-fsdp cannot shard a pipeline stage that has no layers")
      .help("give every stage a layer, or state --suggested-communication-unit-size");
  }
}

constexpr Rule k_experts{
  .name = "custom-fsdp-with-experts",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_megatron,
  .before = release::megatron(0, 13),
  .why = "A sharded weight refuses every conversion, and the router converts its own even when the type is right.",
  .upstream = "Megatron-LM:megatron/core/transformer/moe/router.py:Router.gating",
  .bad =
    "--num-experts 4 --disable-bias-linear --use-custom-fsdp --use-distributed-optimizer "
    "--no-gradient-accumulation-fusion --data-parallel-sharding-strategy optim_grads_params",
  .good =
    "--num-experts 4 --disable-bias-linear --use-custom-fsdp --use-distributed-optimizer "
    "--no-gradient-accumulation-fusion --data-parallel-sharding-strategy optim_grads",
  .check =
    [](Context& c) {
      if (shards_weights(c) && architecture::has_moe_layers(c) &&
          c[flag::data_parallel_size] * c[flag::context_parallel_size] > 1 && !c.on(flag::router_gating_in_fp32) &&
          !c.is(flag::moe_router_dtype, "fp8")) {
        c.report(k_strategy, "--use-custom-fsdp cannot shard the weights of a model with experts")
          .also(flag::use_custom_fsdp)
          .also(flag::num_experts)
          .fix(k_strategy, "optim_grads");
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "custom-fsdp-with-empty-stage",
    .moment = Moment::train,
    .during = During::optimizer,
    .before = release::megatron(0, 14),
    .when = "when the model is sharded",
    .why = "The size of a message defaults to that of two average layers, so a stage without any divides by zero.",
    .upstream = "Megatron-LM:megatron/core/distributed/custom_fsdp/fully_sharded_data_parallel.py:"
                "_init_fsdp_param_and_grad_buffer",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
           "--data-parallel-sharding-strategy optim_grads_params --pipeline-model-parallel-size 4 --num-layers 3 "
           "--account-for-embedding-in-pipeline-split --untie-embeddings-and-output-weights --skip-train",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads_params --pipeline-model-parallel-size 4 --num-layers 7 "
            "--account-for-embedding-in-pipeline-split --untie-embeddings-and-output-weights --skip-train",
    .check = check_every_chunk_has_layers,
  },
  Rule{
    .name = "custom-fsdp-without-sharding",
    .moment = Moment::train,
    .during = During::forward,
    .before = release::megatron(0, 14),
    .why =
      "The default strategy, no_shard, makes no buffer for the weights, and every forward pass gathers that buffer.",
    .upstream = "Megatron-LM:megatron/core/distributed/custom_fsdp/param_and_grad_buffer.py:all_gather_params",
    .bad = "--use-custom-fsdp --use-distributed-optimizer",
    .good = "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim_grads "
            "--no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp) && c.is(k_strategy, "no_shard")) {
          c.report(flag::use_custom_fsdp,
                   "--use-custom-fsdp needs a --data-parallel-sharding-strategy other than no_shard")
            .missing(k_strategy)
            .fix({{k_strategy, Value("optim_grads")}, {flag::gradient_accumulation_fusion, false}})
            .fix_by_removing(flag::use_custom_fsdp);
        }
      },
  },
  k_experts,
  // MindSpeed mends Megatron's router, but MindSpeed-LLM's own takes its place.
  variant_of(k_experts,
             {.stacks = k_llm,
              .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/router.py:topk_router_gating_func"}),
  Rule{
    .name = "custom-fsdp-with-pipeline-parallel",
    .moment = Moment::train,
    .during = During::training,
    .before = release::megatron(0, 14),
    .why = "The wrapper's backward hook makes a stage's output a view of another tensor, which the pipeline schedule "
           "refuses to free after sending it.",
    .upstream = "Megatron-LM:megatron/core/distributed/custom_fsdp/fully_sharded_data_parallel.py:_register_fsdp_hooks",
    .upstream_names = "_root_pre_backward",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
           "--data-parallel-sharding-strategy optim_grads_params --pipeline-model-parallel-size 2",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads_params",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp)) {
          c.require_equal(flag::use_custom_fsdp, flag::pipeline_model_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "custom-fsdp-optim-without-overlap",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_megatron | k_mindspeed,
    .before = release::megatron(0, 14),
    .why = "This strategy reduces gradients after the last microbatch. Only an overlapped reduction tells the wrapper "
           "which one that is, so the first backward pass is an AttributeError.",
    .upstream = "Megatron-LM:megatron/core/distributed/custom_fsdp/fully_sharded_data_parallel.py:_register_fsdp_hooks",
    .upstream_names = "is_last_microbatch",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim "
           "--no-gradient-accumulation-fusion",
    .good = "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim "
            "--overlap-grad-reduce --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp) && c.is(k_strategy, "optim") && !c.on(flag::overlap_grad_reduce)) {
          c.report(k_strategy, "--use-custom-fsdp with {} needs --overlap-grad-reduce", c.shown(k_strategy))
            .missing(flag::overlap_grad_reduce)
            .fix(flag::overlap_grad_reduce, true);
        }
      },
  },
  Rule{
    .name = "custom-fsdp-with-fp16",
    .moment = Moment::train,
    .during = During::training,
    .before = release::megatron(0, 14),
    .why =
      "A weight of which a rank holds no part has no gradient there, and undoing the loss scale expects one for each.",
    .upstream = "Megatron-LM:megatron/core/distributed/custom_fsdp/param_and_grad_buffer.py:update_main_grads",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
           "--data-parallel-sharding-strategy optim_grads_params --fp16 without --bf16",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads_params",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp) && c.on(flag::fp16) &&
            c[flag::data_parallel_size] * c[flag::context_parallel_size] > 1) {
          c.report(flag::fp16, "--use-custom-fsdp cannot scale the loss for --fp16")
            .also(flag::use_custom_fsdp)
            .fix({{flag::fp16, false}, {flag::bf16, true}});
        }
      },
  },
  Rule{
    .name = "custom-fsdp-optim-with-fused-accumulation",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_megatron | k_mindspeed,
    .before = release::megatron(0, 13),
    .why = "The fused kernel adds to a buffer that the wrapper hands out only later. Validation refuses the fusion "
           "with the other two strategies alone.",
    .upstream =
      "Megatron-LM:megatron/core/tensor_parallel/layers.py:LinearWithGradAccumulationAndAsyncCommunication.backward",
    .upstream_names = "main_grad",
    .bad =
      "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim --overlap-grad-reduce",
    .good = "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim "
            "--overlap-grad-reduce --no-gradient-accumulation-fusion",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp) && c.is(k_strategy, "optim") && architecture::is_known_model(c)) {
          c.require_off(flag::use_custom_fsdp, flag::gradient_accumulation_fusion);
        }
      },
  },
  Rule{
    .name = "custom-fsdp-with-torch-checkpoints",
    .moment = Moment::train,
    .during = During::saving,
    .before = release::megatron(0, 14),
    .why =
      "The code that collects the optimizer's state for this format asks for a buffer by a name that it does not have.",
    .upstream = "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:get_parameter_state_dp_zero",
    .upstream_names = "master_weight_buffer",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
           "--data-parallel-sharding-strategy optim_grads --save out --save-interval 50 --ckpt-format torch",
    .good =
      "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
      "--data-parallel-sharding-strategy optim_grads --save out --save-interval 50 --ckpt-format torch --no-save-optim",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp) && !c.on(flag::use_dist_ckpt) && !c.on(flag::no_save_optim)) {
          c.report(flag::use_custom_fsdp, "--use-custom-fsdp cannot save the optimizer in the torch format")
            .also(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch_dist")
            .fix(flag::no_save_optim, true);
        }
      },
  },
  Rule{
    .name = "custom-fsdp-optim-in-llm-loop",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .why = "This strategy reduces gradients after the last microbatch. MindSpeed-LLM's training loop tells only the "
           "ordinary wrapper which one that is, so the first backward pass is an AttributeError.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/training/training.py:train",
    .upstream_names = "no_sync_func",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
           "--data-parallel-sharding-strategy optim",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp) && c.is(k_strategy, "optim")) {
          c.require_one_of(flag::use_custom_fsdp, k_strategy, {"optim_grads", "optim_grads_params"});
        }
      },
  },
  Rule{
    .name = "custom-fsdp-with-per-token-loss",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_mindspeed,
    .why = "MindSpeed's reduction always scales the gradients, and with a loss per token there is no factor to scale "
           "them by.",
    .upstream = "MindSpeed:mindspeed/core/distributed/custom_fsdp/param_and_grad_buffer.py:mark_bucket_ready",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
           "--data-parallel-sharding-strategy optim_grads --calculate-per-token-loss",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::custom_fsdp)) {
          c.require_off(flag::use_custom_fsdp, flag::calculate_per_token_loss);
        }
      },
  },
  Rule{
    .name = "custom-fsdp-cannot-save-gated-experts",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_mindspeed,
    .why = "The two halves of an expert's first matrix are saved apart, in a way that does not fit a matrix which is "
           "sharded flat over several ranks.",
    .upstream = "Megatron-LM:megatron/core/transformer/mlp.py:apply_swiglu_sharded_factory",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
           "--data-parallel-sharding-strategy optim_grads_params --num-experts 4 --disable-bias-linear --save out "
           "--save-interval 50 --swiglu",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads_params --num-experts 4 --disable-bias-linear --save out "
            "--save-interval 50",
    .check =
      [](Context& c) {
        if (shards_weights(c) && c.is(flag::ckpt_format, "torch_dist") && c.on(flag::swiglu) &&
            architecture::has_stock_moe_layers(c) && c[flag::tensor_model_parallel_size] == 1 &&
            c[flag::data_parallel_size] * c[flag::context_parallel_size] > c[flag::expert_model_parallel_size]) {
          c.report(k_strategy, "--use-custom-fsdp cannot save the sharded weights of experts with --swiglu")
            .also(flag::use_custom_fsdp)
            .fix(k_strategy, "optim_grads");
        }
      },
  },
  Rule{
    .name = "custom-fsdp-with-tp-2d",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_ascend,
    .why =
      "The wrapper hands each layer a view of its input, which the 2D norm changes in place. Autograd refuses that.",
    .upstream =
      "Megatron-LM:megatron/core/distributed/custom_fsdp/fully_sharded_data_parallel.py:RegisterFSDPBackwardFunction",
    .bad = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
           "--data-parallel-sharding-strategy optim_grads_params --use-flash-attn --tensor-model-parallel-size 2 "
           "--tp-2d --tp-x 2",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads_params --use-flash-attn --tensor-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (shards_weights(c) && c.is_installed(feature::tp_2d) && c.is(flag::normalization, "LayerNorm") &&
            !architecture::uses_transformer_engine(c) && architecture::is_known_model(c)) {
          c.require_off(flag::use_custom_fsdp, flag::tp_2d);
        }
      },
  },
};

const Registration k_registration(part::fsdp_training, k_steps);

}  // namespace
}  // namespace trainplan::features::fsdp_training
