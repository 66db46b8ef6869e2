// What the layers of --transformer-impl inference_optimized cannot do.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/megatron/model/citations.hpp"

namespace trainplan::features::inference_layers {
namespace {

using cited::k_post_init;

constexpr TextFlag k_impl = flag::transformer_impl;

bool is_on(Reader& c) {
  return c.is(k_impl, "inference_optimized");
}

void check_layer_options(Context& c) {
  if (!is_on(c)) {
    return;
  }
  c.require_one_of(k_impl, flag::normalization, {"RMSNorm"});
  c.require_off(k_impl, flag::apply_layernorm_1p);
  c.require_off(k_impl, c.on(flag::add_bias_linear) ? flag::add_bias_linear : flag::add_qkv_bias);
}

void check_expert_options(Context& c) {
  if (!is_on(c) || !c.has(flag::num_experts)) {
    return;
  }
  c.require_equal(k_impl, flag::expert_tensor_parallel_size, 1);
  c.require_off(k_impl, flag::moe_router_padding_for_quantization);
  c.require_one_of(k_impl, flag::moe_router_dtype, {"fp32"});
  if (c.has(flag::moe_expert_capacity_factor)) {
    c.report(flag::moe_expert_capacity_factor, "{} cannot be used with --moe-expert-capacity-factor", c.shown(k_impl))
      .fix_by_removing(flag::moe_expert_capacity_factor);
  }
  const Flag gate = c.on(flag::quick_geglu) && !c.on(flag::squared_relu) ? flag::quick_geglu : flag::swiglu;
  if (c.is_since(release::megatron(0, 18))) {
    c.require_off(k_impl, gate);
  } else if (c.is(flag::cuda_graph_impl, "local")) {
    c.require_off(flag::cuda_graph_impl, gate);
    c.require_one_of(flag::cuda_graph_impl, flag::inference_grouped_gemm_backend, {"auto", "torch"});
  }
}

void check_own_options(Context& c) {
  for (const BoolFlag option : {flag::inference_fuse_tp_communication, flag::inference_disable_triton_nvls_kernels}) {
    if (c.on(option)) {
      c.require_one_of(option, k_impl, {"inference_optimized"});
    }
  }
}

void check_model_kind(Context& c) {
  if (!is_on(c) || !architecture::builds_gpt(c)) {
    return;
  }
  c.require_off(k_impl, flag::mtp_num_layers);
  if (!c.has(flag::spec)) {
    c.require_off(k_impl,
                  c.on(flag::num_experts) ? Flag(flag::num_experts) : Flag(flag::heterogeneous_layers_config_path));
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "inference-layers-unsupported-option",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "The inference kernels fuse a plain RMSNorm into linear layers that have no bias.",
    .upstream = k_post_init,
    .upstream_names = "add_qkv_bias",
    .bad = "--transformer-impl inference_optimized --normalization RMSNorm",
    .good = "--transformer-impl inference_optimized --normalization RMSNorm --disable-bias-linear",
    .check = check_layer_options,
  },
  Rule{
    .name = "inference-experts-unsupported-option",
    .moment = Moment::config,
    .since = release::megatron(0, 17),
    .why = "The inference kernels take whole experts without a gate, an fp32 router, and no dropping or padding.",
    .upstream = k_post_init,
    .upstream_names = "inference_grouped_gemm_backend",
    .bad = "--transformer-impl inference_optimized --normalization RMSNorm --disable-bias-linear --num-experts 8",
    .good = "--transformer-impl inference_optimized --normalization RMSNorm --disable-bias-linear --num-experts 8 "
            "--moe-router-dtype fp32 --spec my_model.specs layer_spec",
    .check = check_expert_options,
  },
  Rule{
    .name = "inference-option-without-inference-layers",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "These flags choose among the communication kernels that only the inference layers have.",
    .upstream = k_post_init,
    .upstream_names = "transformer_impl",
    .bad = "--inference-fuse-tp-communication",
    .good = "--inference-fuse-tp-communication --transformer-impl inference_optimized --normalization RMSNorm "
            "--disable-bias-linear",
    .check = check_own_options,
  },
  Rule{
    .name = "fused-inference-communication-with-experts",
    .moment = Moment::config,
    .since = release::megatron(0, 17),
    .why =
      "The fused kernel joins a dense layer's communication to the next layer's norm, and has no form for experts.",
    .upstream = k_post_init,
    .upstream_names = "inference_fuse_tp_communication",
    .bad = "--inference-fuse-tp-communication --transformer-impl inference_optimized --normalization RMSNorm "
           "--disable-bias-linear --num-experts 8 --moe-router-dtype fp32",
    .good = "--inference-fuse-tp-communication --transformer-impl inference_optimized --normalization RMSNorm "
            "--disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.on(flag::inference_fuse_tp_communication)) {
          c.require_off(flag::inference_fuse_tp_communication, flag::num_experts);
        }
      },
  },
  Rule{
    .name = "inference-layers-unsupported-model",
    .moment = Moment::model,
    .since = release::megatron(0, 16),
    .before = cited::k_builder_moved,
    .why = "The GPT script cannot build inference layers with experts, multi-token prediction or heterogeneous layers.",
    .upstream = cited::k_builder,
    .bad = "--transformer-impl inference_optimized --normalization RMSNorm --disable-bias-linear --mtp-num-layers 1 "
           "--position-embedding-type rope",
    .good = "--transformer-impl inference_optimized --normalization RMSNorm --disable-bias-linear",
    .check = check_model_kind,
  },
};

const Registration k_registration(part::inference_layers, k_steps);

}  // namespace
}  // namespace trainplan::features::inference_layers
