#include "engine/stacks.hpp"

#include <stdexcept>

#include "base/text.hpp"

namespace trainplan {
namespace {

/// Megatron's own checks by topic. Every stack starts with them.
constexpr std::string_view k_megatron_topics = R"(
  argument-files sizes required-flags
  deprecated-flags world-size data-sources batch pipeline-schedule data-parallel fsdp precision
  training-length model-shape activation-recompute sequence-parallel position-embedding
  legacy-models experts checkpoints determinism inference-options process-groups
  transformer-config model-parallel-config moe-config
  tokenizer-size tokenizer model-layers moe-layers mtp-layers
  optimizer-class optimizer learning-rate datasets schedules saving logging unread-flags paths
)";

/// In the order of mindspeed/features_manager/__init__.py.
constexpr std::string_view k_mindspeed_features = R"(
  requirements-basic megatron-basic transformer-engine-basic
  context-parallel ulysses-context-parallel context-parallel-kv-cache adaptive-context-parallel
  async-log-allreduce
  grouped-matmul fused-swiglu fused-softmax fused-rope moe-permute-fusion
  affinity
  profiler-default npu-deterministic op-cal-tflops profile npu-datadump
  recompute-activation-function recompute-norm recompute-layers-per-pp-rank recompute-method
  unaligned-linear ascend-mc2 ascend-coc tp-2d vocab-parallel
  recompute-in-bubble recompute-in-advance noop-layers optimize-p2p-comm variable-seq-lengths
  multi-parameter-pipeline optimize-send-recv-comm unaligned-pipeline dualpipev
  moe-grouped-gemm moe-tp-extend-ep moe-shared-experts moe-allgather-overlap-comm moe-alltoall-overlap-comm
  moe-zero-memory moe-fb-overlap balanced-moe-experts expert-placement moe-alltoall-mc2 fix-router
  hccl-group-buffer hccl-group-buffer-adaptive
  optimizer-selection virtual-optimizer low-precision-optimizer
  llava-multimodal dist-train tokenizer-options
  param-and-grad-buffer-pad layerzero torch-fsdp2 custom-fsdp reset-bucket-group-order
  reuse-fp32-param smart-swap swap-attention compress-dense compress-activation compress-optimizer
  disable-gloo-group swap-optimizer
  fusion-attention fusion-attention-v2 alibi generate-mask reset-attention-mask multi-latent-attention
  mcore-rearrange experimental-attention-variant
  mindspore-patch auto-settings ckpt-acceleration aiqos qat-quant-engine
  patch-registry
)";

/// In the order of mindspeed_llm/features_manager/__init__.py.
constexpr std::string_view k_llm_features = R"(
  llm-arguments
  requirements-basic megatron-basic transformer-engine-basic qwen3-next-attention chunk-loss
  context-parallel ulysses-context-parallel context-parallel-kv-cache mamba-context-parallel
  model-basic training-basic dataset dataset-preprocess module num-layer-list dpo inference evaluation
  deprecated-args dsa-indexer mamba language-model-embedding checkpoint-conversion
  affinity
  fused-swiglu fused-softmax rotary-embedding grouped-matmul moe-permute-fusion
  recompute-activation-function recompute-norm recompute-layers-per-pp-rank recompute-method
  profiling npu-deterministic profiler-default
  ascend-coc ascend-mc2 tp-2d
  recompute-in-bubble recompute-in-advance noop-layers optimize-p2p-comm optimize-send-recv-comm
  unaligned-pipeline dualpipev
  fusion-attention multi-latent-attention multi-token-prediction transformer-block alibi reset-attention-mask
  fusion-attention-v2
  tokenizer-options torch-fsdp2 reuse-fp32-param smart-swap swap-attention
  moe-grouped-gemm moe-alltoall-mc2 moe-router moe-tp-extend-ep moe-shared-experts moe-allgather-overlap-comm
  moe-fb-overlap moe-alltoall-overlap-comm moe-zero-memory
  hccl-group-buffer hccl-group-buffer-adaptive
  optimizer-selection virtual-optimizer low-precision-optimizer swap-optimizer disable-gloo-group
  high-availability finetune lora lulora mindspore-patch u-shaped-split
  patch-registry
)";

std::vector<std::string_view> on_top_of_megatron(std::string_view features) {
  std::vector<std::string_view> names = split_words(k_megatron_topics);
  for (const std::string_view name : split_words(features)) {
    names.push_back(name);
  }
  return names;
}

}  // namespace

const std::vector<std::string_view>& features_of(const Stack& stack) {
  switch (stack.bit) {
    case k_megatron_0_12_1: {
      static const auto names = on_top_of_megatron("");
      return names;
    }
    case k_mindspeed_26_0_0: {
      static const auto names = on_top_of_megatron(k_mindspeed_features);
      return names;
    }
    case k_llm_26_0_0: {
      static const auto names = on_top_of_megatron(k_llm_features);
      return names;
    }
    default:
      throw std::logic_error("a stack has no list of features");
  }
}

}  // namespace trainplan
