// The small features that change how pipeline stages talk: optimize-p2p-comm, optimize-send-recv-comm and
// variable-seq-lengths.

#include "engine/context.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/schedule.hpp"
#include "rules/mindspeed/pipeline/batched_sends.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::pipeline_communication {
namespace {

/// The patches know only this spelling of interleaving.
bool has_chunk_size(Reader& c) {
  return c.has(flag::num_layers_per_virtual_pipeline_stage);
}

void check_documents_can_be_sent(Context& c) {
  if (c.replacement_of("megatron.core.pipeline_parallel.p2p_communication._batched_p2p_ops") != "_p2p_ops_eod" ||
      !has_chunk_size(c) || !batches_sends(c)) {
    return;
  }
  if (!c.has(flag::virtual_pipeline_model_parallel_size)) {
    c.report(flag::num_layers_per_virtual_pipeline_stage,
             "packed documents cannot be sent by a pipeline that has a chunk size and one chunk a stage")
      .also(flag::reset_attention_mask)
      .fix_by_removing(flag::num_layers_per_virtual_pipeline_stage);
  } else if (c.is_given(flag::overlap_p2p_comm)) {
    c.require_on(flag::reset_attention_mask, flag::overlap_p2p_comm);
  }
}

constexpr Rule k_packed_without_overlap{
  .name = "packed-documents-without-p2p-overlap",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why =
    "Without overlap, an interleaved pipeline sends in batches, and expects a list of requests. The function that "
    "sends the documents' lengths along returns a dictionary, which raises an AttributeError.",
  .upstream = "MindSpeed:mindspeed/core/transformer/flash_attention/reset_attention_mask/adaptor.py:_p2p_ops_eod",
  .bad =
    "--reset-attention-mask --use-flash-attn --position-embedding-type rope --pipeline-model-parallel-size 4 "
    "--num-layers-per-virtual-pipeline-stage 1 --no-overlap-p2p-communication",
  .good =
    "--reset-attention-mask --use-flash-attn --position-embedding-type rope --pipeline-model-parallel-size 4 "
    "--num-layers-per-virtual-pipeline-stage 1",
  .check = check_documents_can_be_sent,
};

constexpr Rule k_packed_with_prefetch{
  .name = "packed-documents-with-warmup-flush-overlap",
  .moment = Moment::train,
  .during = During::forward,
  .stacks = k_mindspeed,
  .why =
    "The documents' boundaries and positions are kept in one place, which a receive replaces as soon as it is posted. "
    "Receiving ahead leaves the pass that is about to run with buffers that are not filled yet.",
  .upstream = "MindSpeed:mindspeed/core/transformer/flash_attention/reset_attention_mask/adaptor.py:_p2p_ops_eod",
  .bad =
    "--reset-attention-mask --use-flash-attn --position-embedding-type rope --pipeline-model-parallel-size 2 "
    "--num-layers-per-virtual-pipeline-stage 1 --overlap-p2p-communication-warmup-flush",
  .good =
    "--reset-attention-mask --use-flash-attn --position-embedding-type rope --pipeline-model-parallel-size 2 "
    "--num-layers-per-virtual-pipeline-stage 1",
  .check =
    [](Context& c) {
      if (c.on(flag::overlap_p2p_comm_warmup_flush) &&
          c.replacement_of("megatron.core.pipeline_parallel.p2p_communication._p2p_ops") == "_p2p_ops_eod" &&
          runs_megatron_interleaving(c)) {
        c.require_off(flag::reset_attention_mask, flag::overlap_p2p_comm_warmup_flush);
      }
    },
};

constexpr Step k_p2p_steps[] = {
  k_packed_with_prefetch,
  variant_of(
    k_packed_with_prefetch,
    {
      .stacks = k_llm,
      .since = release::llm(2, 3),
      .bad =
        "--reset-attention-mask --use-flash-attn --position-embedding-type rope --pipeline-model-parallel-size 2 "
        "--num-layers-per-virtual-pipeline-stage 1 --context-parallel-size 2 --overlap-p2p-communication-warmup-flush",
      .good = "--reset-attention-mask --use-flash-attn --position-embedding-type rope --pipeline-model-parallel-size 2 "
              "--num-layers-per-virtual-pipeline-stage 1 --context-parallel-size 2",
    }),
  k_packed_without_overlap,
  // MindSpeed-LLM sends the lengths only under context parallelism.
  variant_of(
    k_packed_without_overlap,
    {
      .stacks = k_llm,
      .since = release::llm(2, 3),
      .bad = "--reset-attention-mask --use-flash-attn --position-embedding-type rope --pipeline-model-parallel-size 4 "
             "--num-layers-per-virtual-pipeline-stage 1 --context-parallel-size 2 --no-overlap-p2p-communication",
      .good = "--reset-attention-mask --use-flash-attn --position-embedding-type rope --pipeline-model-parallel-size 4 "
              "--num-layers-per-virtual-pipeline-stage 1 --context-parallel-size 2",
    }),
  Patches{
    .apply =
      [](Context& c) {
        c.patch("megatron.training.arguments.core_transformer_config_from_args",
                "core_transformer_config_from_args_wrapper");
      },
  },
  Rule{
    .name = "mamba-with-pipeline-on-ascend",
    .moment = Moment::config,
    .why = "Every pipeline without interleaving gets a wrapper around the function that makes the model's config. The "
           "wrapper takes one argument and pretrain_mamba.py passes two, which raises a TypeError.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/optimize_p2p_comm/"
                "adaptor.py:core_transformer_config_from_args_wrapper",
    .bad = "pretrain_mamba.py --spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec "
           "--pipeline-model-parallel-size 2",
    .good = "pretrain_mamba.py --spec mindspeed_llm.tasks.models.spec.mamba_spec layer_spec",
    .check =
      [](Context& c) {
        if (hybrid::builds_mamba(c) && c.is_installed(feature::optimize_p2p_comm)) {
          c.report(flag::pipeline_model_parallel_size,
                   "pretrain_mamba.py cannot make its config on {} pipeline stages in this release",
                   c[flag::pipeline_model_parallel_size])
            .fix(flag::pipeline_model_parallel_size, 1);
        }
      },
  },
};

constexpr PatchRow k_send_recv_patches[] = {
  {"megatron.core.pipeline_parallel.schedules.get_forward_backward_func", "mindspeed_get_forward_backward_func"},
  {"megatron.core.parallel_state.initialize_model_parallel", "mindspeed_initialize_model_parallel_wrapper"},
  {"megatron.core.parallel_state.destroy_model_parallel", "mindspeed_destroy_model_parallel_wrapper"},
};

constexpr Step k_send_recv_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_send_recv_patches); }},
  Rule{
    .name = "optimize-send-recv-cannot-start",
    .moment = Moment::groups,
    .why = "The function that creates the feature's second pipeline group was written for an older Megatron. It "
           "raises a TypeError on two arguments that Megatron now always passes.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/optimize_send_recv_comm/"
                "parallel_state.py:initialize_model_parallel_impl",
    .bad = "--pipeline-model-parallel-size 2 --optimize-send-recv-comm",
    .good = "--pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c.is_installed(feature::optimize_send_recv_comm)) {
          c.report(flag::optimize_send_recv_comm,
                   "--optimize-send-recv-comm cannot create its process group in this release")
            .fix_by_removing(flag::optimize_send_recv_comm);
        }
      },
  },
  Rule{
    .name = "optimize-send-recv-with-interleaving",
    .severity = Severity::warning,
    .why = "The feature replaces only the schedule without virtual stages, and is not installed for the other.",
    .upstream = "MindSpeed:mindspeed/features_manager/pipeline_parallel/optimize_send_recv_comm.py:register_patches",
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --optimize-send-recv-comm",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (c.on(flag::optimize_send_recv_comm) && has_chunk_size(c)) {
          c.report(flag::optimize_send_recv_comm, "--optimize-send-recv-comm has no effect on an interleaved pipeline")
            .fix_by_removing(flag::optimize_send_recv_comm);
        }
      },
  },
};

constexpr PatchRow k_variable_length_patches[] = {
  {"megatron.core.pipeline_parallel.p2p_communication._communicate", "mindspeed_communicate"},
  {"megatron.core.pipeline_parallel.p2p_communication._communicate_shapes", "mindspeed_commuticate_shapes"},
};

constexpr Step k_variable_length_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_variable_length_patches); }},
};

const Registration k_p2p({
  .id = feature::optimize_p2p_comm,
  .is_installed =
    [](Reader& c) {
      return c[flag::pipeline_model_parallel_size] > 1 && !has_chunk_size(c) && c[flag::optimization_level] >= 2;
    },
  .steps = k_p2p_steps,
});
const Registration k_send_recv({
  .id = feature::optimize_send_recv_comm,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::optimize_send_recv_comm) && !has_chunk_size(c); },
  .steps = k_send_recv_steps,
});
const Registration k_variable_length({
  .id = feature::variable_seq_lengths,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::variable_seq_lengths); },
  .steps = k_variable_length_steps,
});

}  // namespace
}  // namespace trainplan::features::pipeline_communication
