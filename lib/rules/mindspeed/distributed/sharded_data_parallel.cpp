// The Ascend side of fully sharded data parallelism: torch's FSDP2, Megatron's own FSDP, and LayerZeRO.

#include "engine/context.hpp"
#include "engine/resolution.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::sharded_data_parallel {
namespace {

constexpr PatchRow k_fsdp2_patches[] = {
  {"megatron.core.distributed.TorchFullyShardedDataParallel.__init__", "torch_fully_sharded_data_parallel_init"},
  {"megatron.training.checkpointing.load_checkpoint", "load_checkpoint"},
};

constexpr PatchRow k_fsdp2_model_patches[] = {
  {"megatron.training.training.get_model", "get_model"},
  {"megatron.core.utils.get_data_parallel_group_if_dtensor", "get_data_parallel_group_if_dtensor"},
};

constexpr Rule k_with_recompute_flags{
  .name = "fsdp2-with-recompute-flags",
  .severity = Severity::warning,
  .moment = Moment::train,
  .during = During::training,
  .since = release::mindspeed(26, 0),
  .why =
    "The feature's guide asks for Megatron's recomputation to be off, and no code checks. The FSDP2 settings "
    "have a list of modules to recompute, which also changes how their weights are prefetched.",
  .upstream = "MindSpeed:docs/zh/features/fsdp2.md",
  .bad =
    "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights "
    "--recompute-granularity full --recompute-method block --recompute-num-layers 1",
  .good = "--use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights",
  .check =
    [](Context& c) {
      if (c.is_installed(feature::torch_fsdp2) && c.has(flag::recompute_granularity)) {
        c.report(flag::recompute_granularity, "--use-torch-fsdp2 is documented as unsupported with {}",
                 c.shown(flag::recompute_granularity))
          .also(flag::use_torch_fsdp2)
          .help("remove the recompute flags, and list recompute_modules in the file of --fsdp2-config-path");
      }
    },
};

constexpr Step k_fsdp2_steps[] = {
  Rule{
    .name = "two-backends-without-fsdp2",
    .moment = Moment::parse,
    .since = release::mindspeed(2, 3),
    .why = "The parser learns this choice from a patch of the FSDP2 feature, so it is valid only where that feature "
           "is installed.",
    .upstream = "MindSpeed:mindspeed/core/distributed/torch_fully_sharded_data_parallel/arguments.py:"
                "_add_distributed_args_wrapper",
    .bad = "--distributed-backend npu:hccl,cpu:gloo",
    .good = "--distributed-backend npu:hccl,cpu:gloo --use-torch-fsdp2 --no-gradient-accumulation-fusion "
            "--untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.is(flag::distributed_backend, "npu:hccl,cpu:gloo")) {
          c.require_on(flag::distributed_backend, flag::use_torch_fsdp2);
          c.require_equal(flag::distributed_backend, flag::optimization_level, 2);
        }
      },
  },
  Patches{.apply = [](Context& c) { c.patch(k_fsdp2_patches); }},
  Patches{
    .since = release::mindspeed(26, 0),
    .apply = [](Context& c) { c.patch("megatron.training.checkpointing.generate_state_dict", "generate_state_dict"); }},
  Patches{.since = release::mindspeed(2, 3), .apply = [](Context& c) { c.patch(k_fsdp2_model_patches); }},
  Rule{
    .name = "fsdp2-config-without-fsdp2",
    .why = "The file says how FSDP2 wraps the model, and nothing else reads it.",
    .upstream = "MindSpeed:mindspeed/features_manager/distributed/torch_fully_sharded_data_parallel.py:validate_args",
    .bad = "--fsdp2-config-path fsdp2.yaml",
    .good = "--fsdp2-config-path fsdp2.yaml --use-torch-fsdp2 --no-gradient-accumulation-fusion "
            "--untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(flag::fsdp2_config_path)) {
          c.require_on(flag::fsdp2_config_path, flag::use_torch_fsdp2);
        }
      },
  },
  Rule{
    .name = "fsdp2-without-config",
    .moment = Moment::train,
    .when = "when the model is wrapped",
    .why = "On Ascend the wrapper opens the file of FSDP2 settings. From 2.3 on a model with a fully_shard method of "
           "its own can do without, but no model of the stock entry scripts has one.",
    .upstream = "MindSpeed:mindspeed/core/distributed/torch_fully_sharded_data_parallel/"
                "torch_fully_sharded_data_parallel_adaptor.py:torch_fully_sharded_data_parallel_init",
    .bad = "pretrain_gpt.py --use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights",
    .good = "pretrain_gpt.py --use-torch-fsdp2 --no-gradient-accumulation-fusion --untie-embeddings-and-output-weights "
            "--fsdp2-config-path fsdp2.yaml",
    .check =
      [](Context& c) {
        const Job& job = *c.resolution().job;
        if (c.is_installed(feature::torch_fsdp2) && job.entry.is_given && !job.entry.may_add_flags && !job.is_partial &&
            !c.has(flag::fsdp2_config_path)) {
          c.require_on(flag::use_torch_fsdp2, flag::fsdp2_config_path);
        }
      },
  },
  k_with_recompute_flags,
  variant_of(k_with_recompute_flags,
             {
               .before = release::mindspeed(26, 0),
               .upstream = "MindSpeed:docs/features/fsdp2.md",
             }),
};

constexpr PatchRow k_custom_patches[] = {
  {"megatron.core.distributed.custom_fsdp.param_and_grad_buffer.gradient_reduce_preprocessing",
   "gradient_reduce_preprocessing"},
  {"megatron.core.distributed.custom_fsdp.param_and_grad_buffer.GradReducePipeline.mark_bucket_ready",
   "mark_bucket_ready"},
  {"megatron.core.transformer.moe.router.Router.gating", "gating"},
};

constexpr Step k_custom_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_custom_patches); }},
};

constexpr PatchRow k_layerzero_patches[] = {
  {"megatron.training.training.setup_model_and_optimizer", "layerzero_setup_model_and_optimizer"},
  {"megatron.core.distributed.finalize_model_grads", "mga_finalize_model_grads"},
  {"megatron.training.checkpointing.save_checkpoint", "save_checkpoint"},
};

constexpr Step k_layerzero_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_layerzero_patches); }},
  Rule{
    .name = "layerzero-without-config",
    .moment = Moment::groups,
    .why = "LayerZeRO reads the size of its sharding groups from a YAML file, and has no default for the file's name.",
    .upstream = "MindSpeed:mindspeed/core/distributed/layerzero/config.py:layerzero_initialize_model_parallel_wrapper",
    .bad = "--layerzero",
    .good = "--layerzero --layerzero-config layerzero.yaml",
    .check =
      [](Context& c) {
        if (!c.is_installed(feature::layerzero)) {
          return;
        }
        if (!c.has(flag::layerzero_config)) {
          c.require_on(flag::layerzero, flag::layerzero_config);
        } else if (c.checks_paths() && !c.files().is_regular_file(std::string(c[flag::layerzero_config]))) {
          c.report(flag::layerzero_config, "{} is not a file", c.shown(flag::layerzero_config));
        }
      },
  },
};

const Registration k_fsdp2({
  .id = feature::torch_fsdp2,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::use_torch_fsdp2); },
  .steps = k_fsdp2_steps,
});

const Registration k_custom({
  .id = feature::custom_fsdp,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::use_custom_fsdp); },
  .steps = k_custom_steps,
});

const Registration k_layerzero({
  .id = feature::layerzero,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::layerzero); },
  .steps = k_layerzero_steps,
});

}  // namespace
}  // namespace trainplan::features::sharded_data_parallel
