// Inference flags that validation checks for every entry script.

#include "engine/context.hpp"
#include "rules/megatron/cuda_graphs/capture.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::inference_options {
namespace {

constexpr Int k_block_unit = 256;

constexpr Rule k_block_not_multiple{
  .name = "inference-block-not-multiple",
  .moment = Moment::arguments,
  .since = release::megatron(0, 13),
  .before = release::megatron(0, 15),
  .why = "The paged key/value cache of flash attention comes in blocks of a multiple of 256 tokens.",
  .upstream = k_validate_args,
  .upstream_names = "inference_dynamic_batching",
  .bad = "--inference-dynamic-batching --inference-dynamic-batching-chunk-size 100",
  .good = "--inference-dynamic-batching",
  .check =
    [](Context& c) {
      const IntFlag size = c.is_since(release::megatron(0, 15)) ? flag::inference_dynamic_batching_block_size
                                                                : flag::inference_dynamic_batching_chunk_size;
      if (c.on(flag::inference_dynamic_batching) && c[size] % k_block_unit != 0) {
        c.report(size, "{} is not a multiple of {}", c.shown(size), k_block_unit).fix_to_multiple(size, k_block_unit);
      }
    },
};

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
  Rule{
    .name = "inference-threshold-with-cuda-graphs",
    .moment = Moment::arguments,
    .since = release::megatron(0, 13),
    .why = "A captured graph has one batch shape, which cutting the batch for the pipeline would change.",
    .upstream = k_validate_args,
    .upstream_names = "inference_batch_times_seqlen_threshold",
    .bad = "--inference-batch-times-seqlen-threshold 512 --pipeline-model-parallel-size 2 --enable-cuda-graph",
    .good = "--inference-batch-times-seqlen-threshold 512 --pipeline-model-parallel-size 2",
    .check =
      [](Context& c) {
        if (c[flag::inference_batch_times_seqlen_threshold] > -1 &&
            (c.is_since(release::megatron(0, 15)) ? capture::is_on(c) : c.on(flag::enable_cuda_graph))) {
          const Flag graphs = capture::switch_flag(c);
          c.report(flag::inference_batch_times_seqlen_threshold,
                   "--inference-batch-times-seqlen-threshold cannot be used with {}", c.spelling(graphs))
            .also(graphs)
            .fix_by_removing(flag::inference_batch_times_seqlen_threshold)
            .fix_by_removing(graphs);
        }
      },
  },
  k_block_not_multiple,
  variant_of(k_block_not_multiple, {.since = release::megatron(0, 15),
                                    .before = release::megatron(0, 18),
                                    .bad = "--inference-dynamic-batching --inference-dynamic-batching-block-size 100"}),
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .before = release::megatron(0, 19),
    .apply =
      [](Context& c) {
        if (c.is(flag::inference_dynamic_batching_sampling_backend, "flashinfer")) {
          c.need_from_machine("flashinfer");
        }
      },
  },
};

const Registration k_registration({.id = feature::inference_options, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::inference_options
