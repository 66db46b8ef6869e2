// What every Ascend job changes in Megatron: norms, parameter synchronisation, and limits on the pipeline.

#include "engine/context.hpp"

namespace trainplan::features::megatron_basic {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/megatron_basic/megatron_basic.py:validate_args";

constexpr PatchRow k_shared[] = {
  {"megatron.core.tensor_parallel.random._set_cuda_rng_state", "_set_cuda_rng_state"},
  {"megatron.core.models.gpt.gpt_layer_specs.LNImpl", "PTNorm"},
  {"megatron.core.transformer.torch_norm.WrappedTorchNorm", "PTNorm"},
  {"megatron.core.transformer.transformer_block.LayerNormImpl", "PTNorm"},
  {"megatron.core.extensions.transformer_engine.TENorm", "PTNorm"},
  {"megatron.core.distributed.distributed_data_parallel.DistributedDataParallel.start_param_sync", "start_param_sync"},
  {"megatron.core.fp8_utils.quantize_param_shard", "quantize_param_shard"},
  {"megatron.core.optimizer.optimizer.ChainedOptimizer.step", "step"},
  {"megatron.training.initialize._compile_dependencies", "_compile_dependencies"},
  {"megatron.training.utils.get_device_arch_version", "get_device_arch_version"},
};

constexpr PatchRow k_mindspeed_only[] = {
  {"megatron.core.dist_checkpointing.strategies.filesystem_async.FileSystemWriterAsync.preload_tensors",
   "preload_tensors"},
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.load_state_dict", "dist_optim_load_state_dict"},
};

constexpr PatchRow k_state_loaders[] = {
  {"megatron.core.optimizer.distrib_optimizer.DistributedOptimizer.load_parameter_state", "load_parameter_state"},
  {"megatron.core.optimizer.optimizer.ChainedOptimizer.load_parameter_state", "load_parameter_state"},
};

constexpr PatchRow k_bucket_transfers[] = {
  {"megatron.core.distributed.param_and_grad_buffer._ParamAndGradBucketGroup.start_param_sync", "start_param_sync"},
  {"megatron.core.distributed.param_and_grad_buffer._ParamAndGradBucketGroup.finish_param_sync", "finish_param_sync"},
  {"megatron.core.distributed.param_and_grad_buffer._ParamAndGradBucketGroup.start_grad_sync", "start_grad_sync"},
  {"megatron.core.distributed.param_and_grad_buffer._ParamAndGradBucketGroup.finish_grad_sync", "finish_grad_sync"},
};

void patch_mindspeed(Context& c) {
  if (c.is_since(release::mindspeed(26, 0))) {
    c.patch("megatron.core.transformer.transformer_config.TransformerConfig.__init_subclass__",
            "transformer_config_init_subclass");
  } else {
    c.patch(k_bucket_transfers);
  }
  c.patch(k_mindspeed_only);
  if (c.is_since(release::mindspeed(26, 1))) {
    c.patch(k_state_loaders);
  }
}

void patch_llm(Context& c) {
  c.patch(k_bucket_transfers);
  c.patch("megatron.core.transformer.transformer_layer.TransformerLayer", "TransformerLayer");
  if (c.is_since(release::llm(26, 1))) {
    c.patch("megatron.core.distributed.param_and_grad_buffer._ParamAndGradBuffer.__init__",
            "param_and_grad_buffer_init");
    c.patch("megatron.core.transformer.transformer_layer.TransformerLayerSubmodules",
            "CustomTransformerLayerSubmodules");
  }
}

void drop_single_virtual_stage(Context& c) {
  const bool is_interleaved = c.has(flag::num_layers_per_virtual_pipeline_stage) ||
                              c.has(flag::num_virtual_stages_per_pipeline_rank);
  if (is_interleaved && c.value_or(flag::virtual_pipeline_model_parallel_size, 0) == 1 && !c.on(flag::moe_fb_overlap)) {
    c.set(flag::virtual_pipeline_model_parallel_size, Value());
    c.set(flag::overlap_p2p_comm, false);
  }
}

void check_virtual_stage_size(Context& c) {
  if (!c.has(flag::num_layers_per_virtual_pipeline_stage)) {
    return;
  }
  const Int stages = c[flag::pipeline_model_parallel_size];
  // With two stages MindSpeed-LLM has made the same check already.
  if (stages == 2 && c.has_feature(feature::training_basic)) {
    return;
  }
  const Int layers = c[flag::num_layers_per_virtual_pipeline_stage];
  if (layers * stages == c[flag::num_layers]) {
    c.report(flag::num_layers_per_virtual_pipeline_stage,
             "virtual stages of {} layers leave nothing to interleave: {} layers on {} stages are one chunk each",
             layers, c[flag::num_layers], stages)
      .fix_by_removing(flag::num_layers_per_virtual_pipeline_stage)
      .fix_to_divisor(flag::num_layers_per_virtual_pipeline_stage, layers);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_shared); }},
  Patches{.stacks = k_mindspeed, .apply = patch_mindspeed},
  Patches{.stacks = k_llm, .apply = patch_llm},
  Rewrite{
    .sets = {flag::virtual_pipeline_model_parallel_size, flag::overlap_p2p_comm},
    .because = "one virtual stage per rank is the plain pipeline schedule",
    .apply = drop_single_virtual_stage,
  },
  Rule{
    .name = "virtual-stage-fills-pipeline-stage",
    .since = release::mindspeed(2, 3),
    .why = "Interleaving needs at least two chunks on each rank. Megatron tolerates one, and MindSpeed does not.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1",
    .check = check_virtual_stage_size,
  },
  Rule{
    .name = "deferred-embedding-wgrad-on-ascend",
    .since = release::mindspeed(2, 3),
    .why = "MindSpeed has not ported the deferred weight gradient of the output layer, and rejects the flag outright.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --defer-embedding-wgrad-compute",
    .good = "--pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.on(flag::defer_embedding_wgrad_compute)) {
          c.report(flag::defer_embedding_wgrad_compute, "--defer-embedding-wgrad-compute is not supported on Ascend")
            .fix_by_removing(flag::defer_embedding_wgrad_compute);
        }
      },
  },
};

const Registration k_registration({.id = feature::megatron_basic, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::megatron_basic
