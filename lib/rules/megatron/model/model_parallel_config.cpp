// ModelParallelConfig's checks. The features that replace TransformerConfig's checks still run these.

#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::model_parallel_config {
namespace {

void check_several_are_deferred(Context& c) {
  constexpr Flag k_defer = flag::defer_embedding_wgrad_compute;
  if (!c.on(k_defer) || c[flag::pipeline_model_parallel_size] == 1) {
    return;
  }
  if (c[flag::wgrad_deferral_limit] == 1) {
    c.report(flag::wgrad_deferral_limit, "--wgrad-deferral-limit must be 0, for no limit, or at least 2")
      .fix(flag::wgrad_deferral_limit, 2)
      .fix_by_removing(k_defer);
  } else if (c[flag::num_microbatches] == 1 && !c.on(flag::mtp_num_layers)) {
    // Each prediction layer uses the output layer once more.
    c.report(k_defer, "--defer-embedding-wgrad-compute needs at least 2 microbatches in every step")
      .fix_by_removing(k_defer);
  }
}

constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/model_parallel_config.py:ModelParallelConfig.__post_init__";

// From 2.3, MindSpeed refuses --defer-embedding-wgrad-compute altogether, so the rules for it end there.
constexpr Step k_steps[] = {
  Rule{
    .name = "deferred-wgrad-without-pipeline",
    .moment = Moment::config,
    .before = release::mindspeed(2, 3),
    .why = "The embedding's weight gradient is put off until the pipeline drains, and one stage never drains.",
    .upstream = k_post_init,
    .bad = "--defer-embedding-wgrad-compute",
    .good = "--pipeline-model-parallel-size 2 --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c.on(flag::defer_embedding_wgrad_compute)) {
          c.require_at_least(flag::defer_embedding_wgrad_compute, flag::pipeline_model_parallel_size, 2);
        }
      },
  },
  Rule{
    .name = "deferred-wgrad-without-accumulation-fusion",
    .moment = Moment::config,
    .before = release::mindspeed(2, 3),
    .why = "The deferred gradient is computed after autograd has finished, so only the fused kernel can add it in.",
    .upstream = k_post_init,
    .bad = "--defer-embedding-wgrad-compute --pipeline-model-parallel-size 2 --no-gradient-accumulation-fusion",
    .good = "--pipeline-model-parallel-size 2 --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c.on(flag::defer_embedding_wgrad_compute)) {
          c.require_on(flag::defer_embedding_wgrad_compute, flag::gradient_accumulation_fusion);
        }
      },
  },
  Rule{
    .name = "deferred-wgrad-with-local-layers",
    .moment = Moment::train,
    .during = During::forward,
    .before = release::mindspeed(2, 3),
    .why = "Every one of Megatron's own column-parallel layers then stores its input, and only the output layer has a "
           "list for it.",
    .upstream = "Megatron-LM:megatron/core/tensor_parallel/layers.py:ColumnParallelLinear.forward",
    .upstream_names = "embedding_activation_buffer",
    .bad = "--defer-embedding-wgrad-compute --pipeline-model-parallel-size 2 --transformer-impl local",
    .good = "--pipeline-model-parallel-size 2 --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c.on(flag::defer_embedding_wgrad_compute) && architecture::is_known_model(c) &&
            c.is(flag::transformer_impl, "local")) {
          c.require_one_of(flag::defer_embedding_wgrad_compute, flag::transformer_impl, {"transformer_engine"});
        }
      },
  },
  Rule{
    .name = "one-deferred-embedding-gradient",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_megatron,
    .why = "The deferred gradients are computed in a loop over all but the last, which then reads a variable that only "
           "the loop sets.",
    .upstream = "Megatron-LM:megatron/core/utils.py:drain_embedding_wgrad_compute",
    .bad = "--defer-embedding-wgrad-compute --pipeline-model-parallel-size 2 --wgrad-deferral-limit 1 "
           "--transformer-impl transformer_engine",
    .good = "--defer-embedding-wgrad-compute --pipeline-model-parallel-size 2 --wgrad-deferral-limit 2 "
            "--transformer-impl transformer_engine",
    .check = check_several_are_deferred,
  },
  Rule{
    .name = "negative-wgrad-deferral-limit",
    .moment = Moment::config,
    .before = release::mindspeed(2, 3),
    .why = "The limit counts microbatches, and 0 stands for all of them.",
    .upstream = k_post_init,
    .bad = "--defer-embedding-wgrad-compute --pipeline-model-parallel-size 2 --wgrad-deferral-limit -1",
    .good = "--pipeline-model-parallel-size 2 --wgrad-deferral-limit 0 --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c.on(flag::defer_embedding_wgrad_compute)) {
          c.require_at_least(flag::defer_embedding_wgrad_compute, flag::wgrad_deferral_limit, 0);
        }
      },
  },
  Rule{
    .name = "expert-and-tensor-parallel-without-sequence-parallel",
    .moment = Moment::config,
    .before = release::megatron(0, 16),
    .why = "The token dispatcher expects each tensor-parallel rank to hold different tokens, which only sequence "
           "parallelism arranges. Megatron-LM 0.15 means only to warn, but stops with a NameError as it does so.",
    .upstream = k_post_init,
    .bad = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --tensor-model-parallel-size 2",
    .good = "--num-experts 8 --disable-bias-linear --expert-model-parallel-size 2 --tensor-model-parallel-size 2 "
            "--sequence-parallel",
    .check =
      [](Context& c) {
        // With --tp-2d the fault is expert parallelism itself, which that feature reports.
        if (c[flag::expert_model_parallel_size] > 1 && !c.on(flag::sequence_parallel) &&
            c[flag::tensor_model_parallel_size] > 1 && !c.on(flag::tp_2d)) {
          c.report(flag::expert_model_parallel_size, "{} together with {} needs --sequence-parallel",
                   c.shown(flag::expert_model_parallel_size), c.shown(flag::tensor_model_parallel_size))
            .missing(flag::sequence_parallel)
            .fix(flag::sequence_parallel, true);
        }
      },
  },
  Rule{
    .name = "p2p-warmup-overlap-without-p2p-overlap",
    .moment = Moment::config,
    .why = "The flag extends the overlap of pipeline messages to the warm-up and the flush. That overlap exists only "
           "in the interleaved schedule, and is switched off without virtual stages.",
    .upstream = k_post_init,
    .bad = "--pipeline-model-parallel-size 4 --overlap-p2p-communication-warmup-flush",
    .good = "--pipeline-model-parallel-size 4 --overlap-p2p-communication-warmup-flush "
            "--num-layers-per-virtual-pipeline-stage 1",
    .check =
      [](Context& c) {
        if (c.on(flag::overlap_p2p_comm_warmup_flush) && !c.on(flag::overlap_p2p_comm)) {
          c.report(flag::overlap_p2p_comm_warmup_flush, "{} needs virtual pipeline stages, with their overlap left on",
                   c.spelling(flag::overlap_p2p_comm_warmup_flush))
            .missing(flag::num_layers_per_virtual_pipeline_stage)
            .fix_by_removing(flag::overlap_p2p_comm)
            .fix_by_removing(flag::overlap_p2p_comm_warmup_flush);
        }
      },
  },
  Rule{
    .name = "legacy-fused-softmax-on-ascend",
    .moment = Moment::train,
    .during = During::forward,
    .stacks = k_ascend,
    .why = "MindSpeed replaces the fused softmax of the core models only. That of the legacy ones asks Apex's CUDA "
           "extension for its block size.",
    .upstream = "Megatron-LM:megatron/legacy/model/fused_softmax.py:FusedScaleMaskSoftmax.get_batch_per_block",
    .bad = "--use-legacy-models --ckpt-format torch",
    .good = "--use-legacy-models --ckpt-format torch --no-masked-softmax-fusion",
    .check =
      [](Context& c) {
        if (!c.on(flag::use_legacy_models) || !c.on(flag::masked_softmax_fusion) || c.on(flag::use_flash_attn) ||
            c.is(flag::params_dtype, "fp32") || c[flag::context_parallel_size] > 1) {
          return;
        }
        // Other shapes do not reach the kernel.
        const Int length = c[flag::seq_length];
        const Int matrices = c[flag::micro_batch_size] * c[flag::num_attention_heads] /
                             c[flag::tensor_model_parallel_size];
        if (length > 16 && length <= 16384 && length % 4 == 0 && matrices % 4 == 0) {
          c.report(flag::use_legacy_models, "legacy models need --no-masked-softmax-fusion on Ascend")
            .missing(flag::masked_softmax_fusion)
            .fix(flag::masked_softmax_fusion, false);
        }
      },
  },
};

const Registration k_registration({.id = feature::model_parallel_config, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::model_parallel_config
