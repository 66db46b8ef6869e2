// Stand-ins for the CUDA libraries that Megatron imports, among them its optimizer.

#include "engine/context.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::requirements_basic {
namespace {

constexpr std::string_view k_adam = "apex.optimizers.FusedAdam";

// An empty replacement is a stub that only lets the import succeed.
constexpr PatchRow k_libraries[] = {
  {"torch.compile", "dummy_compile"},
  {"torch.jit.script", "dummy_compile"},
  {"importlib.metadata.version", "version_wrapper"},
  {"transformer_engine.pytorch.LayerNorm", "MindSpeedTELayernorm"},
  {"transformer_engine.pytorch.LayerNormLinear", "Module"},
  {"transformer_engine.pytorch.DotProductAttention", "Module"},
  {"transformer_engine.pytorch.Linear", "Module"},
  {"transformer_engine.pytorch.GroupedLinear", "Module"},
  {"transformer_engine.pytorch.distributed.CudaRNGStatesTracker", "Module"},
  {"transformer_engine.common.recipe.DelayedScaling", "Module"},
  {"flash_attn.flash_attn_interface.flash_attn_unpadded_func", ""},
  {"amp_C.multi_tensor_l2norm", "multi_tensor_l2norm"},
  {"amp_C.multi_tensor_scale", "multi_tensor_scale"},
  {"apex.multi_tensor_apply.multi_tensor_applier", "multi_tensor_applier"},
  {"apex.normalization.fused_layer_norm.fused_layer_norm_affine", "fused_layer_norm_affine"},
  {"fused_layer_norm_cuda", ""},
  {"fused_weight_gradient_mlp_cuda.wgrad_gemm_accum_fp32", "npu_matmul_add_fp32"},
  {"fused_weight_gradient_mlp_cuda.wgrad_gemm_accum_fp16", "npu_matmul_add_fp16"},
  {"apex.normalization.fused_layer_norm.FusedLayerNormAffineFunction", "FusedLayerNormAffineFunction"},
  {"torch.nn.parameter.Parameter.type", "type_wrapper"},
  {"torch.Tensor.type", "type_wrapper"},
  {"torch.Tensor.view", "ensure_contiguous_wrapper"},
  {"torch.distributed._all_gather_base", "all_gather_into_tensor"},
  {"torch.distributed._reduce_scatter_base", "reduce_scatter_tensor"},
  {"torch.distributed.all_reduce", "torch_all_reduce_double_dtype_bypass_wrapper"},
  {"torch._C._jit_set_nvfuser_enabled", "dummy_function"},
};

void patch_optimizers(Context& c) {
  if (c.on(flag::o2_optimizer)) {
    c.patch(k_adam, "O2AdamW");
    return;
  }
  if (c.is(flag::optimizer_selection, "fused_torch_adamw")) {
    c.patch(k_adam, "FusedTorchAdamW");
  } else if (c.is(flag::optimizer_selection, "fused_adamw")) {
    c.patch(k_adam, "AdamW");
  }
  c.patch("apex.optimizers.FusedSGD", "SGD");
}

constexpr Rule k_o2_without_bf16{
  .name = "o2-optimizer-without-bf16",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::optimizer,
  .stacks = k_llm,
  .since = release::mindspeed(26, 0),
  .why = "O2AdamW keeps both Adam moments in bf16. Its guide allows it for bf16 training only, and no code checks.",
  .upstream = "MindSpeed-LLM:docs/zh/pytorch/features/mcore/o2.md",
  .bad = "--o2-optimizer --fp16 without --bf16",
  .good = "--o2-optimizer",
  .check =
    [](Context& c) {
      if (c.on(flag::o2_optimizer) && !c.on(flag::bf16)) {
        c.report(flag::o2_optimizer, "--o2-optimizer is meant for bf16 training, and this job trains in {}",
                 c.on(flag::fp16) ? "fp16" : "fp32")
          .fix_by_removing(flag::o2_optimizer);
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.is_early = true, .apply = [](Context& c) { c.patch(k_libraries); }},
  Patches{.is_early = true, .apply = patch_optimizers},
  Patches{
    .stacks = k_llm,
    .since = release::llm(2, 3),
    .is_early = true,
    .apply =
      [](Context& c) {
        if (c.on(flag::lora_target_modules)) {
          c.patch("torch.nn.Module._load_from_state_dict", "_load_from_state_dict_wrapper");
        }
      },
  },
  Patches{.stacks = k_llm, .apply = [](Context& c) { c.patch("importlib.metadata.version", "version_wrapper"); }},
  Rule{
    .name = "o2-optimizer-overrides-selection",
    .severity = Severity::warning,
    .moment = Moment::patch,
    .stacks = k_llm,
    .why = "The half-precision optimizer is installed first, and the selection is then never looked at.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/megatron_basic/requirements_basic.py:optimizer_selection",
    .bad = "--o2-optimizer --optimizer-selection fused_torch_adamw",
    .good = "--o2-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::o2_optimizer) && c.is(flag::optimizer_selection, "fused_torch_adamw")) {
          c.report(flag::optimizer_selection, "{} is ignored: --o2-optimizer makes the optimizer O2AdamW",
                   c.shown(flag::optimizer_selection))
            .fix_by_removing(flag::optimizer_selection)
            .fix_by_removing(flag::o2_optimizer);
        }
      },
  },
  Rule{
    .name = "torch-adamw-cannot-resume",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "the job stops with a KeyError if the checkpoint has optimizer state",
    .why = "PyTorch's AdamW counts steps for each weight. The distributed optimizer takes it for Apex's, which counts "
           "them once, and so loads a state without those counts.",
    .upstream = "Megatron-LM:megatron/core/optimizer/distrib_optimizer.py:DistributedOptimizer.load_state_dict",
    .bad = "--optimizer-selection fused_torch_adamw --use-distributed-optimizer --load out",
    .good = "--use-distributed-optimizer --load out",
    .check =
      [](Context& c) {
        if (c.is(flag::optimizer_class, "FusedTorchAdamW") && c.has(flag::load) &&
            c.on(flag::use_distributed_optimizer) && !c.on(flag::no_load_optim) && !c.on(flag::finetune)) {
          c.report(flag::optimizer_selection, "with {}, the distributed optimizer cannot load its state",
                   c.shown(flag::optimizer_selection))
            .fix_by_removing(flag::optimizer_selection)
            .fix(flag::no_load_optim, true);
        }
      },
  },
  k_o2_without_bf16,
  variant_of(k_o2_without_bf16,
             {
               .stacks = k_llm,
               .before = release::mindspeed(26, 0),
               .upstream = "MindSpeed-LLM:docs/pytorch/features/o2.md",
             }),
  Rule{
    .name = "o2-gradient-has-no-effect",
    .severity = Severity::warning,
    .moment = Moment::train,
    .stacks = k_llm,
    .why = "The parser accepts the flag and no code reads it, so the two bytes per parameter that it promises are not "
           "saved.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/megatron_basic/requirements_basic.py:register_args",
    .bad = "--o2-gradient",
    .good = "--grad-reduce-in-bf16",
    .check =
      [](Context& c) {
        if (c.on(flag::o2_gradient)) {
          c.report(flag::o2_gradient, "--o2-gradient does nothing in this release")
            .note("Megatron's own --grad-reduce-in-bf16 keeps the gradients in half precision")
            .fix_by_removing(flag::o2_gradient);
        }
      },
  },
};

const Registration k_registration({.id = feature::requirements_basic, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::requirements_basic
