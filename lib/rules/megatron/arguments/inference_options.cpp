// Inference flags that validation checks for every entry script.

#include "engine/context.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::inference_options {
namespace {

constexpr Step k_steps[] = {
  Rule{
    .name = "inference-threshold-without-pipeline",
    .moment = Moment::arguments,
    .why =
      "The threshold says when to cut an inference batch into microbatches for the pipeline, so there must be one.",
    .upstream = k_validate_args,
    .upstream_names = "inference_batch_times_seqlen_threshold",
    .bad = "--inference-batch-times-seqlen-threshold 512",
    .good = "--inference-batch-times-seqlen-threshold 512 --pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c[flag::inference_batch_times_seqlen_threshold] > -1) {
          c.require_at_least(flag::inference_batch_times_seqlen_threshold, flag::pipeline_model_parallel_size, 2);
        }
      },
  },
};

const Registration k_registration({.id = feature::inference_options, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::inference_options
