// --recompute-in-bubble and --recompute-in-advance: an interleaved schedule that recomputes while a rank would wait.

#include <optional>
#include <vector>

#include "job/layer_roles.hpp"
#include "job/rampup.hpp"
#include "rules/mindspeed/pipeline/batched_sends.hpp"
#include "rules/mindspeed/pipeline/whole_rounds.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::ripipe {
namespace {

constexpr IntFlag k_chunk_size = flag::num_layers_per_virtual_pipeline_stage;
constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/pipeline_parallel/ripipe_schedules_feature.py:validate_args";
constexpr std::string_view k_schedule =
  "MindSpeed:mindspeed/core/pipeline_parallel/ripipe_schedules.py:forward_backward_ripipe_pipelining";

constexpr PatchRow k_patches[] = {
  {"megatron.core.tensor_parallel.random.checkpoint", "checkpoint_wrapper"},
  {"megatron.core.pipeline_parallel.schedules.get_forward_backward_func", "get_forward_backward_func_ripipe_patch"},
  {"megatron.core.tensor_parallel.layers.LinearWithGradAccumulationAndAsyncCommunication.forward",
   "linear_forward_main_grad_wrapper"},
  {"megatron.core.tensor_parallel.layers.LinearWithGradAccumulationAndAsyncCommunication.backward",
   "linear_backward_main_grad_wrapper"},
};

/// Whichever of the two flags is on. The rules that they share are listed with the first.
std::optional<Flag> mode(Reader& c) {
  if (c.on(flag::recompute_in_bubble)) {
    return flag::recompute_in_bubble;
  }
  return c.on(flag::recompute_in_advance) ? std::optional<Flag>(flag::recompute_in_advance) : std::nullopt;
}

bool fills_bubbles(Reader& c) {
  return c.on(flag::recompute_in_bubble) && c.has(k_chunk_size);
}

/// The value of --recompute-num-layers that covers every layer.
Int all_layers(Reader& c) {
  return c.on(flag::enable_recompute_layers_per_pp_rank) ? c[flag::num_layers] / c[flag::pipeline_model_parallel_size]
                                                         : c[k_chunk_size];
}

bool advance_is_dropped(Reader& c) {
  return c.on(flag::recompute_in_advance) && c.value_or(k_chunk_size, 1) != 1;
}

void check_interleaving(Context& c) {
  const std::optional<Flag> subject = mode(c);
  // A layout refuses both flags by itself.
  if (!subject || c.has(k_chunk_size) || c.has(flag::pipeline_model_parallel_layout)) {
    return;
  }
  Finding& finding = c.report(*subject, "{} needs a pipeline that is interleaved with {}", c.spelling(*subject),
                              c.spelling(k_chunk_size));
  finding.also(flag::pipeline_model_parallel_size).missing(k_chunk_size).fix(k_chunk_size, 1);
  if (c.has(flag::num_virtual_stages_per_pipeline_rank)) {
    finding.note("the validator does not recognise --num-virtual-stages-per-pipeline-rank")
      .fix({{k_chunk_size, 1}, {flag::num_virtual_stages_per_pipeline_rank, Value()}});
  }
  finding.fix_by_removing(*subject);
}

void check_p2p_overlap(Context& c) {
  if (!fills_bubbles(c) || c.on(flag::overlap_p2p_comm)) {
    return;
  }
  if (c.is_given(flag::overlap_p2p_comm)) {
    c.require_on(flag::recompute_in_bubble, flag::overlap_p2p_comm);
  } else if (c[k_chunk_size] * c[flag::pipeline_model_parallel_size] != c[flag::num_layers]) {
    c.report(k_chunk_size, "--recompute-in-bubble needs overlapped sends, which are off with one chunk on each rank")
      .fix_to_divisor(k_chunk_size, c[k_chunk_size]);
  }
}

void check_microbatches(Context& c) {
  if (c.is_installed(feature::recompute_in_bubble)) {
    require_whole_rounds(c, flag::recompute_in_bubble);
  } else if (c.is_installed(feature::recompute_in_advance) && c.on(flag::recompute_in_advance)) {
    // The schedule stays when the validator clears the flag, but Megatron's own rule then reports the default groups.
    require_whole_rounds(c, flag::recompute_in_advance);
  }
}

/// Whether the job runs the schedule. That stays installed when the validator clears the flag.
std::optional<Flag> installed_mode(Reader& c) {
  if (!c.has(k_chunk_size) || !c.has(flag::virtual_pipeline_model_parallel_size)) {
    return std::nullopt;
  }
  if (c.is_installed(feature::recompute_in_bubble)) {
    return flag::recompute_in_bubble;
  }
  return c.is_installed(feature::recompute_in_advance) ? std::optional<Flag>(flag::recompute_in_advance) : std::nullopt;
}

/// Whether the schedule takes charge of a checkpoint. In bubbles it makes none for a step's first round.
bool schedules_checkpoints(Reader& c) {
  const std::vector<Int> batches = rampup::training_batches(c);
  if (!installed_mode(c) || !mode(c) || batches.empty() ||
      (fills_bubbles(c) && batches.back() <= round_of_samples(c))) {
    return false;
  }
  bool has_checkpoint = false;
  for_each_chunk(place_layers(c), [&](const ChunkPlace& chunk) {
    const std::string_view scope = recomputed_layers(c, chunk).scope;
    has_checkpoint = has_checkpoint || scope == "layer" || scope == "mlp";
  });
  return has_checkpoint;
}

void check_advance_overlaps_sends(Context& c) {
  if (c.is_given(flag::overlap_p2p_comm) && !c.on(flag::overlap_p2p_comm) && !c.on(flag::recompute_in_bubble) &&
      installed_mode(c) && (batches_sends(c) || schedules_checkpoints(c))) {
    c.require_on(flag::recompute_in_advance, flag::overlap_p2p_comm);
  }
}

void check_activations_stay_whole(Context& c) {
  // The checkpoints of swap-attention never ask for it.
  if (c.on(flag::distribute_saved_activations) && !c.on(flag::swap_attention) && schedules_checkpoints(c)) {
    c.require_off(*mode(c), flag::distribute_saved_activations);
  }
}

void check_gradients_are_averaged(Context& c) {
  if (const auto subject = installed_mode(c); subject && c.on(flag::calculate_per_token_loss)) {
    c.report(flag::calculate_per_token_loss, "with {}, the gradients are never divided by the number of tokens",
             c.spelling(*subject))
      .also(*subject)
      .fix_by_removing(*subject);
  }
}

constexpr Step k_bubble_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "ripipe-with-optimize-send-recv",
    .why = "Each of the two brings a pipeline schedule of its own.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
           "--optimize-send-recv-comm",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble",
    .check =
      [](Context& c) {
        // When both are installed, their patches have collided already.
        if (const auto subject = mode(c); subject && !c.is_installed(feature::optimize_send_recv_comm)) {
          c.require_off(*subject, flag::optimize_send_recv_comm);
        }
      },
  },
  Rule{
    .name = "ripipe-without-interleaving",
    .why = "The schedule is a variant of the interleaved one, and moves recomputation from one virtual stage to the "
           "waiting time of another.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --recompute-in-bubble",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble",
    .check = check_interleaving,
  },
  Rule{
    .name = "ripipe-without-aligned-grad-reduce",
    .since = release::mindspeed(2, 3),
    .why = "MindSpeed has not adapted the schedule to stages that reduce their gradients at different times.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
           "--no-align-grad-reduce",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble",
    .check =
      [](Context& c) {
        if (const auto subject = mode(c)) {
          c.require_on(*subject, flag::align_grad_reduce);
        }
      },
  },
  Rule{
    .name = "ripipe-without-aligned-grad-reduce",
    .moment = Moment::train,
    .during = During::training,
    .before = release::mindspeed(2, 3),
    .why = "Unless the stages reduce their gradients together, the schedule never starts an overlapped reduction, and "
           "the step ends in an assertion.",
    .upstream = k_schedule,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
           "--overlap-grad-reduce --no-align-grad-reduce",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
            "--overlap-grad-reduce",
    .check =
      [](Context& c) {
        if (const auto subject = mode(c); subject && is_enabled_by(c, *subject) && c.on(flag::overlap_grad_reduce)) {
          c.require_on(*subject, flag::align_grad_reduce);
        }
      },
  },
  Rule{
    .name = "recompute-in-bubble-with-layer-count",
    .why = "The schedule decides for each microbatch whether a whole chunk recomputes, so it sets the count itself.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
           "--recompute-num-layers 1",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
            "--recompute-num-layers 2",
    .check =
      [](Context& c) {
        if (fills_bubbles(c) && c.on(flag::recompute_num_layers) && c[flag::recompute_num_layers] != all_layers(c)) {
          c.report(flag::recompute_num_layers, "--recompute-in-bubble recomputes all {} layers, not {}", all_layers(c),
                   c[flag::recompute_num_layers])
            .fix_by_removing(flag::recompute_num_layers);
        }
      },
  },
  Rule{
    .name = "recompute-in-bubble-with-swap-attention",
    .since = release::mindspeed(2, 3),
    .why = "Swap-attention turns off the recomputation of whole layers, which is what this schedule moves into "
           "bubbles.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
           "--swap-attention",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble",
    .check = excludes<flag::recompute_in_bubble, flag::swap_attention>,
  },
  Rule{
    .name = "recompute-in-bubble-without-p2p-overlap",
    .since = release::mindspeed(2, 3),
    .why = "The schedule recomputes while a send is in flight, and has no such step for blocking sends.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-bubble "
           "--no-overlap-p2p-communication",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-bubble",
    .check = check_p2p_overlap,
  },
  Rule{
    .name = "recompute-in-bubble-without-p2p-overlap",
    .moment = Moment::train,
    .during = During::training,
    .before = release::mindspeed(2, 3),
    .why = "The schedule recomputes while a send is in flight. With blocking sends that work is left over at the end "
           "of the step, which raises a RuntimeError.",
    .upstream = k_schedule,
    .bad = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-bubble "
           "--no-overlap-p2p-communication",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-bubble",
    .check =
      [](Context& c) {
        if (c.is_given(flag::overlap_p2p_comm) && is_enabled_by(c, flag::recompute_in_bubble) && fills_bubbles(c)) {
          c.require_on(flag::recompute_in_bubble, flag::overlap_p2p_comm);
        }
      },
  },
  Rewrite{
    .sets = {flag::recompute_granularity, flag::recompute_method, flag::recompute_num_layers},
    .because = "--recompute-in-bubble checkpoints every layer",
    .apply =
      [](Context& c) {
        if (!fills_bubbles(c)) {
          return;
        }
        if (!c.on(flag::swap_attention)) {
          c.set(flag::recompute_granularity, "full");
          c.set(flag::recompute_method, "block");
        }
        c.set(flag::recompute_num_layers, all_layers(c));
      },
  },
  Rule{
    .name = "ripipe-microbatches-not-divisible-by-pp",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The schedule predates microbatch groups of a chosen size, and always takes PP microbatches at a time.",
    .upstream = k_schedule,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
           "--global-batch-size 12",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
            "--global-batch-size 16",
    .check = check_microbatches,
  },
  Rule{
    .name = "ripipe-with-distributed-activations",
    .moment = Moment::train,
    .during = During::training,
    .why = "The schedule brings a checkpoint of its own, which cannot split a layer's input across the tensor-parallel "
           "ranks and raises a RuntimeError.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/random.py:checkpoint_wrapper",
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance "
           "--recompute-granularity full --recompute-method block --recompute-num-layers 1 "
           "--tensor-model-parallel-size 2 --distribute-saved-activations",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance "
            "--recompute-granularity full --recompute-method block --recompute-num-layers 1 "
            "--tensor-model-parallel-size 2",
    .check = check_activations_stay_whole,
  },
  Rule{
    .name = "ripipe-with-per-token-loss",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .why = "A per-token loss is summed, and the gradients are divided by the step's tokens at its end. This schedule "
           "does not count them, so the gradient's norm is that many times too large, and every step is clipped.",
    .upstream = k_schedule,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble "
           "--calculate-per-token-loss",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble",
    .check = check_gradients_are_averaged,
  },
  Rule{
    .name = "ripipe-with-one-chunk",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_llm,
    .why = "The validator asks only for a chunk size. If that leaves each stage one chunk, the pipeline is not "
           "interleaved, and the schedule has None for their number.",
    .upstream = "MindSpeed:mindspeed/core/tensor_parallel/checkpoint_manager.py:PipelineCheckpointManager.__init__",
    .bad = "--recompute-in-advance --recompute-granularity full --recompute-method block --recompute-num-layers 1 "
           "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --num-layers 3 "
           "--account-for-embedding-in-pipeline-split",
    .good = "--recompute-in-advance --recompute-granularity full --recompute-method block --recompute-num-layers 1 "
            "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --num-layers 4",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_in_advance) && c[flag::optimization_level] >= 2 &&
            c.has(flag::num_layers_per_virtual_pipeline_stage) && c[flag::pipeline_model_parallel_size] > 1 &&
            !c.has(flag::virtual_pipeline_model_parallel_size)) {
          c.report(flag::num_layers_per_virtual_pipeline_stage,
                   "--recompute-in-advance needs two or more chunks on each stage")
            .also(flag::recompute_in_advance)
            .fix_by_removing(flag::recompute_in_advance);
        }
      },
  },
};

constexpr Step k_advance_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "recompute-in-advance-with-uniform",
    .why = "The schedule leaves the model's last layer out of recomputation, which only the block method can do.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance "
           "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance "
            "--recompute-granularity full --recompute-method block --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_in_advance) && c.is(flag::recompute_method, "uniform")) {
          c.require_one_of(flag::recompute_in_advance, flag::recompute_method, {"block"});
        }
      },
  },
  Rule{
    .name = "recompute-in-advance-without-layer-count",
    .why = "The flag only moves recomputation earlier. It does not turn it on.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance "
            "--recompute-granularity full --recompute-method block --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (c.on(flag::recompute_in_advance) && !c.on(flag::recompute_num_layers)) {
          c.report(flag::recompute_in_advance, "--recompute-in-advance needs --recompute-num-layers 1 or more")
            .missing(flag::recompute_num_layers)
            .fix({{flag::recompute_granularity, "full"},
                  {flag::recompute_method, "block"},
                  {flag::recompute_num_layers, 1}})
            .fix_by_removing(flag::recompute_in_advance);
        }
      },
  },
  Rule{
    .name = "recompute-in-advance-switched-off",
    .severity = Severity::warning,
    .why = "The validator clears the flag without a word unless every virtual stage has exactly one layer.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 --recompute-in-advance "
           "--recompute-granularity full --recompute-method block --recompute-num-layers 1",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance "
            "--recompute-granularity full --recompute-method block --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (advance_is_dropped(c)) {
          c.report(flag::recompute_in_advance,
                   "--recompute-in-advance is turned off, because a virtual stage has {} layers", c[k_chunk_size])
            .fix(k_chunk_size, 1)
            .fix_by_removing(flag::recompute_in_advance);
        }
      },
  },
  Rewrite{
    .sets = {flag::recompute_in_advance},
    .because = "it works only with one layer in each virtual stage",
    .apply =
      [](Context& c) {
        if (advance_is_dropped(c)) {
          c.set(flag::recompute_in_advance, false);
        }
      },
  },
  Rule{
    .name = "recompute-in-advance-without-p2p-overlap",
    .moment = Moment::train,
    .during = During::training,
    .why = "The schedule recomputes only while a send is in flight, so with blocking sends a backward pass finds that "
           "undone. Its cool-down overlaps them regardless, even where the validator has cleared the flag, and "
           "Megatron asserts on that.",
    .upstream = k_schedule,
    .bad = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance "
           "--recompute-granularity full --recompute-method block --recompute-num-layers 1 "
           "--no-overlap-p2p-communication",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 --recompute-in-advance "
            "--recompute-granularity full --recompute-method block --recompute-num-layers 1",
    .check = check_advance_overlaps_sends,
  },
};

const Registration k_bubble({
  .id = feature::recompute_in_bubble,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::recompute_in_bubble); },
  .steps = k_bubble_steps,
});
const Registration k_advance({
  .id = feature::recompute_in_advance,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::recompute_in_advance); },
  .steps = k_advance_steps,
});

}  // namespace
}  // namespace trainplan::features::ripipe
