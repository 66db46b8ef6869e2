// TransformerConfig's checks on the kernels and libraries that later releases offer for experts.

#include "engine/context.hpp"
#include "job/routing.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_kernel_config {
namespace {

constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__";

constexpr TextFlag k_back_end = flag::moe_flex_dispatcher_backend;
constexpr Flag k_fuser = flag::use_transformer_engine_op_fuser;

void check_single_weight(Context& c) {
  constexpr Flag k_weight = flag::moe_single_grouped_weight;
  if (!c.on(k_weight)) {
    return;
  }
  c.require_on(k_weight, flag::moe_grouped_gemm);
  const bool needs_fuser = c.is_since(release::megatron(0, 19));
  if (needs_fuser) {
    c.require_on(k_weight, k_fuser);
  } else {
    c.require_off(k_weight, flag::fp4);
    c.require_on(k_weight, flag::fp8);
  }
  if (c.on(flag::fp8)) {
    c.require_one_of(k_weight, flag::fp8_recipe, {"mxfp8"});
  } else if (needs_fuser && c.on(flag::fp4)) {
    c.require_one_of(k_weight, flag::fp4_recipe, {"nvfp4"});
  }
}

void check_back_end(Context& c) {
  if (c.on(flag::moe_enable_deepep)) {
    if (c.is(k_back_end, "hybridep")) {
      c.require_off(k_back_end, flag::moe_enable_deepep);
    }
  } else if (c.is(k_back_end, "ncclep")) {
    c.require_one_of(k_back_end, flag::moe_token_dispatcher_type, {"flex"});
  }
}

void check_multiprocessor_counts(Context& c) {
  if (c.has(flag::moe_deepep_num_sms) && c.has(flag::moe_hybridep_num_sms) &&
      !c.has(flag::moe_flex_dispatcher_num_sms) && c[flag::moe_deepep_num_sms] != c[flag::moe_hybridep_num_sms]) {
    const bool is_hybrid = routing::flex_back_end(c) == "hybridep";
    const Flag unused = is_hybrid ? flag::moe_deepep_num_sms : flag::moe_hybridep_num_sms;
    c.report(unused, "{} and {} disagree", c.shown(flag::moe_deepep_num_sms), c.shown(flag::moe_hybridep_num_sms))
      .fix_by_removing(unused);
  }
}

void check_rank_capacity(Context& c) {
  constexpr Flag k_factor = flag::moe_expert_rank_capacity_factor;
  if (!c.has(k_factor)) {
    return;
  }
  const std::string_view back_end = routing::flex_back_end(c);
  if (back_end == "hybridep") {
    c.require_on(k_factor, k_fuser);
  } else if (back_end == "ncclep") {
    return;
  } else if (c.on(flag::moe_enable_deepep)) {
    c.require_off(k_factor, flag::moe_enable_deepep);
  } else if (c.is_since(release::megatron(0, 19))) {
    c.require_one_of(k_factor, k_back_end, {"hybridep", "ncclep"});
  } else {
    c.require_one_of(k_factor, k_back_end, {"hybridep"});
  }
}

void check_paged_stash(Context& c) {
  constexpr Flag k_stash = flag::moe_paged_stash;
  if (!c.on(k_stash)) {
    return;
  }
  if (c[flag::cpu_offloading_num_layers] > 0) {
    c.require_off(k_stash, flag::cpu_offloading_num_layers);
  }
  if (!c.has(flag::moe_expert_rank_capacity_factor)) {
    c.require_on(k_stash, flag::moe_expert_rank_capacity_factor);
  }
  for (const std::string_view part : {"expert_fc1", "moe_act", "fused_group_mlp"}) {
    if (c.includes(flag::offload_modules, part) &&
        (part != "fused_group_mlp" || c.is_since(release::megatron(0, 19)))) {
      c.report(flag::offload_modules, "--moe-paged-stash cannot be used with {} in --offload-modules", part)
        .fix_by_removing(k_stash);
      return;
    }
  }
}

void check_router_padding(Context& c) {
  const Flag padding = c.on(flag::moe_router_padding_for_fp8) ? flag::moe_router_padding_for_fp8
                                                              : flag::moe_router_padding_for_quantization;
  if (!c.on(padding)) {
    return;
  }
  if (!(c.has_flag(flag::moe_router_padding_for_quantization) && c.has(flag::fp4))) {
    c.require_on(padding, flag::fp8);
  }
  c.require_one_of(padding, flag::moe_token_dispatcher_type, {"alltoall", "flex"});
}

constexpr Rule k_router_padding{
  .name = "router-padding-unsupported",
  .moment = Moment::config,
  .since = release::megatron(0, 13),
  .before = release::megatron(0, 16),
  .why =
    "The router pads each expert's tokens to the multiple that quantized kernels need, which the allgather "
    "dispatcher cannot carry.",
  .upstream = k_post_init,
  .upstream_names = "moe_router_padding_for_fp8",
  .bad =
    "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-token-dispatcher-type "
    "alltoall --moe-router-padding-for-fp8",
  .good =
    "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-token-dispatcher-type "
    "alltoall --moe-router-padding-for-fp8 --fp8-format e4m3",
  .check = check_router_padding,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "single-grouped-weight-unsupported",
    .moment = Moment::config,
    .since = release::megatron(0, 18),
    .why = "One tensor for all of a rank's experts works only in the grouped kernels: in 0.18 for MXFP8, and from 0.19 "
           "in the fused ones, which also take bf16 and NVFP4.",
    .upstream = k_post_init,
    .upstream_names = "moe_single_grouped_weight",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-grouped-gemm "
           "--moe-single-grouped-weight",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-grouped-gemm --swiglu "
            "--use-transformer-engine-op-fuser --fp8-format e4m3 --fp8-recipe mxfp8 --moe-single-grouped-weight",
    .check = check_single_weight,
  },
  Rule{
    .name = "single-grouped-bias-unsupported",
    .moment = Moment::config,
    .since = release::megatron(0, 18),
    .why = "The flag joins the biases of grouped experts into one tensor, so there must be such biases.",
    .upstream = k_post_init,
    .upstream_names = "moe_single_grouped_bias",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-grouped-gemm "
           "--moe-single-grouped-bias",
    .good = "--num-experts 8 --transformer-impl transformer_engine --moe-grouped-gemm --no-bias-dropout-fusion "
            "--swiglu --moe-single-grouped-bias",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_single_grouped_bias)) {
          c.require_on(flag::moe_single_grouped_bias, flag::moe_grouped_gemm);
          c.require_on(flag::moe_single_grouped_bias, flag::add_bias_linear);
        }
      },
  },
  Rule{
    .name = "flex-back-end-conflict",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "The flex dispatcher has one back end, and --moe-enable-deepep is the older way to choose DeepEP. NCCL EP "
           "serves no other dispatcher.",
    .upstream = k_post_init,
    .upstream_names = "moe_flex_dispatcher_backend",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep --moe-enable-deepep",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep",
    .check = check_back_end,
  },
  Rule{
    .name = "dispatcher-multiprocessor-counts-differ",
    .moment = Moment::config,
    .since = release::megatron(0, 19),
    .why = "Both flags are old spellings of --moe-flex-dispatcher-num-sms, which holds one number.",
    .upstream = k_post_init,
    .upstream_names = "_deprecated_num_sms",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type flex --moe-deepep-num-sms 20 --moe-hybridep-num-sms 16",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type flex --moe-deepep-num-sms 20",
    .check = check_multiprocessor_counts,
  },
  Rule{
    .name = "rank-capacity-unsupported",
    .moment = Moment::config,
    .since = release::megatron(0, 18),
    .why = "A fixed budget of tokens for each rank needs a back end with buffers of a fixed size. HybridEP's also need "
           "the fused experts.",
    .upstream = k_post_init,
    .upstream_names = "moe_expert_rank_capacity_factor",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type flex --moe-expert-rank-capacity-factor 1.5",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep --moe-grouped-gemm --swiglu "
            "--use-transformer-engine-op-fuser --moe-expert-rank-capacity-factor 1.5",
    .check = check_rank_capacity,
  },
  Rule{
    .name = "paged-stash-unsupported",
    .moment = Moment::config,
    .since = release::megatron(0, 18),
    .why = "The stash keeps the used part of the experts' fixed-size buffers, and takes over activations that "
           "offloading would move too.",
    .upstream = k_post_init,
    .upstream_names = "moe_paged_stash",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep --moe-grouped-gemm --swiglu "
           "--use-transformer-engine-op-fuser --moe-paged-stash",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size "
            "2 --moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep --moe-grouped-gemm --swiglu "
            "--use-transformer-engine-op-fuser --moe-expert-rank-capacity-factor 1.5 --moe-paged-stash",
    .check = check_paged_stash,
  },
  k_router_padding,
  variant_of(k_router_padding, {.since = release::megatron(0, 16),
                                .upstream = k_post_init,
                                .upstream_names = "moe_router_padding_for_quantization"}),
};

const Registration k_registration(part::moe_kernel_config, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_kernel_config
