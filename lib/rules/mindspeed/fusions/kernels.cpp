// The NPU kernels that every job gets, whatever its flags: SwiGLU, softmax and grouped matmul.

#include "engine/context.hpp"

namespace trainplan::features::kernels {
namespace {

constexpr PatchRow k_swiglu[] = {
  {"megatron.core.fusions.fused_bias_swiglu.SwiGLUFunction", "SwiGLUFunction"},
  {"megatron.core.fusions.fused_bias_swiglu.BiasSwiGLUFunction", "BiasSwiGLUFunction"},
};

constexpr PatchRow k_softmax[] = {
  {"megatron.core.fusions.fused_softmax.ScaledUpperTriangMaskedSoftmax", "ScaledUpperTriangMaskedSoftmax"},
  {"megatron.core.fusions.fused_softmax.ScaledMaskedSoftmax", "ScaledMaskedSoftmax"},
  {"megatron.core.fusions.fused_softmax.ScaledSoftmax", "ScaledSoftmax"},
  {"megatron.core.fusions.fused_softmax.FusedScaleMaskSoftmax.is_kernel_available", "is_kernel_available"},
  {"megatron.core.fusions.fused_softmax.FusedScaleMaskSoftmax.forward_fused_softmax", "forward_fused_softmax"},
};

constexpr PatchRow k_grouped_matmul[] = {
  {"megatron.core.transformer.moe.grouped_gemm_util.ops", "Ops"},
  {"megatron.core.transformer.moe.grouped_gemm_util.grouped_gemm_is_available", "grouped_gemm_is_available"},
  {"megatron.core.transformer.moe.grouped_gemm_util.assert_grouped_gemm_is_available",
   "assert_grouped_gemm_is_available"},
  {"torch.cuda.get_device_capability", "get_device_capability"},
};

constexpr Step k_swiglu_steps[] = {Patches{.apply = [](Context& c) { c.patch(k_swiglu); }}};
constexpr Step k_softmax_steps[] = {Patches{.apply = [](Context& c) { c.patch(k_softmax); }}};
constexpr Step k_grouped_matmul_steps[] = {Patches{.apply = [](Context& c) { c.patch(k_grouped_matmul); }}};

const Registration k_fused_swiglu({.id = feature::fused_swiglu, .is_installed = always, .steps = k_swiglu_steps});
const Registration k_fused_softmax({.id = feature::fused_softmax, .is_installed = always, .steps = k_softmax_steps});
const Registration k_grouped({.id = feature::grouped_matmul, .is_installed = always, .steps = k_grouped_matmul_steps});

}  // namespace
}  // namespace trainplan::features::kernels
