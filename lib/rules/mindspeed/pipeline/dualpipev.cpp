// --schedules-method dualpipev: each rank holds two chunks, so that the model runs down the pipeline and back up.

#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "job/rampup.hpp"
#include "job/schedule.hpp"
#include "rules/mindspeed/pipeline/stacked_layers.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::dualpipev {
namespace {

/// DualPipeV is the flag's only choice.
constexpr TextFlag k_switch = flag::schedules_method;
constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/pipeline_parallel/dualpipev_feature.py:validate_args";
constexpr std::string_view k_chunks =
  "MindSpeed:mindspeed/core/pipeline_parallel/dualpipev/dualpipev_chunks.py:get_num_layers_to_build";

constexpr PatchRow k_patches[] = {
  {"megatron.training.training.get_model", "get_model"},
  {"megatron.training.training.train_step", "train_step"},
  {"megatron.core.pipeline_parallel.schedules.forward_backward_pipelining_without_interleaving",
   "forward_backward_pipelining_with_cutinhalf"},
  {"megatron.core.transformer.module.Float16Module.forward", "dualpipev_fp16forward"},
  {"megatron.core.transformer.transformer_block.get_num_layers_to_build", "get_num_layers_to_build"},
  {"megatron.training.utils.print_rank_last", "print_rank_0"},
  {"megatron.core.distributed.finalize_model_grads._allreduce_embedding_grads", "_allreduce_embedding_grads_wrapper"},
  {"megatron.training.training.evaluate", "evaluate"},
  {"megatron.core.transformer.transformer_layer.get_transformer_layer_offset", "get_transformer_layer_offset"},
};
constexpr PatchRow k_mindspeed_patches[] = {
  {"megatron.training.training.pretrain", "pretrain"},
  {"megatron.training.utils.get_batch_on_this_tp_rank", "get_batch_on_this_tp_rank"},
};
constexpr PatchRow k_mtp_patches[] = {
  {"megatron.core.models.common.language_module.language_module.LanguageModule.setup_embeddings_and_output_layer",
   "setup_embeddings_and_output_layer_with_mtp"},
  {"megatron.core.transformer.multi_token_prediction.get_mtp_num_layers_to_build",
   "dualpipev_get_mtp_num_layers_to_build"},
};

void install(Context& c) {
  c.patch(k_patches);
  if (c.is_stack(k_mindspeed)) {
    c.patch(k_mindspeed_patches);
  }
  if (c.is_stack(k_llm) || c.has(flag::mtp_num_layers)) {
    c.patch(k_mtp_patches);
  }
}

Int chunk_count(Reader& c) {
  return c[flag::pipeline_model_parallel_size] * 2;
}

void check_microbatches(Context& c) {
  if (!c.on(k_switch)) {
    return;
  }
  const Schedule schedule{.kind = Schedule::Kind::dualpipev, .stages = c[flag::pipeline_model_parallel_size].value()};
  const Int needed = schedule.fewest_microbatches();
  const Int samples = rampup::pass_size(c);
  if (const Int microbatches = c[flag::global_batch_size] / samples; needed > 1 && microbatches < needed) {
    c.report(flag::global_batch_size, "DualPipeV needs {} microbatches on {} pipeline stages, and a step has {}",
             needed, c[flag::pipeline_model_parallel_size], microbatches)
      .fix(flag::global_batch_size, (needed + 1) * samples);
  }
}

/// The validator sees only the batch that a ramp-up ends with.
void check_ramp_fills_pipeline(Context& c) {
  if (!c.is_installed(feature::dualpipev) || !rampup::ramps_up(c)) {
    return;
  }
  const Int needed = schedule_of(c).fewest_microbatches();
  const Int least = needed * rampup::pass_size(c);
  const std::vector<Int> batches = rampup::training_batches(c);
  if (!batches.empty() && batches.front() < least && c[flag::global_batch_size] >= least) {
    rampup::report_batch(c, batches.front(), least, fmt::format("DualPipeV needs {}", needed))
      .also(k_switch)
      .help(fmt::format("start the ramp-up at {} or more", least));
  }
}

bool drops_layers(Reader& c) {
  return c.is_installed(feature::dualpipev) && c[flag::num_layers] > chunk_count(c) &&
         c[flag::num_layers] % chunk_count(c) != 0;
}

void check_dropped_layers(Context& c) {
  if (drops_layers(c)) {
    const Int chunks = chunk_count(c);
    const Int layers = c[flag::num_layers];
    c.report(flag::num_layers, "DualPipeV builds only {} of the {} layers, because it cuts them into {} equal chunks",
             layers - layers % chunks, layers, chunks)
      .also(k_switch)
      .help(
        fmt::format("raise --num-layers to {} and list the added layers in --noop-layers", round_up(layers, chunks)));
  }
}

void check_ignored_split(Context& c) {
  if (!c.is_installed(feature::dualpipev)) {
    return;
  }
  for (const Flag split : k_uneven_split_flags) {
    if (c.is_given(split)) {
      c.report(split, "{} has no effect on DualPipeV's equal chunks", c.spelling(split))
        .also(k_switch)
        .help("even out the stages with --noop-layers instead");
    }
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = install},
  Rule{
    .name = "dualpipev-with-custom-fsdp",
    .since = release::mindspeed(2, 3),
    .why = "The schedule does not gather and release sharded parameters around its two chunks.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--use-custom-fsdp --use-distributed-optimizer",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--use-distributed-optimizer",
    .check = excludes<k_switch, flag::use_custom_fsdp>,
  },
  Rule{
    .name = "dualpipev-with-overlap-grad-reduce",
    .why = "The schedule may put off weight gradients, so a bucket could be reduced before it is complete.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--overlap-grad-reduce",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check = excludes<k_switch, flag::overlap_grad_reduce>,
  },
  Rule{
    .name = "dualpipev-with-tied-embeddings",
    .why = "The embedding and the output layer sit in two chunks of the first rank, and nothing adds up their "
           "gradients.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check = needs<k_switch, flag::untie_embeddings_and_output_weights>,
  },
  Rule{
    .name = "dualpipev-with-swap-attention",
    .why = "Swapped activations are fetched back in the order of Megatron's own schedules, which DualPipeV does not "
           "keep.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--swap-attention",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check = excludes<k_switch, flag::swap_attention>,
  },
  Rule{
    .name = "dualpipev-with-context-parallel",
    .why = "MindSpeed has not adapted the schedule to sequences that are split across ranks, and refuses the pair.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--context-parallel-size 2 --use-flash-attn",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && c[flag::context_parallel_size] > 1) {
          c.require_equal(k_switch, flag::context_parallel_size, 1);
        }
      },
  },
  Rule{
    .name = "dualpipev-with-interleaving",
    .why = "DualPipeV always gives a rank two chunks, so it takes the place of the interleaved schedule.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check = excludes<k_switch, flag::num_layers_per_virtual_pipeline_stage>,
  },
  Rule{
    .name = "dualpipev-without-pipeline",
    .why = "It is a pipeline schedule, and a single stage has nobody to exchange activations with.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --untie-embeddings-and-output-weights",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(k_switch)) {
          c.require_at_least(k_switch, flag::pipeline_model_parallel_size, 2);
        }
      },
  },
  Rule{
    .name = "dualpipev-too-few-layers",
    .why = "Each rank holds two chunks, and each chunk needs a layer.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--num-layers 2",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--num-layers 4",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && c[flag::num_layers] < chunk_count(c)) {
          c.report(flag::num_layers, "DualPipeV needs {} layers on {} pipeline stages, and the model has {}",
                   chunk_count(c), c[flag::pipeline_model_parallel_size], c[flag::num_layers])
            .fix_to_divisor(flag::pipeline_model_parallel_size, c[flag::num_layers] / 2)
            .fix(flag::num_layers, chunk_count(c));
        }
      },
  },
  Rule{
    .name = "dualpipev-too-few-microbatches",
    .why = "It takes 2 x PP - 1 microbatches to fill the pipeline in both directions.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--global-batch-size 8",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--global-batch-size 12",
    .check = check_microbatches,
  },
  Rule{
    .name = "dualpipev-with-tp-2d",
    .why = "The schedule sizes its messages for a whole hidden dimension, which 2D tensor parallelism splits.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--tensor-model-parallel-size 2 --tp-2d --tp-x 2",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--tensor-model-parallel-size 2",
    .check = excludes<k_switch, flag::tp_2d>,
  },
  Rule{
    .name = "dw-detach-without-dualpipev",
    .severity = Severity::warning,
    .why = "Only the DualPipeV schedule reads the flag.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/dualpipev/"
                "dualpipev_schedules.py:forward_backward_pipelining_with_cutinhalf",
    .bad = "--dualpipev-dw-detach",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--dualpipev-dw-detach",
    .check = ignored_without<flag::dualpipev_dw_detach, k_switch>,
  },
  Rule{
    .name = "dualpipev-below-level-2",
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "MindSpeed-LLM's layer builder asks which of the two chunks it is building. Only the level-2 patch records "
           "that, so the question raises an AttributeError.",
    .upstream = "MindSpeed:mindspeed/core/transformer/transformer_block.py:_get_layer_offset",
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--optimization-level 1",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.on(k_switch) && !c.on(flag::use_legacy_models)) {
          c.require_at_least(k_switch, flag::optimization_level, 2);
        }
      },
  },
  Rule{
    .name = "dualpipev-mtp-without-spec",
    .moment = Moment::model,
    .stacks = k_llm,
    .before = release::llm(2, 3),
    .why = "With prediction layers, DualPipeV builds the model with MindSpeed's provider. That asks for the default "
           "layer with more arguments than MindSpeed-LLM's version takes, which is a TypeError.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/models/gpt/gpt_layer_specs.py:get_gpt_layer_local_spec_wrapper",
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--position-embedding-type rope --mtp-num-layers 1",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::dualpipev) && c.has(flag::mtp_num_layers) && c.trains() &&
            architecture::layer_spec(c) == architecture::Spec::stock && !c.has(flag::lu_lora_final_layer_index)) {
          c.report(flag::mtp_num_layers, "under DualPipeV, this release builds prediction layers only with a --spec")
            .missing(flag::spec)
            .fix_by_removing(flag::mtp_num_layers);
        }
      },
  },
  Rule{
    .name = "dualpipev-unties-mtp-embedding",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_mindspeed,
    .when = "from the first step",
    .why =
      "The prediction layers hold a copy of the word embedding. DualPipeV skips both the step that makes it equal "
      "to the first and the sum of their gradients, so the two are trained apart. MindSpeed-LLM shares one weight.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/dualpipev/mtp_utils.py:"
                "setup_embeddings_and_output_layer_with_mtp",
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--position-embedding-type rope --mtp-num-layers 1",
    .good = "--pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --position-embedding-type rope "
            "--mtp-num-layers 1",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::dualpipev) && c.on(flag::mtp_num_layers) && architecture::builds_gpt(c)) {
          c.report(flag::mtp_num_layers,
                   "under DualPipeV the prediction layers train a word embedding of their own, and not the model's")
            .also(k_switch)
            .fix_by_removing(k_switch);
        }
      },
  },
  Rule{
    .name = "dualpipev-drops-layers",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The chunk size is rounded down, and the layers that are left over in the middle of the model are never "
           "built.",
    .upstream = k_chunks,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--num-layers 6",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--num-layers 8",
    .check = check_dropped_layers,
  },
  Rule{
    .name = "dualpipev-ignores-uneven-split",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "DualPipeV replaces the functions that read Megatron's flags for lighter first and last stages.",
    .upstream = k_chunks,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--decoder-first-pipeline-num-layers 3",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check = check_ignored_split,
  },
  Rule{
    .name = "dualpipev-rampup-too-few-microbatches",
    .moment = Moment::train,
    .during = During::training,
    .why = "It takes 2 x PP - 1 microbatches to fill the pipeline in both directions, and the validator does not look "
           "at the ramp-up. With fewer, the stages' sends and receives no longer match.",
    .upstream =
      "MindSpeed:mindspeed/core/pipeline_parallel/dualpipev/dualpipev_schedules.py:generate_dualpipev_schedule",
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--rampup-batch-size 8 8 300 --train-samples 3200 --save ckpt --save-interval 50 without --train-iters",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--rampup-batch-size 16 8 300 --train-samples 3200 --save ckpt --save-interval 50 without --train-iters",
    .check = check_ramp_fills_pipeline,
  },
  Rule{
    .name = "dualpipev-dropped-layers-with-distributed-checkpoint",
    .moment = Moment::train,
    .during = During::saving,
    .stacks = k_mindspeed,
    .why = "The torch_dist format, which is the default, saves all layers as slices of one tensor. The layers that "
           "DualPipeV never builds leave holes in it, which its integrity check refuses.",
    .upstream = k_chunks,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--num-layers 6 --save out --save-interval 50",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--num-layers 8 --save out --save-interval 50",
    .check =
      [](Context& c) {
        if (drops_layers(c) && saves_layers_stacked(c)) {
          c.report(flag::num_layers, "DualPipeV builds only {} of the {} layers, so torch_dist cannot save the model",
                   c[flag::num_layers] - c[flag::num_layers] % chunk_count(c), c[flag::num_layers])
            .also(k_switch)
            .missing(flag::ckpt_format)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
  Rule{
    .name = "dualpipev-with-mla-up-projection-overlap",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_llm,
    .why = "Under DualPipeV the overlapped projection asks whether its chunk is the model's last. In pretraining only "
           "the passes of --moe-fb-overlap record that, so the question raises an AssertionError.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/tasks/models/transformer/"
                "mla_up_proj_overlap_tp_comm.py:should_recompute_mla_up_proj",
    .bad =
      "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights --spec "
      "mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention --position-embedding-type "
      "rope --normalization RMSNorm --disable-bias-linear --use-flash-attn --qk-layernorm --q-lora-rank 256 "
      "--kv-lora-rank 128 --qk-head-dim 64 --qk-pos-emb-head-dim 32 --v-head-dim 64 --mla-mm-split "
      "--tensor-model-parallel-size 2 --sequence-parallel --mla-up-proj-tp-overlap --kv-channels 32",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
            "--spec mindspeed_llm.tasks.models.spec.deepseek_spec layer_spec --multi-latent-attention "
            "--position-embedding-type rope --normalization RMSNorm --disable-bias-linear --use-flash-attn "
            "--qk-layernorm --q-lora-rank 256 --kv-lora-rank 128 --qk-head-dim 64 --qk-pos-emb-head-dim 32 "
            "--v-head-dim 64 --mla-mm-split --tensor-model-parallel-size 2 --sequence-parallel --kv-channels 32",
    .check =
      [](Context& c) {
        if (c.on(flag::mla_up_proj_tp_overlap) && c.on(k_switch) && !c.on(flag::moe_fb_overlap) &&
            !c.on(flag::mla_fa_divide_qk) && c.entry() == "pretrain_gpt.py" && architecture::has_latent_attention(c)) {
          c.report(flag::mla_up_proj_tp_overlap, "under DualPipeV, --mla-up-proj-tp-overlap needs --moe-fb-overlap")
            .missing(flag::moe_fb_overlap)
            .fix_by_removing(flag::mla_up_proj_tp_overlap);
        }
      },
  },
  Rule{
    .name = "dualpipev-with-virtual-stage-count",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The validator misses this spelling of interleaving. Megatron then runs its interleaved schedule on a "
           "model that was cut for DualPipeV, whose first stage asks for a chunk number that was never set.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/dualpipev/dualpipev_schedules.py:get_dualpipe_chunk",
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--num-virtual-stages-per-pipeline-rank 2",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::dualpipev) && c.value_or(flag::num_virtual_stages_per_pipeline_rank, 1) > 1) {
          c.require_off(k_switch, flag::num_virtual_stages_per_pipeline_rank);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::dualpipev,
  .is_installed = [](Reader& c) { return is_enabled_by(c, k_switch); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::dualpipev
