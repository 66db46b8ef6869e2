#include "plan/memory/not_modelled.hpp"

#include "base/text.hpp"
#include "flags/handles.hpp"
#include "job/traits.hpp"
#include "plan/model/mamba.hpp"

namespace trainplan::memory {
namespace {

constexpr Flag k_not_modelled[] = {
  // Number formats.
  flag::fp8,
  flag::quant_grads,
  flag::qat_scheme,
  flag::fp32_residual_connection,
  // Policies that are decided while the job runs, or in another file.
  flag::smart_swap,
  flag::layerzero,
  flag::fsdp2_config_path,
  flag::automated_pipeline,
  flag::automated_pipeline_perf,
  // Schedules.
  flag::recompute_in_bubble,
  flag::defer_embedding_wgrad_compute,
  flag::dualpipev_dw_detach,
  flag::enable_seq1f1b,
  // Buffers of libraries.
  flag::tp_comm_overlap,
  flag::enable_cuda_graph,
  flag::external_cuda_graph,
  flag::hccl_group_buffer,
  flag::hccl_group_buffer_adaptive,
  // Attention.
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
  // Fine-tuning. Samples without padding make the estimate an upper bound.
  flag::lu_lora_final_layer_index,
  flag::no_pad_to_seq_lengths,
  flag::variable_seq_lengths,
};

}  // namespace

std::vector<std::string> flags_not_modelled(Reader& c) {
  std::vector<std::string> names;
  for (const Flag feature : k_not_modelled) {
    if (c.is_given(feature) && (!c.is_known(feature) || c.on(feature))) {
      names.emplace_back(c.spelling(feature));
    }
  }
  const auto add_if = [&](Flag feature, const auto& test) {
    if (decided(test).value_or(false)) {
      names.push_back(c.shown(feature));
    }
  };
  add_if(flag::stage, [&] { return c.has(flag::stage) && !c.is_one_of(flag::stage, {"sft", "dpo"}); });
  add_if(flag::attention_mask_type,
         [&] { return c.is(flag::attention_mask_type, "general") && c[flag::context_parallel_size] > 1; });
  // What these two scans keep depends on code that the estimate does not follow.
  add_if(flag::spec, [&] { return model::is_mamba(c) && !traits(c).has_own_mamba_mixer; });
  add_if(flag::full_attention_interval,
         [&] { return c.on(flag::full_attention_interval) && !c.on(flag::use_triton_gdn); });
  return names;
}

std::string caveat_for(std::span<const std::string> flags) {
  return "memory estimate leaves out the effect of " + join_prose(flags, "and");
}

}  // namespace trainplan::memory
