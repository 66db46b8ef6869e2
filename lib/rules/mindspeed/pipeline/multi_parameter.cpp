// --use-multiparameter-pipeline-model-parallel: pipeline stages pass a list of tensors instead of one.

#include <algorithm>

#include "job/rampup.hpp"
#include "rules/mindspeed/pipeline/whole_rounds.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::multi_parameter_pipeline {
namespace {

constexpr BoolFlag k_switch = flag::use_multiparameter_pipeline_model_parallel;
constexpr std::string_view k_first_step = "in the first step";
constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/pipeline_parallel/multi_parameter.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.pipeline_parallel.schedules.backward_step", "mindspeed_backward_step"},
  {"megatron.core.pipeline_parallel.schedules.recv_forward", "mindspeed_recv_forward"},
  {"megatron.core.pipeline_parallel.schedules.recv_backward", "mindspeed_recv_backward"},
  {"megatron.core.pipeline_parallel.schedules.send_forward", "mindspeed_send_forward"},
  {"megatron.core.pipeline_parallel.schedules.send_backward", "mindspeed_send_backward"},
  {"megatron.core.pipeline_parallel.schedules.send_forward_recv_backward", "mindspeed_send_forward_recv_backward"},
  {"megatron.core.pipeline_parallel.schedules.send_backward_recv_forward", "mindspeed_send_backward_recv_forward"},
};

bool is_installed(Reader& c) {
  return c.is_installed(feature::multi_parameter_pipeline);
}

/// The feature is meant for models that return a list of tensors. This script's model returns one.
bool trains_stock_model(Reader& c) {
  return is_installed(c) && c.entry() == "pretrain_gpt.py";
}

void check_message_shape(Context& c) {
  if (!trains_stock_model(c) || !c.on(flag::sequence_parallel) || c.on(flag::variable_seq_lengths) ||
      c[flag::pipeline_model_parallel_size] == 1 || c[flag::tensor_model_parallel_size] == 1) {
    return;
  }
  const Int tokens = c[flag::seq_length] / c[flag::context_parallel_size];
  c.report(k_switch, "a stage sends {} tokens under sequence parallelism, and the next one waits for {}",
           tokens / c[flag::tensor_model_parallel_size], tokens)
    .fix_by_removing(k_switch)
    .fix(flag::variable_seq_lengths, true);
}

/// With one round of microbatches the schedule never does.
bool reaches_steady_state(Reader& c) {
  const Int stages = c[flag::pipeline_model_parallel_size];
  const auto has_more_rounds = [&](Int batch) { return batch / rampup::pass_size(c) > stages; };
  return c[flag::num_microbatches] > stages || std::ranges::any_of(rampup::training_batches(c), has_more_rounds);
}

void check_blocking_sends(Context& c) {
  if (c.is_entry_given() && trains_stock_model(c) && c.has(flag::virtual_pipeline_model_parallel_size) &&
      !c.on(flag::overlap_p2p_comm) && reaches_steady_state(c)) {
    c.require_on(k_switch, flag::overlap_p2p_comm);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "multi-parameter-pipeline-with-fb-overlap",
    .why = "The overlapped schedule passes exactly one tensor from stage to stage.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --use-multiparameter-pipeline-model-parallel "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check = excludes<k_switch, flag::moe_fb_overlap>,
  },
  Rule{
    .name = "multi-parameter-pipeline-with-dualpipev",
    .why = "DualPipeV has its own sends and receives, which pass exactly one tensor from stage to stage.",
    .upstream = k_validator,
    .bad = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights "
           "--use-multiparameter-pipeline-model-parallel",
    .good = "--schedules-method dualpipev --pipeline-model-parallel-size 2 --untie-embeddings-and-output-weights",
    .check = excludes<k_switch, flag::schedules_method>,
  },
  Rule{
    .name = "multi-parameter-pipeline-without-pipeline",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The feature asks for the length of what a forward pass returns. On a single stage that is the loss, a "
           "scalar, which raises a TypeError.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/multi_parameter/adaptor.py:forward_step_wrapper",
    .bad = "--use-multiparameter-pipeline-model-parallel",
    .good = "--use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (trains_stock_model(c) && !c.on(flag::moe_fb_overlap) && c[flag::pipeline_model_parallel_size] == 1) {
          c.report(k_switch, "{} needs 2 or more pipeline stages", c.spelling(k_switch))
            .missing(flag::pipeline_model_parallel_size)
            .fix_by_removing(k_switch);
        }
      },
  },
  Rule{
    .name = "multi-parameter-microbatches-not-divisible-by-pp",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The feature's interleaved schedule predates microbatch groups of a chosen size, and always takes PP "
           "microbatches at a time.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/"
                "multiparameter_schedules.py:forward_backward_pipelining_with_interleaving",
    .bad = "--use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --global-batch-size 12",
    .good = "--use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --global-batch-size 16",
    .check =
      [](Context& c) {
        if (is_installed(c)) {
          require_whole_rounds(c, k_switch);
        }
      },
  },
  Rule{
    .name = "multi-parameter-interleaving-without-p2p-overlap",
    .moment = Moment::train,
    .during = During::training,
    .why = "The blocking exchange of the feature's interleaved schedule expects a list of tensors. It takes a GPT "
           "model's single tensor for one, and sends only the first token.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/"
                "multiparameter_schedules.py:send_forward_backward_recv_forward_backward",
    .bad = "pretrain_gpt.py --use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 4 "
           "--num-layers-per-virtual-pipeline-stage 1 --global-batch-size 16 --no-overlap-p2p-communication",
    .good = "pretrain_gpt.py --use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 4 "
            "--num-layers-per-virtual-pipeline-stage 1 --global-batch-size 16",
    .check = check_blocking_sends,
  },
  Rule{
    .name = "multi-parameter-pipeline-with-sequence-parallel",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::forward,
    .when = k_first_step,
    .why = "The shapes of the messages are written into the feature's validator, for users to edit. As released they "
           "leave out sequence parallelism, so the stages hang or fail at the first message.",
    .upstream = k_validator,
    .bad = "--use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 2 "
           "--tensor-model-parallel-size 2 --sequence-parallel",
    .good = "--use-multiparameter-pipeline-model-parallel --pipeline-model-parallel-size 2 "
            "--tensor-model-parallel-size 2",
    .check = check_message_shape,
  },
};

const Registration k_registration({
  .id = feature::multi_parameter_pipeline,
  .is_installed = [](Reader& c) { return is_enabled_by(c, k_switch); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::multi_parameter_pipeline
