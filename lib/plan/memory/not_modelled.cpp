#include "plan/memory/not_modelled.hpp"

#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/architecture.hpp"
#include "job/model/mamba.hpp"
#include "job/traits.hpp"

namespace trainplan::memory {
namespace {

constexpr Flag k_not_modelled[] = {
  // Number formats.
  flag::fp4,
  flag::te_precision_config_file,
  flag::kitchen_config_file,
  flag::kitchen_recipe_number,
  flag::quant_grads,
  flag::qat_scheme,
  flag::fp32_residual_connection,
  flag::ddp_reduce_scatter_with_fp32_accumulation,
  flag::ddp_param_name_patterns_for_fp32_local_accumulation,
  // Model Optimizer's layers, teachers and frozen weights.
  flag::modelopt_enabled,
  flag::export_quant_cfg,
  flag::export_te_mcore_model,
  flag::export_kd_teacher_load,
  flag::logits_save_dir,
  flag::logits_load_dir,
  flag::freeze_all_layers,
  flag::freeze_base_for_mtp,
  flag::perform_rl_step,
  // Policies that are decided while the job runs, or in another file.
  flag::smart_swap,
  flag::layerzero,
  flag::fsdp2_config_path,
  flag::automated_pipeline,
  flag::automated_pipeline_perf,
  flag::delta_offload_bytes_across_pp_ranks,
  flag::delay_offload_until_cuda_graph,
  flag::ttp_enabled,
  // Schedules.
  flag::delay_wgrad_compute,
  flag::overlap_dispatch_backward_with_experts_wgrad,
  flag::ep_overlap_early_attn_memory_release,
  flag::hybrid_context_parallel,
  flag::recompute_in_bubble,
  flag::dualpipev_dw_detach,
  flag::enable_seq1f1b,
  // Buffers of libraries.
  flag::tp_comm_overlap,
  flag::enable_cuda_graph,
  flag::external_cuda_graph,
  flag::optimizer_cuda_graph,
  flag::nccl_ub,
  flag::megatron_fsdp_enable_fine_grained_param_gather,
  flag::megatron_fsdp_max_pool_double_buffer,
  flag::fsdp_db_use_persist_buf_on_alloc_fail,
  flag::hccl_group_buffer,
  flag::hccl_group_buffer_adaptive,
  // Kernels that keep other tensors.
  flag::use_transformer_engine_op_fuser,
  flag::use_grouped_gemm_for_shared_expert,
  flag::use_fused_weighted_squared_relu,
  flag::activation_func_clamp_value,
  flag::swiglu_limit,
  // Attention.
  flag::experimental_attention_variant,
  flag::use_kitchen_attention,
  flag::context_parallel_kv_cache_policy,
  flag::use_ulysses_allgather_kv,
  flag::hierarchical_context_parallel_sizes,
  flag::enable_mla_absorb,
  flag::mla_fa_divide_qk,
  flag::use_sparse_flash_attn,
  flag::multi_head_latent_attention,
  flag::share_kvstates,
  flag::sliding_window,
  // Experts.
  flag::moe_enable_deepep,
  flag::moe_alltoall_mc2,
  flag::moe_unperm2_mem_optim_swap,
  flag::enable_expert_placement,
  flag::moe_apply_probs_on_input,
  flag::moe_router_force_biased,
  flag::moe_expert_rank_capacity_factor,
  flag::moe_paged_stash,
  // Fine-tuning. Samples without padding make the estimate an upper bound.
  flag::lu_lora_final_layer_index,
  flag::no_pad_to_seq_lengths,
  flag::variable_seq_lengths,
};

/// Validation clears the old switches for CUDA graphs once it has turned them into `--cuda-graph-impl`.
bool is_translated(Reader& c, Flag feature) {
  return (feature == flag::enable_cuda_graph || feature == flag::external_cuda_graph) &&
         c.has_flag(flag::cuda_graph_impl);
}

}  // namespace

std::vector<std::string> flags_not_modelled(Reader& c) {
  std::vector<std::string> names = c.foreign_flags();
  for (const Flag feature : k_not_modelled) {
    if (c.is_given(feature) && (!c.is_known(feature) || c.on(feature) || is_translated(c, feature))) {
      names.emplace_back(c.spelling(feature));
    }
  }
  const auto add_if = [&](Flag feature, const auto& test) {
    if (decided(test).value_or(false)) {
      names.push_back(c.shown(feature));
    }
  };
  add_if(flag::fp8, [&] { return c.has(flag::fp8) && traits(c).runs_on_npus; });
  add_if(flag::stage, [&] { return c.has(flag::stage) && !c.is_one_of(flag::stage, {"sft", "dpo"}); });
  add_if(flag::attention_mask_type,
         [&] { return c.is(flag::attention_mask_type, "general") && c[flag::context_parallel_size] > 1; });
  add_if(flag::optimizer, [&] { return c.is(flag::optimizer, "soap"); });
  add_if(flag::cuda_graph_impl,
         [&] { return c.is_given(flag::cuda_graph_impl) && !c.is(flag::cuda_graph_impl, "none"); });
  // The old scope `full_iteration` switches the graphs on by itself.
  add_if(flag::cuda_graph_impl, [&] {
    return !c.is_given(flag::cuda_graph_impl) && !c.is_given(flag::enable_cuda_graph) &&
           c.is(flag::cuda_graph_impl, "full_iteration");
  });
  add_if(flag::moe_token_dispatcher_type, [&] {
    return c.on(flag::num_experts) && c.is(flag::moe_token_dispatcher_type, "flex") &&
           !c.is_given(flag::moe_enable_deepep);
  });
  add_if(flag::mlp_chunks_for_training, [&] { return c[flag::mlp_chunks_for_training] > 1; });
  add_if(flag::megatron_fsdp_grad_comm_dtype,
         [&] { return c.is_one_of(flag::megatron_fsdp_grad_comm_dtype, {"fp32", "bf16", "fp16"}); });
  add_if(flag::offload_modules, [&] { return c.includes(flag::offload_modules, "fused_group_mlp"); });
  // Without the fused kernel, DeepSeek-V4's attention keeps scores that the estimate does not know of.
  add_if(flag::spec, [&] {
    return architecture::layer_spec(c) == architecture::Spec::deepseek4 && !c.on(flag::use_sparse_flash_attn);
  });
  // What these two scans keep depends on code that the estimate does not follow.
  add_if(c.is_given(flag::spec) ? Flag(flag::spec) : Flag(flag::hybrid_layer_pattern),
         [&] { return model::is_mamba(c) && !traits(c).has_own_mamba_mixer; });
  add_if(flag::full_attention_interval,
         [&] { return c.on(flag::full_attention_interval) && !c.on(flag::use_triton_gdn); });
  return names;
}

std::string caveat_for(std::span<const std::string> flags) {
  return "memory estimate leaves out the effect of " + join_prose(flags, "and");
}

}  // namespace trainplan::memory
