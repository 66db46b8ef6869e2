#pragma once

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan {

/// The class that several features replace, each with a layer of its own.
inline constexpr std::string_view k_moe_layer_target = "megatron.core.transformer.moe.moe_layer.MoELayer";
inline constexpr std::string_view k_moe_forward_target = "megatron.core.transformer.moe.moe_layer.MoELayer.forward";

/// Patches are chosen before Megatron's parser has filled in its defaults, so they see only a dispatcher that is given.
inline bool is_dispatcher_given(Reader& c, std::initializer_list<std::string_view> types) {
  return c.is_given(flag::moe_token_dispatcher_type) && c.is_one_of(flag::moe_token_dispatcher_type, types);
}

/// Whether the model has experts, in Megatron's class of layer and not in one of MindSpeed's. Unlike
/// architecture::has_stock_moe_layers, it does not ask whether the model is understood.
inline bool uses_megatron_moe_class(Reader& c) {
  return c.on(flag::num_experts) && !c.on(flag::use_legacy_models) && c.replacement_of(k_moe_layer_target).empty() &&
         !c.is_installed(feature::moe_fb_overlap);
}

/// For a feature that sorts the tokens which a rank receives by expert.
inline void require_several_local_experts(Context& c, Flag subject) {
  constexpr IntFlag k_ranks = flag::expert_model_parallel_size;
  if (const Int holders = architecture::expert_split(c).holders; holders > 1 && c[flag::num_experts] == holders) {
    c.report(k_ranks, "{} needs 2 or more experts on each rank, and the {} experts are spread over {} ranks",
             c.spelling(subject), c[flag::num_experts], holders)
      .also(subject)
      .fix_to_divisor(k_ranks, c[k_ranks])
      .fix_by_removing(subject);
  }
}

inline bool lacks_shared_expert_count(Reader& c) {
  return !c.has(flag::n_shared_experts) && c.has(flag::moe_shared_expert_intermediate_size);
}

inline constexpr std::string_view k_why_shared_experts_are_counted =
  "it is the shared expert's width over the width of an expert";

/// A rewrite that the validators of several MoE layers make.
inline void count_shared_experts(Context& c) {
  if (lacks_shared_expert_count(c)) {
    c.set(flag::n_shared_experts, c[flag::moe_shared_expert_intermediate_size] / c[flag::moe_ffn_hidden_size]);
  }
}

}  // namespace trainplan
