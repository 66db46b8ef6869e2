// What fails in the first step as microbatches pass through the pipeline: their number, their shape, and recompute.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "job/placement.hpp"
#include "job/rampup.hpp"
#include "job/schedule.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::schedules {
namespace {

constexpr std::string_view k_first_step = "in the first step";
constexpr std::string_view k_interleaved =
  "Megatron-LM:megatron/core/pipeline_parallel/schedules.py:forward_backward_pipelining_with_interleaving";
constexpr std::string_view k_checkpointed =
  "Megatron-LM:megatron/core/transformer/transformer_block.py:TransformerBlock._checkpointed_forward";

constexpr IntFlag k_group_size = flag::microbatch_group_size_per_vp_stage;

/// The global batch sizes that the schedule is run with, the final one first.
std::vector<Int> batch_sizes(Reader& c) {
  std::vector<Int> sizes = rampup::training_batches(c);
  // Evaluation takes the final size from the start.
  if (rampup::ramps_up(c) && c[flag::eval_iters] > 0) {
    sizes.insert(sizes.begin(), c[flag::global_batch_size]);
  }
  return sizes;
}

/// These say what is wrong with a step's number of microbatches, or nothing.
std::string lacks_whole_group(const Schedule& step) {
  return step.microbatches < step.fewest_microbatches() ? fmt::format("at least {}", step.fewest_microbatches()) : "";
}

std::string has_short_last_group(const Schedule& step) {
  if (!step.has_short_last_group()) {
    return {};
  }
  return fmt::format("a multiple of {}{}", step.group,
                     step.group == step.stages ? "" : fmt::format(", or {} or more over", step.stages));
}

/// Reports the first batch size whose number of microbatches has the fault.
template <std::string (*UnmetNeed)(const Schedule& step)>
void check_microbatches(Context& c) {
  if (!runs_megatron_interleaving(c)) {
    return;
  }
  const Int stages = c[flag::pipeline_model_parallel_size];
  const Int group = microbatch_group_size(c);
  if (group < stages || !c.is_known(flag::num_microbatches)) {
    return;
  }
  for (const Int size : batch_sizes(c)) {
    const Schedule step{.kind = Schedule::Kind::interleaved,
                        .stages = stages.value(),
                        .microbatches = (size / rampup::pass_size(c)).value(),
                        .group = group.value()};
    if (const std::string need = UnmetNeed(step); !need.empty()) {
      rampup::report_batch(c, size, rampup::pass_size(c) * group, "the interleaved schedule needs " + need);
      return;
    }
  }
}

void check_several_chunks(Context& c) {
  if (!runs_megatron_interleaving(c) || chunks_in_stage(c) != 1 || !c.on(flag::overlap_p2p_comm)) {
    return;
  }
  const Flag cause = c.has(flag::num_layers_per_virtual_pipeline_stage) ? flag::num_layers_per_virtual_pipeline_stage
                                                                        : flag::num_virtual_stages_per_pipeline_rank;
  c.report(cause, "{} leaves each rank one virtual stage, which the interleaved schedule cannot run", c.shown(cause))
    .fix_by_removing(cause);
}

void check_sequence_split(Context& c) {
  if (!c.on(flag::sequence_parallel) || c.on(flag::variable_seq_lengths) || is_enabled_by(c, flag::unaligned_linear) ||
      !architecture::builds_gpt(c)) {
    return;
  }
  const Int tp = c[flag::tensor_model_parallel_size];
  const Int cp = c[flag::context_parallel_size];
  if (const Int tokens = c[flag::seq_length]; tokens % cp == 0 && tokens / cp % tp != 0) {
    c.report(flag::seq_length, "sequence parallelism cannot split {} tokens{} across {} tensor-parallel ranks",
             tokens / cp, cp == 1 ? "" : " of each context-parallel rank", tp)
      .fix_to_multiple(flag::seq_length, cp == 1 ? tp : 2 * tp * cp)
      .fix_by_removing(flag::sequence_parallel);
  }
}

bool recomputes_uniformly(Reader& c) {
  return c.is(flag::recompute_method, "uniform") && c.is(flag::recompute_granularity, "full") &&
         c.has(flag::recompute_num_layers) && !is_enabled_by(c, flag::swap_attention) &&
         !is_enabled_by(c, flag::moe_fb_overlap) && architecture::is_known_model(c);
}

void check_uniform_runs(Context& c) {
  if (!recomputes_uniformly(c) || c[flag::recompute_num_layers] <= 1) {
    return;
  }
  const Int run = c[flag::recompute_num_layers];
  for (const std::vector<ChunkLayers>& stage : place_layers(c)) {
    for (const ChunkLayers& chunk : stage) {
      if (chunk.count > 0 && chunk.count % run != 0) {
        c.report(flag::recompute_num_layers, "a chunk of {} cannot be recomputed in runs of {}",
                 counted(chunk.count.value(), "layer"), run)
          .fix_to_divisor(flag::recompute_num_layers, chunk.count)
          .fix(flag::recompute_num_layers, 1);
        return;
      }
    }
  }
}

void check_recomputed_bias(Context& c) {
  // These run the MLP in another way, and LoRA freezes the bias.
  const Flag others[] = {flag::fp8, flag::fp4, flag::use_transformer_engine_op_fuser, flag::moe_fb_overlap,
                         flag::lora_target_modules};
  if (recomputes_module(c, "mlp") && c.on(flag::add_bias_linear) && architecture::has_dense_layers(c) &&
      !is_enabled_by(c, flag::recompute_norm) &&
      std::ranges::none_of(others, [&c](Flag other) { return c.on(other); })) {
    c.report(flag::recompute_modules, "an MLP with biases cannot be recomputed by itself")
      .missing(flag::add_bias_linear)
      .help("take mlp out of --recompute-modules, or add --disable-bias-linear if the model has no biases");
  }
}

void check_method_has_granularity(Context& c) {
  if (!c.has(flag::recompute_method) || c.has(flag::recompute_granularity)) {
    return;
  }
  const Flag readers[] = {flag::swap_attention, flag::recompute_norm, flag::recompute_activation_function,
                          flag::recompute_in_bubble, flag::recompute_in_advance};
  if (std::ranges::none_of(readers, [&c](Flag reader) { return c.on(reader); })) {
    c.report(flag::recompute_method, "{} recomputes nothing without --recompute-granularity full",
             c.shown(flag::recompute_method))
      .missing(flag::recompute_granularity)
      .fix(flag::recompute_granularity, "full")
      .fix_by_removing(flag::recompute_method);
  }
}

constexpr Rule k_endless_recompute{
  .name = "uniform-recompute-never-ends",
  .moment = Moment::train,
  .during = During::training,
  .before = release::megatron(0, 18),
  .why = "The loop over the layers advances by this count.",
  .upstream = k_checkpointed,
  .bad = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 0",
  .good = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
  .check =
    [](Context& c) {
      if (recomputes_uniformly(c) && c[flag::recompute_num_layers] <= 0) {
        c.report(flag::recompute_num_layers, "uniform recompute in runs of {} layers never reaches the last layer",
                 c[flag::recompute_num_layers])
          .fix(flag::recompute_num_layers, 1);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "microbatch-group-below-pp",
    .moment = Moment::train,
    .during = During::forward,
    .why = "A stage turns to its next chunk after one group of microbatches. By then the first of them must have "
           "gone once through all the stages.",
    .upstream = k_interleaved,
    .bad = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 "
           "--microbatch-group-size-per-virtual-pipeline-stage 2",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 "
            "--microbatch-group-size-per-virtual-pipeline-stage 8",
    .check =
      [](Context& c) {
        if (c.has(k_group_size) && runs_megatron_interleaving(c) &&
            microbatch_group_size(c) < c[flag::pipeline_model_parallel_size]) {
          c.report(k_group_size, "groups of {} microbatches cannot fill {} pipeline stages", c[k_group_size],
                   c[flag::pipeline_model_parallel_size])
            .fix_by_removing(k_group_size);
        }
      },
  },
  Rule{
    .name = "too-few-microbatches-for-interleaving",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The interleaved schedule runs microbatches in groups, by default as many as there are pipeline stages, "
           "and needs one whole group.",
    .upstream = k_interleaved,
    .bad = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --global-batch-size 4",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --global-batch-size 8",
    .check = check_microbatches<lacks_whole_group>,
  },
  Rule{
    .name = "microbatches-not-divisible-for-interleaving",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The interleaved schedule runs microbatches in groups, and refuses a last group that is too short to fill "
           "the pipeline.",
    .upstream = k_interleaved,
    .bad = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --global-batch-size 12",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --global-batch-size 16",
    .check = check_microbatches<has_short_last_group>,
  },
  Rule{
    .name = "one-virtual-stage-with-p2p-overlap",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_megatron,
    .before = release::megatron(0, 14),
    .why = "With one chunk on each rank the last stage has no warm-up. The overlapped exchange starts by freeing the "
           "output of the pass before, and there is none.",
    .upstream = k_interleaved,
    .upstream_names = "num_microbatches_remaining",
    .bad = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 1",
    .good = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .check = check_several_chunks,
  },
  Rule{
    .name = "sequence-not-divisible-by-tp",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Between the layers' matrix products, each tensor-parallel rank holds an equal part of the sequence.",
    .upstream = "Megatron-LM:megatron/core/tensor_parallel/mappings.py:_split_along_first_dim",
    .bad = "--tensor-model-parallel-size 4 --sequence-parallel --seq-length 4090",
    .good = "--tensor-model-parallel-size 4 --sequence-parallel --seq-length 4092",
    .check = check_sequence_split,
  },
  Rule{
    .name = "uniform-recompute-overruns-chunk",
    .moment = Moment::train,
    .during = During::training,
    .before = release::megatron(0, 17),
    .why = "With `uniform`, the count is how many layers share one saved input, not how many recompute. Every run "
           "has the full length, so a shorter last one reads past the chunk's end.",
    .upstream = k_checkpointed,
    .bad = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 3",
    .good = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 4",
    .check = check_uniform_runs,
  },
  Rule{
    .name = "mlp-recompute-with-linear-bias",
    .moment = Moment::train,
    .during = During::training,
    .when = "in the first backward pass",
    .why = "An MLP returns its last bias for the layer to add, so that parameter becomes an output of the checkpoint. "
           "The checkpoint's backward pass then starts itself again without end.",
    .upstream = "Megatron-LM:megatron/core/tensor_parallel/random.py:CheckpointFunction.backward",
    .bad = "--recompute-granularity selective --recompute-modules mlp",
    .good = "--recompute-granularity selective --recompute-modules mlp --disable-bias-linear",
    .check = check_recomputed_bias,
  },
  k_endless_recompute,
  variant_of(k_endless_recompute, {.since = release::megatron(0, 18),
                                   .upstream = "Megatron-LM:megatron/core/recompute.py:checkpointed_forward"}),
  Rule{
    .name = "recompute-method-without-granularity",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = k_first_step,
    .why = "The method and the count only say how full recompute is done. The granularity switches it on, and without "
           "it every activation is kept.",
    .upstream = "Megatron-LM:megatron/core/transformer/transformer_block.py:TransformerBlock.forward",
    .bad = "--recompute-method block --recompute-num-layers 4",
    .good = "--recompute-method block --recompute-num-layers 4 --recompute-granularity full",
    .check = check_method_has_granularity,
  },
  Rule{
    .name = "recompute-modules-without-selective",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .when = k_first_step,
    .why = "The list only says what selective recompute covers. The granularity switches it on.",
    .upstream = "Megatron-LM:megatron/core/transformer/transformer_layer.py:TransformerLayer.__init__",
    .bad = "--recompute-modules mlp",
    .good = "--recompute-modules mlp --recompute-granularity selective --disable-bias-linear",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_modules) && !c.has(flag::recompute_granularity)) {
          c.report(flag::recompute_modules, "{} recomputes nothing without --recompute-granularity selective",
                   c.shown(flag::recompute_modules))
            .missing(flag::recompute_granularity)
            .fix(flag::recompute_granularity, "selective");
        }
      },
  },
};

const Registration k_registration({.id = feature::schedules, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::schedules
