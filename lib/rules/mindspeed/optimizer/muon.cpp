// --optimizer muon on Ascend: MindSpeed's own copy of Muon, and of the layer-wise optimizer that spreads it over ranks.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::muon_optimizer {
namespace {

constexpr std::string_view k_llm_feature =
  "MindSpeed-LLM:mindspeed_llm/features_manager/optimizer/muon_optimizer_feature.py:MuonOptimizerFeature";
constexpr std::string_view k_mindspeed_feature =
  "MindSpeed:mindspeed/features_manager/optimizer/muon_optimizer_feature.py:MuonOptimizerFeature";

constexpr PatchRow k_patches[] = {
  {"megatron.core.optimizer.muon.get_megatron_muon_optimizer", "get_megatron_muon_optimizer"},
  {"megatron.core.tensor_parallel.layers.param_is_not_tensor_parallel_duplicate",
   "param_is_not_tensor_parallel_duplicate"},
  {"megatron.core.optimizer.optimizer.MegatronOptimizer.get_main_grads_for_grad_norm", "get_main_grads_for_grad_norm"},
  {"megatron.core.optimizer.clip_grads.count_zeros_fp32", "count_zeros_fp32"},
  {"megatron.core.optimizer.optimizer.MegatronOptimizer.count_zeros", "megatron_optimizer_count_zeros"},
  {"megatron.core.optimizer.optimizer.ChainedOptimizer.count_zeros", "chained_optimizer_count_zeros"},
  {"megatron.core.distributed.param_and_grad_buffer._ParamAndGradBucket.set_layerwise_params_list",
   "set_layerwise_params_list"},
};

constexpr PatchRow k_parameter_gathers[] = {
  {"megatron.core.distributed.param_and_grad_buffer._ParamAndGradBucketGroup.start_param_sync", "start_param_sync"},
  {"megatron.core.distributed.param_and_grad_buffer._ParamAndGradBucketGroup.finish_param_sync", "finish_param_sync"},
};

bool is_muon(Reader& c) {
  return c.is_one_of(flag::optimizer, {"muon", "dist_muon"});
}

void check_iteration(Context& c) {
  if (!is_muon(c)) {
    return;
  }
  // "custom" passes the first check, and then asks for coefficients that no flag supplies.
  c.require_one_of(flag::optimizer, flag::muon_coefficient_type, {"quintic", "simple", "polar_express", "aol"});
  c.require_at_least(flag::optimizer, flag::muon_num_ns_steps, 1);
}

void check_latent_projection_splits(Context& c) {
  if (!c.is(flag::optimizer, "muon") || !c.on(flag::muon_split_qkv) || c.on(flag::lora_target_modules) ||
      architecture::layer_spec(c) != architecture::Spec::deepseek || !c.on(flag::q_lora_rank)) {
    return;
  }
  const Int rows = c[flag::q_lora_rank] + c[flag::kv_lora_rank] + c[flag::qk_pos_emb_head_dim];
  const Int group = (c[flag::num_attention_heads] / architecture::query_groups(c) + 2) * c[flag::kv_channels];
  if (rows < group || rows * c[flag::hidden_size] % (rows / group * group) != 0) {
    c.report(flag::optimizer, "Muon cannot cut latent attention's {} rows into groups of {}", rows, group)
      .missing(flag::muon_split_qkv)
      .fix(flag::muon_split_qkv, false);
  }
}

// The validator's demands on --overlap-param-gather are left out: Megatron has made the same ones by then.
constexpr Rule k_unsupported{
  .name = "ascend-muon-unsupported-combination",
  .stacks = k_mindspeed,
  .why = "Muon orthogonalizes whole matrices and has no loss scaling, so it works with neither FSDP's shards nor fp16.",
  .upstream = k_mindspeed_feature,
  .bad = "--optimizer muon --fp16 without --bf16",
  .good = "--optimizer muon",
  .check =
    [](Context& c) {
      if (is_muon(c)) {
        c.require_off(flag::optimizer, flag::fp16);
        c.require_off(flag::optimizer, flag::use_custom_fsdp);
        c.require_off(flag::optimizer, flag::use_torch_fsdp2);
      }
    },
};

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Patches{.stacks = k_mindspeed, .apply = [](Context& c) { c.patch(k_parameter_gathers); }},
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::optimizer},
    .because = "dist_muon is an older name for Muon under the layer-wise optimizer",
    .apply =
      [](Context& c) {
        if (c.is(flag::optimizer, "dist_muon")) {
          c.set(flag::optimizer, Value("muon"));
        }
      },
  },
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::use_distributed_optimizer},
    .because = "Muon's state is spread by the layer-wise optimizer instead",
    .apply =
      [](Context& c) {
        if (c.on(flag::use_distributed_optimizer) && is_muon(c)) {
          c.set(flag::use_distributed_optimizer, false);
        }
      },
  },
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::overlap_param_gather_with_optimizer_step},
    .because = "Muon cannot gather parameters during its step",
    .apply =
      [](Context& c) {
        if (c.on(flag::overlap_param_gather_with_optimizer_step) && is_muon(c)) {
          c.set(flag::overlap_param_gather_with_optimizer_step, false);
        }
      },
  },
  k_unsupported,
  variant_of(k_unsupported, {.stacks = k_llm, .upstream = k_llm_feature}),
  Rule{
    .name = "ascend-muon-iteration-invalid",
    .moment = Moment::train,
    .during = During::optimizer,
    .when = "when the optimizer is built, or in its first step",
    .why = "The Newton-Schulz iteration runs at least once, with one of four built-in sets of coefficients. The parser "
           "checks neither flag.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/muon/emerging_optimizers.py:TensorParallelMuon.__init__",
    .bad = "--optimizer muon --muon-coefficient-type cubic",
    .good = "--optimizer muon --muon-coefficient-type polar_express",
    .check = check_iteration,
  },
  Rule{
    .name = "llm-muon-with-aligned-param-gather",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .why = "The interleaved schedule starts the gathers of parameters itself. MindSpeed-LLM keeps the version of those "
           "that asserts the distributed optimizer, which Muon has switched off.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/optimizer/muon_optimizer_feature.py:register_patches",
    .bad = "--optimizer muon --use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather "
           "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1",
    .good = "--optimizer muon --use-distributed-optimizer --overlap-grad-reduce "
            "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1",
    .check =
      [](Context& c) {
        if (is_muon(c) && c.on(flag::align_param_gather) && c.has(flag::virtual_pipeline_model_parallel_size) &&
            !c.on(flag::moe_fb_overlap)) {
          c.require_off(flag::optimizer, flag::overlap_param_gather);
        }
      },
  },
  Rule{
    .name = "ascend-muon-scalar-optimizer-ignored",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::optimizer,
    .why = "The embeddings, norms and biases always go to Adam. No code reads the flag that names another optimizer.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/muon/emerging_optimizers.py:_default_param_overrides_factory",
    .bad = "--optimizer muon --muon-scalar-optimizer lion",
    .good = "--optimizer muon",
    .check =
      [](Context& c) {
        if (is_muon(c) && !c.is(flag::muon_scalar_optimizer, "adam")) {
          c.report(flag::muon_scalar_optimizer, "{} is ignored: what Muon does not update goes to Adam",
                   c.shown(flag::muon_scalar_optimizer))
            .fix_by_removing(flag::muon_scalar_optimizer);
        }
      },
  },
  Rule{
    .name = "ascend-muon-splits-latent-projection",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .since = release::llm(26, 1),
    .why = "Muon cuts every linear_qkv into queries, keys and values. In latent attention that name belongs to the "
           "down projection, which has another shape.",
    .upstream = "MindSpeed:mindspeed/core/optimizer/muon/emerging_optimizers.py:orthogonalize",
    .bad = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
           "--position-embedding-type rope --use-flash-attn --q-lora-rank 1024 --optimizer muon",
    .good = "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --use-flash-attn --q-lora-rank 1024 --optimizer muon --muon-no-split-qkv",
    .check = check_latent_projection_splits,
  },
  Rule{
    .name = "ascend-muon-with-mtp-cannot-save",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_llm,
    .since = release::llm(26, 1),
    .why = "The last stage's copy of the embedding is not marked as one, so Muon trains it while Adam trains the first "
           "stage's. Its state is then saved as a replica of nothing, which the integrity check refuses.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/models/common/language_module/"
                "language_module.py:setup_embeddings_and_output_layer",
    .upstream_names = "is_embedding_or_output_parameter",
    .bad = "--optimizer muon --position-embedding-type rope --mtp-num-layers 1 --untie-embeddings-and-output-weights "
           "--pipeline-model-parallel-size 2 --save out --save-interval 50",
    .good = "--optimizer muon --position-embedding-type rope --untie-embeddings-and-output-weights "
            "--pipeline-model-parallel-size 2 --save out --save-interval 50",
    .check =
      [](Context& c) {
        if (c.is(flag::optimizer, "muon") && c.on(flag::mtp_num_layers) && c[flag::pipeline_model_parallel_size] > 1 &&
            c.on(flag::untie_embeddings_and_output_weights) && c.is(flag::ckpt_format, "torch_dist") &&
            !c.on(flag::no_save_optim) && !c.has(flag::schedules_method) && !c.on(flag::use_distributed_optimizer) &&
            architecture::is_known_model(c)) {
          c.report(flag::optimizer, "torch_dist cannot save Muon's state for the prediction layers' embedding")
            .also(flag::mtp_num_layers)
            .missing(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
};

const Registration k_registration({.id = feature::muon_optimizer, .is_installed = is_muon, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::muon_optimizer
