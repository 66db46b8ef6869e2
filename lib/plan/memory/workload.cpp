#include "plan/memory/workload.hpp"

#include <algorithm>
#include <cmath>

#include "flags/handles.hpp"
#include "job/architecture.hpp"
#include "job/cp_algorithm.hpp"
#include "job/model/mamba.hpp"
#include "job/model/model.hpp"
#include "job/traits.hpp"

namespace trainplan::memory {
namespace {

double count_of(Reader& c, IntFlag flag) {
  if (c[flag] < 1) {
    throw Undecided{fmt::format("a positive {}", c.spelling(flag))};
  }
  return c[flag].real();
}

Degrees degrees_of(Reader& c) {
  Degrees split{.tp = count_of(c, flag::tensor_model_parallel_size),
                .cp = count_of(c, flag::context_parallel_size),
                .pp = count_of(c, flag::pipeline_model_parallel_size),
                .dp = count_of(c, flag::data_parallel_size),
                .has_sequence_parallel = c.on(flag::sequence_parallel)};
  if (is_enabled_by(c, flag::tp_2d)) {
    split.tp_x = count_of(c, flag::tp_x);
    split.tp_y = count_of(c, flag::tp_y);
  }
  if (c.on(flag::num_experts)) {
    const architecture::ExpertSplit experts = architecture::expert_split(c);
    split.ep = std::max(count_of(c, flag::expert_model_parallel_size), experts.holders.real());
    split.etp = std::max(1.0, experts.slices.real());
  }
  split.ulysses = features::ulysses_ranks(c).real();
  return split;
}

LatentSizes latent_sizes(Reader& c) {
  LatentSizes sizes{.query_rank = c.value_or(flag::q_lora_rank, 0).real(),
                    .key_rank = c[flag::kv_lora_rank].real(),
                    .plain = c[flag::qk_head_dim].real(),
                    .rotary = c[flag::qk_pos_emb_head_dim].real(),
                    .value = c[flag::v_head_dim].real()};
  sizes.padded_query = sizes.plain + sizes.rotary;
  sizes.padded_value = sizes.value;
  if (!traits(c).has_own_latent_attention) {
    if (c.has(flag::dsa_indexer_n_heads) && !c.is_one_of(flag::dsa_kernel_backend, {"tilelang", "cudnn"})) {
      sizes.indexer_heads = c[flag::dsa_indexer_n_heads].real();
    }
    return sizes;
  }
  if (c.on(flag::use_flash_attn) && !c.on(flag::mla_fa_without_pad) && sizes.padded_query != sizes.value) {
    const double base = std::max(1.0, c.value_or(flag::padded_base_length, 1).real());
    if (!c.is(flag::shape_order, "BNSD")) {
      sizes.padded_query = std::ceil(sizes.padded_query / base) * base;
    }
    sizes.padded_value = sizes.padded_query;
    sizes.copies_output = true;
  }
  if (c.on(flag::enable_dsa_indexer)) {
    sizes.indexer_heads = c.on(flag::use_fused_lightning_indexer) ? 0 : c[flag::index_n_heads].real();
    sizes.has_unfused_indexer_loss = !c.on(flag::use_fused_lightning_indexer_loss);
  }
  return sizes;
}

CompressedSizes compressed_sizes(Reader& c) {
  return {.query_rank = count_of(c, flag::q_lora_rank),
          .head_size = count_of(c, flag::qk_head_dim),
          .output_rank = count_of(c, flag::o_groups) * count_of(c, flag::o_lora_rank),
          .groups = count_of(c, flag::o_groups),
          .window = c.value_or(flag::sliding_window_size, 0).real(),
          .picked = c.value_or(flag::index_topk, 0).real(),
          .indexer_heads = c.on(flag::use_fused_lightning_indexer) ? 0 : c.value_or(flag::index_n_heads, 0).real()};
}

ExpertSizes expert_sizes(Reader& c) {
  ExpertSizes sizes{.count = c[flag::num_experts].real(),
                    .top_k = c[flag::moe_router_topk].real(),
                    .width = c[architecture::expert_width_flag(c)].real(),
                    .shared_width = c.value_or(flag::moe_shared_expert_intermediate_size, 0).real(),
                    .token_width = c.value_or(flag::moe_latent_size, c[flag::hidden_size]).real(),
                    .gathers_tokens = c.is(flag::moe_token_dispatcher_type, "allgather"),
                    .has_wide_router = c.has(flag::moe_router_dtype) || c.on(flag::router_gating_in_fp32),
                    .overlaps_communication = c.on(flag::moe_alltoall_overlap_comm) ||
                                              c.on(flag::moe_allgather_overlap_comm) || c.on(flag::moe_fb_overlap)};
  if (c.has(flag::moe_expert_capacity_factor) && c[flag::moe_expert_capacity_factor] > 0) {
    const double factor = c[flag::moe_expert_capacity_factor];
    sizes.capacity = c.on(flag::moe_pad_expert_input_to_capacity) ? factor : std::min(factor, 1.0);
  }
  sizes.capacity *= sizes.count / (sizes.count + std::max(0.0, c.value_or(flag::num_zero_experts, 0).real()));
  // The router's weights go in before the experts' second product, so a plain sum needs no outputs kept. The NPU's
  // fused kernel keeps them, unless an overlapped layer frees them by hand.
  sizes.keeps_combined_outputs = traits(c).runs_on_npus && !sizes.overlaps_communication &&
                                 (c.on(flag::moe_permute_fusion) ||
                                  c.on(flag::use_fused_moe_token_permute_and_unpermute));
  sizes.is_balanced = c.on(flag::moe_router_force_load_balancing) || c.on(flag::fix_router) ||
                      (c.has(flag::moe_expert_capacity_factor) && c[flag::moe_expert_capacity_factor] > 0);
  sizes.is_grouped = c.on(flag::moe_grouped_gemm);
  sizes.weighs_in_activation = !traits(c).runs_on_npus && architecture::uses_transformer_engine(c) &&
                               c.on(flag::swiglu) && c.on(flag::bias_swiglu_fusion) &&
                               !c.on(flag::moe_use_legacy_grouped_gemm);
  sizes.fuses_gradients = sizes.is_grouped && traits(c).runs_on_npus ? c.on(flag::gemm_gradient_accumulation_fusion)
                                                                     : c.on(flag::gradient_accumulation_fusion);
  return sizes;
}

void read_mixer(Reader& c, Workload& work) {
  work.has_fused_mixer = !traits(c).has_own_mamba_mixer;
  if (model::is_mamba(c)) {
    work.mamba.inner = model::mixer_width(c).real();
    work.mamba.projected = 2 * work.mamba.inner +
                           2 * c[flag::mamba_num_groups].real() * c[flag::mamba_state_dim].real();
    if (!work.has_fused_mixer) {
      work.scan = {.heads = work.mamba.inner / count_of(c, flag::mamba_head_dim),
                   .state = count_of(c, flag::mamba_state_dim),
                   .chunk = count_of(c, flag::mamba_chunk_size)};
    }
  }
  // Megatron's flags have defaults, and MindSpeed-LLM's are 0 unless the model has such layers.
  const auto size = [&](IntFlag flag) { return c.value_or(flag, 0).real(); };
  work.delta_net.inner = size(flag::linear_value_head_dim) * size(flag::linear_num_value_heads);
  work.delta_net.projected = 2 * (work.delta_net.inner +
                                  size(flag::linear_key_head_dim) * size(flag::linear_num_key_heads));
}

void read_kernels(Reader& c, Workload& work) {
  const bool uses_engine = architecture::uses_transformer_engine(c);
  work.is_ascend = traits(c).runs_on_npus;
  work.has_gpu_engine = uses_engine && !work.is_ascend;
  // On GPUs only Transformer Engine has flash attention, and it does not ask --use-flash-attn.
  work.has_flash_attention = work.is_ascend
                               ? c.on(flag::use_flash_attn) || c.on(flag::use_fusion_attn_v2) || work.split.cp > 1
                               : uses_engine && !c.is_one_of(flag::attention_backend, {"unfused", "local"});
  work.has_fp32_softmax = c.on(flag::attention_softmax_in_fp32) && !c.on(flag::masked_softmax_fusion);
  work.has_fused_norm = !c.is(flag::normalization, "RMSNorm") || c.on(flag::use_fused_rmsnorm) || uses_engine ||
                        work.split.is_tp_2d();
  work.has_fused_activation = work.gate == 1 || c.on(flag::use_te_activation_func) ||
                              (c.on(flag::swiglu) && c.on(flag::bias_swiglu_fusion));
  work.has_rope = c.is_one_of(flag::position_embedding_type, {"rope", "yarn", "mrope"});
  if (c.is(flag::position_embedding_type, "rope") && (work.is_ascend || !c.on(flag::apply_rope_fusion))) {
    work.rotated = work.latent.rotary > 0 ? work.latent.rotary
                                          : work.head_size * std::clamp(c[flag::rotary_percent], 0.0, 1.0);
  }
  work.has_post_norms = c.on(flag::post_norm);
  work.has_head_norms = c.on(flag::qk_layernorm) || c.on(flag::qk_l2_norm);
  work.has_attention_dropout = c[flag::attention_dropout] > 0;
  work.has_hidden_dropout = c[flag::hidden_dropout] > 0;
  work.repeats_keys = c.on(flag::kv_head_repeat_before_uly_alltoall);
  work.gathers_keys = work.is_ascend ? c.is(flag::context_parallel_algo, "kvallgather_cp_algo")
                                     : work.split.cp > 1 && c.includes(flag::cp_comm_type, "allgather");
  work.reorders_attention_output = c.is(flag::shape_order, "BNSD");
  work.fuses_gradients = c.on(flag::gradient_accumulation_fusion);
  work.keeps_output_placeholder = work.fuses_gradients && traits(c).output_layer_caches_placeholder;
  work.caps_logits = c.on(flag::output_logit_softcapping);
  work.has_in_place_loss = c.on(flag::cross_entropy_loss_fusion) && c.is(flag::cross_entropy_fusion_impl, "te");
  work.has_compiled_loss = c.on(flag::cross_entropy_loss_fusion) && !work.has_in_place_loss && !work.is_ascend;
  work.has_fp8 = uses_engine && c.has(flag::fp8);
  work.has_loader_mask = c.on(flag::create_attention_mask_in_dataloader);
  if (c.is(flag::loss_compute_mode, "chunk") && architecture::holds_all_logits(c)) {
    work.loss_chunk = std::min(work.sequence, count_of(c, flag::loss_chunk_size));
  }
}

void read_tuning(Reader& c, Workload& work) {
  Tuning& tuning = work.tuning;
  if (c.on(flag::lora_target_modules)) {
    tuning.is_frozen = true;
    tuning.trains_attention_input = c.includes(flag::lora_target_modules, "linear_qkv");
    tuning.trains_mlp_input = c.includes(flag::lora_target_modules, "linear_fc1");
    tuning.trains_mlp_output = c.includes(flag::lora_target_modules, "linear_fc2");
    tuning.rebuilds_weights = c.on(flag::lora_fusion) || c.on(flag::qlora);
    work.fuses_gradients = true;
    work.experts.fuses_gradients = true;
  }
  // The pretraining entries do not look at --stage.
  if (c.has(flag::stage) && !(c.is_entry_given() && c.program().role == Program::Role::pretraining)) {
    tuning.has_reference_model = c.is(flag::stage, "dpo");
    tuning.builds_masks = !c.on(flag::reset_attention_mask);
    work.batch *= tuning.has_reference_model ? 2 : 1;
  }
}

}  // namespace

double Workload::key_heads() const {
  if (!has_flash_attention || (repeats_keys && split.ulysses > 1)) {
    return heads;
  }
  // Every rank of an exchange must get a whole head.
  const double head_ranks = (split.is_tp_2d() ? split.tp_x : split.tp) * split.ulysses;
  return std::min(heads, std::max(query_groups, head_ranks));
}

Workload workload_of(Reader& c) {
  Workload work{.split = degrees_of(c),
                .sequence = count_of(c, flag::seq_length),
                .batch = count_of(c, flag::micro_batch_size),
                .element = c.is(flag::params_dtype, "fp32") ? k_fp32 : 2,
                .hidden = count_of(c, flag::hidden_size),
                .heads = count_of(c, flag::num_attention_heads),
                .query_groups = architecture::query_groups(c).real(),
                .head_size = count_of(c, flag::kv_channels),
                .ffn = c[flag::ffn_hidden_size].real(),
                .gate = architecture::has_gated_mlp(c) ? 2.0 : 1.0,
                .vocabulary = count_of(c, flag::padded_vocabulary)};
  if (architecture::has_latent_attention(c)) {
    work.latent = latent_sizes(c);
  }
  if (architecture::layer_spec(c) == architecture::Spec::deepseek4) {
    work.compressed = compressed_sizes(c);
    work.streams = c.on(flag::enable_mhc) ? count_of(c, flag::hc_mult) : 1;
    work.has_fused_streams = c.on(flag::use_fused_mhc);
  }
  if (c.on(flag::num_experts)) {
    work.experts = expert_sizes(c);
  }
  read_mixer(c, work);
  read_kernels(c, work);
  read_tuning(c, work);
  return work;
}

}  // namespace trainplan::memory
