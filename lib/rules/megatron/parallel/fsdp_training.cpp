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
  if (!shards_weights(c) || c.has(flag::suggested_communication_unit_size) || !architecture::is_known_model(c)) {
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
           "--account-for-embedding-in-pipeline-split --untie-embeddings-and-output-weights",
    .good = "--use-custom-fsdp --use-distributed-optimizer --no-gradient-accumulation-fusion "
            "--data-parallel-sharding-strategy optim_grads_params --pipeline-model-parallel-size 4 --num-layers 7 "
            "--account-for-embedding-in-pipeline-split --untie-embeddings-and-output-weights",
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
    .good = "--use-custom-fsdp --use-distributed-optimizer --data-parallel-sharding-strategy optim",
    .check =
      [](Context& c) {
        if (c.on(flag::use_custom_fsdp) && c.is(k_strategy, "no_shard")) {
          c.report(flag::use_custom_fsdp,
                   "--use-custom-fsdp needs a --data-parallel-sharding-strategy other than no_shard")
            .missing(k_strategy)
            .fix(k_strategy, "optim")
            .fix_by_removing(flag::use_custom_fsdp);
        }
      },
  },
  k_experts,
  // MindSpeed mends Megatron's router, but MindSpeed-LLM's own takes its place.
  variant_of(k_experts,
             {.stacks = k_llm,
              .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/moe/router.py:topk_router_gating_func"}),
};

const Registration k_registration(part::fsdp_training, k_steps);

}  // namespace
}  // namespace trainplan::features::fsdp_training
