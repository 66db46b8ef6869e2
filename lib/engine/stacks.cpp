#include "engine/stacks.hpp"

#include <span>

namespace trainplan {
namespace {

/// A feature's place in a project's list: `tp_2d`, or `{tp_2d, {.before = release::llm(26, 1)}}`. One that upstream
/// moved is listed at both places, each with its range.
struct ListedFeature {
  constexpr ListedFeature(FeatureId feature, ReleaseRange range = {}) : id(feature), releases(range) {}

  FeatureId id;
  ReleaseRange releases;
};

namespace feature_lists {

using enum FeatureId;

// clang-format off
/// Megatron's own checks by topic. Every stack starts with them.
constexpr ListedFeature k_megatron_topics[] = {
  argument_files, sizes, required_flags,
  deprecated_flags, world_size, data_sources, reinforcement_learning, cuda_graph_flags,
  batch_schedule, batch,
  evaluation_sizes, hybrid_pattern, pipeline_layout, pipeline_schedule, data_parallel, fsdp, megatron_fsdp, muon,
  precision, quantization,
  training_length, model_shape, activation_recompute, sequence_parallel, weight_shards, position_embedding,
  legacy_models, experts, checkpoints, determinism, inference_options, fault_tolerance, distillation, process_groups,
  transformer_config, model_parallel_config, moe_config, linear_attention, sparse_attention, mup, offloading,
  expert_overlap, cuda_graphs,
  tokenizer_size, tokenizer, model_layers, moe_layers, mtp_layers, model_config,
  optimizer_class, optimizer, learning_rate, datasets, schedules, saving, logging, unread_flags, paths,
};

constexpr ReleaseRange k_since_2_3{.since = release::mindspeed(2, 3)};
constexpr ReleaseRange k_since_26_0{.since = release::mindspeed(26, 0)};
constexpr ReleaseRange k_since_26_1{.since = release::mindspeed(26, 1)};

/// In the order of mindspeed/features_manager/__init__.py.
constexpr ListedFeature k_mindspeed_features[] = {
  requirements_basic, {muon_optimizer, k_since_26_1}, megatron_basic, transformer_engine_basic,
  context_parallel, ulysses_context_parallel, context_parallel_kv_cache, adaptive_context_parallel,
  async_log_allreduce,
  grouped_matmul, fused_swiglu, fused_softmax, fused_rope, moe_permute_fusion,
  affinity,
  profiler_default, npu_deterministic, op_cal_tflops, profile, {npu_datadump, k_since_26_0},
  recompute_activation_function, recompute_norm, recompute_layers_per_pp_rank, recompute_method,
  unaligned_linear, ascend_mc2, ascend_coc, tp_2d, vocab_parallel,
  recompute_in_bubble, recompute_in_advance, noop_layers, optimize_p2p_comm, variable_seq_lengths,
  multi_parameter_pipeline, optimize_send_recv_comm, {pipeline_model_parallel_layout, k_since_26_1},
  unaligned_pipeline, dualpipev,
  moe_grouped_gemm, moe_tp_extend_ep, moe_shared_experts, moe_allgather_overlap_comm, moe_alltoall_overlap_comm,
  moe_zero_memory, moe_fb_overlap, balanced_moe_experts, {expert_placement, k_since_2_3},
  {moe_alltoall_mc2, k_since_26_0}, {fix_router, k_since_2_3},
  hccl_group_buffer, hccl_group_buffer_adaptive, {hccl_op_mode, k_since_26_1},
  optimizer_selection, virtual_optimizer, {low_precision_optimizer, k_since_26_0},
  llava_multimodal, dist_train, tokenizer_options,
  param_and_grad_buffer_pad, layerzero, torch_fsdp2, custom_fsdp, {reset_bucket_group_order, k_since_2_3},
  reuse_fp32_param, smart_swap, swap_attention, {swap_layer_input, k_since_26_1},
  compress_dense, {compress_activation, k_since_26_0}, {compress_optimizer, k_since_26_0},
  disable_gloo_group, swap_optimizer,
  fusion_attention, fusion_attention_v2, alibi, generate_mask, reset_attention_mask, multi_latent_attention,
  mcore_rearrange, {experimental_attention_variant, k_since_26_0},
  mindspore_patch, {auto_settings, k_since_2_3}, {ckpt_acceleration, k_since_26_0}, {aiqos, k_since_26_0},
  {qat_quant_engine, k_since_26_0}, {ttp, k_since_26_1},
  patch_registry,
};

constexpr ReleaseRange k_since_llm_2_3{.since = release::llm(2, 3)};
constexpr ReleaseRange k_since_llm_26_0{.since = release::llm(26, 0)};
constexpr ReleaseRange k_since_llm_26_1{.since = release::llm(26, 1)};

/// In the order of mindspeed_llm/features_manager/__init__.py, which takes the place of MindSpeed's list.
constexpr ListedFeature k_llm_features[] = {
  llm_arguments,
  requirements_basic, megatron_basic, transformer_engine_basic, qwen3_next_attention, {chunk_loss, k_since_llm_26_0},
  {muon_optimizer, k_since_llm_26_1},
  context_parallel, ulysses_context_parallel, context_parallel_kv_cache, mamba_context_parallel,
  model_basic, training_basic, dataset, {dataset_preprocess, k_since_llm_2_3}, module, num_layer_list, dpo, inference,
  evaluation, deprecated_args, {dsa_indexer, k_since_llm_2_3}, mamba, language_model_embedding,
  {checkpoint_conversion, k_since_llm_2_3}, {hyper_connections, k_since_llm_26_1},
  affinity,
  fused_swiglu, {swiglu_limit, k_since_llm_26_1}, fused_softmax, rotary_embedding, grouped_matmul, moe_permute_fusion,
  recompute_activation_function, recompute_norm, recompute_layers_per_pp_rank, recompute_method,
  profiling, npu_deterministic, {npu_datadump, k_since_llm_26_1}, profiler_default,
  ascend_coc, ascend_mc2, tp_2d,
  recompute_in_bubble, recompute_in_advance, noop_layers, {optimize_p2p_comm, k_since_llm_2_3}, optimize_send_recv_comm,
  unaligned_pipeline, dualpipev, {pipeline_model_parallel_layout, k_since_llm_26_1},
  fusion_attention, multi_latent_attention, multi_token_prediction, transformer_block, alibi, reset_attention_mask,
  {fusion_attention_v2, k_since_llm_2_3}, {compressed_attention, k_since_llm_26_1},
  tokenizer_options, torch_fsdp2, reuse_fp32_param, smart_swap, swap_attention,
  moe_grouped_gemm, {moe_alltoall_mc2, k_since_llm_26_0}, moe_router, moe_tp_extend_ep, moe_shared_experts,
  moe_allgather_overlap_comm, moe_fb_overlap, moe_alltoall_overlap_comm, moe_zero_memory,
  hccl_group_buffer, hccl_group_buffer_adaptive, {hccl_op_mode, k_since_llm_26_1},
  optimizer_selection, virtual_optimizer, {low_precision_optimizer, k_since_llm_26_0}, swap_optimizer,
  disable_gloo_group,
  high_availability, finetune, lora, lulora, mindspore_patch,
  {u_shaped_split, k_since_llm_26_0}, {virtual_tensor_parallel, k_since_llm_26_1},
  {virtual_data_parallel, k_since_llm_26_1}, {qat_quant_engine, k_since_llm_26_1},
  patch_registry,
};
// clang-format on

}  // namespace feature_lists
}  // namespace

std::vector<FeatureId> features_of(const Stack& stack) {
  std::vector<FeatureId> features;
  const auto add = [&](std::span<const ListedFeature> list) {
    for (const auto& [id, releases] : list) {
      if (releases.contains(stack.versions)) {
        features.push_back(id);
      }
    }
  };
  add(feature_lists::k_megatron_topics);
  if (stack.is(k_mindspeed)) {
    add(feature_lists::k_mindspeed_features);
  } else if (stack.is(k_llm)) {
    add(feature_lists::k_llm_features);
  }
  return features;
}

StackSet stacks_with(FeatureId feature) {
  const auto stacks_listing = [&](std::span<const ListedFeature> list, StackSet users) {
    StackSet stacks = 0;
    for (const auto& [id, releases] : list) {
      stacks |= id == feature ? stacks_in(releases, users) : 0;
    }
    return stacks;
  };
  return stacks_listing(feature_lists::k_megatron_topics, k_all_stacks) |
         stacks_listing(feature_lists::k_mindspeed_features, k_mindspeed) |
         stacks_listing(feature_lists::k_llm_features, k_llm);
}

}  // namespace trainplan
