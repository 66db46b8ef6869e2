// MindSpeed-LLM's own multi-token prediction, which unlike Megatron's works with context parallelism.

#include "engine/context.hpp"

namespace trainplan::features::multi_token_prediction {
namespace {

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.multi_token_prediction.MTPLossLoggingHelper.reduce_loss_in_tracker",
   "mtp_reduce_loss_in_tracker"},
  {"megatron.core.transformer.multi_token_prediction.MultiTokenPredictionBlock.forward", "mtp_block_forward"},
};
constexpr PatchRow k_layer_patches[] = {
  {"megatron.core.transformer.multi_token_prediction.MultiTokenPredictionLayer.forward", "mtp_layer_forward", true},
};

void install(Context& c) {
  c.patch(k_patches);
  if (c.on(flag::mtp_mem_efficient_logits)) {
    c.patch("megatron.core.tensor_parallel.cross_entropy.VocabParallelCrossEntropy.calculate_logits_max",
            "calculate_logits_max");
  }
  if (!c.on(flag::moe_fb_overlap)) {
    c.patch(k_layer_patches);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rule{
    .name = "mtp-with-packed-context-parallel",
    .why = "Each prediction layer shifts the document boundaries by a token, and the shifted documents no longer "
           "split evenly across context-parallel ranks.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/transformer/mtp.py:validate_args",
    .bad = "--mtp-num-layers 1 --position-embedding-type rope --context-parallel-size 2 --use-flash-attn "
           "--reset-attention-mask",
    .good = "--mtp-num-layers 1 --position-embedding-type rope --context-parallel-size 2 --use-flash-attn",
    .check =
      [](Context& c) {
        if (c.on(flag::mtp_num_layers) && c.on(flag::reset_attention_mask) && c[flag::context_parallel_size] > 1) {
          c.report(flag::mtp_num_layers,
                   "multi-token prediction cannot split packed documents across {} context-parallel ranks",
                   c[flag::context_parallel_size])
            .fix(flag::context_parallel_size, 1)
            .fix_by_removing(flag::mtp_num_layers);
        }
      },
  },
};

const Registration k_registration({.id = feature::multi_token_prediction, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::multi_token_prediction
