// What the libraries behind the flex dispatcher and the fused experts need when the layers are built.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/routing.hpp"

namespace trainplan::features::moe_back_ends {
namespace {

using architecture::has_moe_layers;

constexpr std::string_view k_flex =
  "Megatron-LM:megatron/core/transformer/moe/token_dispatcher.py:MoEFlexTokenDispatcher.__init__";
constexpr Flag k_fuser = flag::use_transformer_engine_op_fuser;

bool has_flex_dispatcher(Reader& c) {
  // LoRA builds the alltoall_seq dispatcher whatever the flag says.
  return c.is(flag::moe_token_dispatcher_type, "flex") && architecture::has_stock_moe_layers(c) &&
         !c.on(flag::lora_target_modules);
}

void check_nccl_back_end(Context& c) {
  if (!has_flex_dispatcher(c) || routing::flex_back_end(c) != "ncclep") {
    return;
  }
  if (!c.has(flag::moe_expert_rank_capacity_factor)) {
    c.require_on(flag::moe_flex_dispatcher_backend, flag::moe_expert_rank_capacity_factor);
  }
  if (c.on(flag::moe_ncclep_static_shape)) {
    c.require_on(flag::moe_ncclep_static_shape, k_fuser);
    c.require_on(flag::moe_ncclep_static_shape, flag::moe_grouped_gemm);
  } else if (c.on(flag::moe_ncclep_zero_copy)) {
    c.require_on(flag::moe_ncclep_zero_copy, flag::moe_ncclep_static_shape);
  }
}

bool has_fused_experts(Reader& c) {
  return c.on(k_fuser) && c.on(flag::moe_grouped_gemm) && architecture::uses_transformer_engine(c) && has_moe_layers(c);
}

bool has_gate(Reader& c) {
  return c.on(flag::swiglu) || c.on(flag::quick_geglu);
}

void check_fused_experts(Context& c) {
  if (!has_fused_experts(c)) {
    return;
  }
  c.require_equal(k_fuser, flag::expert_tensor_parallel_size, 1);
  c.require_off(k_fuser, flag::moe_apply_probs_on_input);
  if (c.on(flag::squared_relu)) {
    c.require_on(k_fuser, flag::use_fused_weighted_squared_relu);
  } else if (!has_gate(c)) {
    c.report(k_fuser, "fused experts need --swiglu, --quick-geglu or --squared-relu")
      .missing(flag::swiglu)
      .fix_by_removing(k_fuser);
  }
  for (const std::string_view part : {"expert_fc1", "moe_act"}) {
    if (c.on(flag::fine_grained_activation_offloading) && c.includes(flag::offload_modules, part)) {
      c.report(flag::offload_modules, "fused experts cannot be used with {} in --offload-modules", part)
        .fix_by_removing(k_fuser);
      return;
    }
  }
}

constexpr std::string_view k_kernel_variable = "NVTE_CUTEDSL_FUSED_GROUPED_MLP";

bool needs_kernel_variable(Reader& c) {
  return has_fused_experts(c) &&
         (has_gate(c) || (c.on(flag::moe_ncclep_static_shape) && (c.on(flag::fp8) || c.on(flag::fp4)) &&
                          has_flex_dispatcher(c) && routing::flex_back_end(c) == "ncclep"));
}

constexpr Flag k_grouped_shared = flag::use_grouped_gemm_for_shared_expert;

bool has_grouped_shared_expert(Reader& c) {
  return c.on(k_grouped_shared) && c.has(flag::moe_shared_expert_intermediate_size) && has_moe_layers(c) &&
         !c.is(flag::transformer_impl, "inference_optimized");
}

void check_grouped_shared_expert(Context& c) {
  if (!has_grouped_shared_expert(c)) {
    return;
  }
  c.require_one_of(k_grouped_shared, flag::transformer_impl, {"transformer_engine"});
  c.require_on(k_grouped_shared, flag::swiglu);
  if (!c.has(flag::moe_shared_expert_glu_interleave_size)) {
    c.require_on(k_grouped_shared, flag::moe_shared_expert_glu_interleave_size);
  }
}

void check_grouped_shared_format(Context& c) {
  if (has_grouped_shared_expert(c) && !(c.on(flag::fp4) && c.is(flag::fp4_recipe, "nvfp4")) &&
      !(c.on(flag::fp8) && c.is(flag::fp8_recipe, "mxfp8"))) {
    c.report(k_grouped_shared, "{} needs FP8 with the recipe mxfp8, or FP4 with nvfp4", c.spelling(k_grouped_shared))
      .missing(flag::fp8)
      .fix_by_removing(k_grouped_shared);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "flex-dispatcher-on-one-rank",
    .moment = Moment::model,
    .why = "The flex dispatcher is a wrapper around an exchange between ranks, and has no path for a group of one. "
           "From 0.17 its HybridEP back end has.",
    .upstream = k_flex,
    .bad = "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type flex --moe-enable-deepep",
    .good = "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type flex --moe-enable-deepep "
            "--expert-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (has_flex_dispatcher(c) &&
            !(c.is_since(release::megatron(0, 17)) && routing::flex_back_end(c) == "hybridep") &&
            c[flag::expert_model_parallel_size] * architecture::expert_tensor_parallel_size(c) == 1) {
          c.report(flag::moe_token_dispatcher_type, "the flex dispatcher needs the experts to span two ranks or more")
            .missing(flag::expert_model_parallel_size)
            .fix(flag::moe_token_dispatcher_type, "alltoall")
            .fix_by_search(flag::expert_model_parallel_size);
        }
      },
  },
  Rule{
    .name = "flex-dispatcher-without-deepep",
    .moment = Moment::model,
    .before = release::megatron(0, 16),
    .why = "DeepEP is the flex dispatcher's only back end, and must be switched on by name.",
    .upstream = k_flex,
    .bad = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --moe-token-dispatcher-type flex",
    .good = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --moe-token-dispatcher-type flex "
            "--moe-enable-deepep",
    .check =
      [](Context& c) {
        if (has_flex_dispatcher(c) && !c.on(flag::moe_enable_deepep)) {
          Finding& finding = c.report(flag::moe_token_dispatcher_type, "the flex dispatcher needs --moe-enable-deepep");
          if (c.is_stack(k_megatron)) {
            finding.fix(flag::moe_enable_deepep, true);
          }
          finding.missing(flag::moe_enable_deepep).fix(flag::moe_token_dispatcher_type, "alltoall");
        }
      },
  },
  Rule{
    .name = "nccl-back-end-unsupported",
    .moment = Moment::model,
    .since = release::megatron(0, 19),
    .why = "NCCL EP receives into a buffer that the capacity factor sizes. Only the fused grouped experts can work on "
           "that buffer whole, which copying nothing in turn needs.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/token_dispatcher.py:_NCCLEPManager.__init__",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
           "--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend ncclep",
    .good =
      "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --expert-model-parallel-size 2 "
      "--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend ncclep --moe-expert-rank-capacity-factor 2",
    .check = check_nccl_back_end,
  },
  Rule{
    .name = "fused-experts-unsupported",
    .moment = Moment::model,
    .since = release::megatron(0, 18),
    .why = "Transformer Engine fuses both matrices of whole experts with one of three activations, and leaves nothing "
           "between them to offload.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:TEGroupedMLP._is_fused_impl_supported",
    .bad = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-grouped-gemm "
           "--use-transformer-engine-op-fuser",
    .good = "--num-experts 8 --disable-bias-linear --transformer-impl transformer_engine --moe-grouped-gemm --swiglu "
            "--use-transformer-engine-op-fuser",
    .check = check_fused_experts,
  },
  Rule{
    .name = "fused-expert-kernel-switched-off",
    .moment = Moment::model,
    .since = release::megatron(0, 19),
    .why = "Transformer Engine uses its fused kernel for gated experts only if this variable is above 0.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/experts.py:TEGroupedMLP._is_fused_impl_supported",
    .upstream_names = "use_glu_fusion",
    .bad = "NVTE_CUTEDSL_FUSED_GROUPED_MLP=0 --num-experts 8 --disable-bias-linear --transformer-impl "
           "transformer_engine --moe-grouped-gemm --swiglu --use-transformer-engine-op-fuser",
    .good = "NVTE_CUTEDSL_FUSED_GROUPED_MLP=1 --num-experts 8 --disable-bias-linear --transformer-impl "
            "transformer_engine --moe-grouped-gemm --swiglu --use-transformer-engine-op-fuser",
    .check =
      [](Context& c) {
        if (needs_kernel_variable(c) && c.env(k_kernel_variable) == "0") {
          c.report_env(k_kernel_variable, "these fused experts cannot be used with {}=0", k_kernel_variable)
            .help("set it to 1");
        }
      },
  },
  Rewrite{
    .moment = Moment::model,
    .since = release::megatron(0, 19),
    .because = "the fused experts' kernel is off by default",
    .apply =
      [](Context& c) {
        if (needs_kernel_variable(c)) {
          c.need_env(k_kernel_variable, "1");
        }
      },
  },
  Rewrite{
    .moment = Moment::model,
    .because = "the experts call a library that is installed apart from the stack",
    .apply =
      [](Context& c) {
        // HybridEP is a branch of the same package.
        if ((c.on(flag::moe_enable_deepep) || c.has_flag(flag::moe_flex_dispatcher_backend)) &&
            has_flex_dispatcher(c) && routing::flex_back_end(c) != "ncclep") {
          c.need_from_machine("deep_ep");
        }
        if (c.is_stack(k_megatron) && c.has_flag(flag::moe_use_legacy_grouped_gemm) && c.on(flag::moe_grouped_gemm) &&
            has_moe_layers(c) &&
            (!architecture::uses_transformer_engine(c) || c.on(flag::moe_use_legacy_grouped_gemm))) {
          c.need_from_machine("grouped_gemm");
        }
      },
  },
  Rule{
    .name = "grouped-shared-expert-unsupported",
    .moment = Moment::model,
    .since = release::megatron(0, 19),
    .why = "The shared expert then runs as one kernel of Transformer Engine, which has only SwiGLU with its two halves "
           "interleaved.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/shared_experts.py:_validate_fused_grouped_swiglu",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --transformer-impl transformer_engine "
           "--moe-shared-expert-intermediate-size 512 --use-grouped-gemm-for-shared-expert "
           "--fp8-format e4m3 --fp8-recipe mxfp8",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --transformer-impl transformer_engine "
            "--moe-shared-expert-intermediate-size 512 --use-grouped-gemm-for-shared-expert "
            "--fp8-format e4m3 --fp8-recipe mxfp8 --moe-shared-expert-glu-interleave-size 32",
    .check = check_grouped_shared_expert,
  },
  Rule{
    .name = "grouped-shared-expert-without-block-scaling",
    .moment = Moment::train,
    .during = During::forward,
    .since = release::megatron(0, 19),
    .why = "The shared expert's single kernel exists only for the MXFP8 and NVFP4 formats.",
    .upstream = "Megatron-LM:megatron/core/transformer/moe/shared_experts.py:_get_fused_grouped_swiglu_recipe",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --transformer-impl transformer_engine "
           "--moe-shared-expert-intermediate-size 512 --use-grouped-gemm-for-shared-expert "
           "--moe-shared-expert-glu-interleave-size 32",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --transformer-impl transformer_engine "
            "--moe-shared-expert-intermediate-size 512 --use-grouped-gemm-for-shared-expert "
            "--moe-shared-expert-glu-interleave-size 32 --fp8-format e4m3 --fp8-recipe mxfp8",
    .check = check_grouped_shared_format,
  },
};

const Registration k_registration(part::moe_back_ends, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_back_ends
