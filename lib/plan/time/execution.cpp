#include "plan/time/execution.hpp"

#include <algorithm>

#include "flags/handles.hpp"
#include "job/architecture.hpp"
#include "job/traits.hpp"

namespace trainplan::timing {
namespace {

Overlaps overlaps_of(Reader& c) {
  const auto any_of = [&](std::initializer_list<Flag> flags) {
    return std::ranges::any_of(flags, [&](Flag option) { return c.parsed(option).is_truthy(); });
  };
  return {
    .tensor = any_of({flag::tp_comm_overlap, flag::use_ascend_mc2, flag::use_ascend_coc, flag::coc_fused_kernel,
                      flag::enable_overlap_ag_with_matmul, flag::enable_overlap_matmul_with_rs}),
    .experts = any_of({flag::moe_alltoall_overlap_comm, flag::moe_allgather_overlap_comm, flag::moe_fb_overlap,
                       flag::moe_alltoall_mc2, flag::overlap_moe_expert_parallel_comm}),
    .pipeline = any_of({flag::overlap_p2p_comm}),
    .gradients = any_of({flag::overlap_grad_reduce}),
    .parameters = any_of({flag::overlap_param_gather}),
  };
}

void read_window(Reader& c, Execution& execution) {
  execution.window = std::max(0.0, architecture::attention_window(c).real());
  const Int layers = c[flag::num_layers];
  for (Int number = 0; execution.window > 0 && number < layers; number += 1) {
    execution.windowed_share += architecture::has_window(c, number) ? 1 / layers.real() : 0;
  }
  // A sparse kernel reads only the keys that the indexer has picked.
  if (c.on(flag::enable_dsa_indexer) && c.on(flag::use_sparse_flash_attn)) {
    execution.window = c[flag::index_topk].real();
    execution.windowed_share = 1;
  }
}

}  // namespace

Execution execution_of(Reader& c) {
  const bool is_npu = traits(c).runs_on_npus;
  const bool is_flex = c.is(flag::moe_token_dispatcher_type, "flex");
  Execution execution{
    .overlaps = overlaps_of(c),
    .has_stages_adjacent = c.on(flag::use_tp_pp_dp_mapping),
    .has_general_mask = (c.is(flag::attention_mask_type, "general") && !c.on(flag::reset_attention_mask)) ||
                        (c.on(flag::enable_dsa_indexer) && !c.on(flag::use_sparse_flash_attn)),
    .is_deterministic = c.on(flag::deterministic_mode) || c.on(flag::npu_deterministic),
    .has_fused_rope = is_npu ? c.on(flag::use_fused_rotary_pos_emb) : c.on(flag::apply_rope_fusion),
    .has_fused_softmax = c.on(flag::masked_softmax_fusion),
    .has_fused_ring_update = !is_npu || c.on(flag::use_fused_ring_attention_update),
    .has_fused_delta_rule = !is_npu || c.on(flag::use_triton_gdn),
    .gradient_bytes = c.on(flag::accumulate_allreduce_grads_in_fp32) || c.is(flag::params_dtype, "fp32") ? 4.0 : 2.0,
    .has_fused_permutation = c.on(flag::moe_permute_fusion) || c.on(flag::use_fused_moe_token_permute_and_unpermute),
    .merges_expert_copies = is_flex,
    .has_even_routing = c.on(flag::moe_pad_expert_input_to_capacity) || c.on(flag::moe_router_force_load_balancing) ||
                        c.on(flag::fix_router),
    .replays_graphs = c.on(flag::enable_cuda_graph) || c.on(flag::external_cuda_graph) ||
                      (c.has(flag::cuda_graph_impl) && !c.is(flag::cuda_graph_impl, "none"))};
  read_window(c, execution);
  return execution;
}

}  // namespace trainplan::timing
