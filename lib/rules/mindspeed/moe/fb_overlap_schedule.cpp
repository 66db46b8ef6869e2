// The pipelines that --moe-fb-overlap can schedule.

#include <algorithm>

#include "job/pipeline_layout.hpp"
#include "job/rampup.hpp"
#include "rules/mindspeed/pipeline/layer_lists.hpp"
#include "rules/mindspeed/pipeline/whole_rounds.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::moe_fb_overlap_schedule {
namespace {

constexpr BoolFlag k_switch = flag::moe_fb_overlap;
constexpr IntFlag k_chunk_size = flag::num_layers_per_virtual_pipeline_stage;
constexpr TextFlag k_layout = flag::pipeline_model_parallel_layout;
constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/moe/fb_overlap.py:validate_args";
constexpr std::string_view k_post_validator =
  "MindSpeed:mindspeed/features_manager/moe/fb_overlap.py:post_validate_args";

/// The feature does not know --num-virtual-stages-per-pipeline-rank.
bool sees_interleaving(Reader& c) {
  return c.has(k_chunk_size) || (c.has(k_layout) && c.has(flag::virtual_pipeline_model_parallel_size));
}

/// A layout refuses noop layers by itself.
bool limits_noop_layers(Reader& c) {
  return c.on(k_switch) && c.on(flag::noop_layers) && !c.on(flag::schedules_method) && !c.has(k_layout);
}

Int last_chunk_start(Reader& c) {
  return c[flag::num_layers] - c[k_chunk_size];
}

/// The validator looks at whichever noop layer a Python set happens to yield first.
Int noop_layer_that_is_checked(Reader& c) {
  return first_of_python_set(parse_noop_layers(c.parsed(flag::noop_layers).text()).value_or(std::vector<Int>()));
}

void report_early_noop_layer(Context& c, Int layer) {
  c.report(flag::noop_layers, "noop layer {} lies before the last virtual stage, which starts at layer {}", layer,
           last_chunk_start(c))
    .help("move the noop layers to the end of the model, or use --schedules-method dualpipev");
}

void check_schedule(Context& c) {
  if (!c.on(k_switch) || c.on(flag::schedules_method) || sees_interleaving(c)) {
    return;
  }
  const Int stages = c[flag::pipeline_model_parallel_size];
  if (stages == 1) {
    if (!c.is_since(release::mindspeed(2, 3))) {
      c.report(k_switch, "--moe-fb-overlap needs an interleaved or DualPipeV pipeline in this release")
        .missing(k_chunk_size)
        .fix_by_removing(k_switch)
        .fix({{flag::pipeline_model_parallel_size, 2}, {k_chunk_size, 1}});
    }
  } else if (c.has(k_layout)) {
    c.report(k_layout, "--moe-fb-overlap needs a layout with 2 or more virtual stages on each of the {} ranks", stages)
      .also(k_switch)
      .fix_by_removing(k_switch);
  } else {
    c.report(k_switch, "--moe-fb-overlap on {} pipeline stages needs {} or DualPipeV", stages, c.spelling(k_chunk_size))
      .missing(k_chunk_size)
      .fix(k_chunk_size, 1)
      .fix({{k_chunk_size, 1}, {flag::num_virtual_stages_per_pipeline_rank, Value()}})
      .fix(flag::schedules_method, "dualpipev")
      .fix_by_removing(k_switch);
  }
}

void check_stages_have_layers(Context& c) {
  if (!c.on(k_switch) || !c.has(k_layout)) {
    return;
  }
  const std::vector<std::string> stages = pipeline_layout_of(c).stages;
  const auto empty = std::ranges::find_if(
    stages, [](const std::string& stage) { return stage.find(PipelineLayout::k_layer) == std::string::npos; });
  if (empty != stages.end()) {
    c.report(k_layout, "--moe-fb-overlap needs a transformer layer in every stage, and stage {} of {} has none",
             empty - stages.begin() + 1, stages.size())
      .also(k_switch)
      .help("give each stage of the layout at least one t");
  }
}

void check_mtp_scale(Context& c) {
  if (c.is_installed(feature::moe_fb_overlap) && c.on(flag::mtp_num_layers) && c.has(k_chunk_size) &&
      c[flag::num_microbatches] > 1) {
    c.report(flag::mtp_num_layers, "with --moe-fb-overlap, the multi-token loss weighs {} times as much as it should",
             c[flag::num_microbatches])
      .also(k_switch)
      .help("use --schedules-method dualpipev in place of interleaving, or MindSpeed 2.3 or later");
  }
}

void check_two_rounds(Context& c) {
  if (c.on(k_switch) && c.has(flag::virtual_pipeline_model_parallel_size) &&
      c[flag::global_batch_size] < round_of_samples(c) * 2) {
    c.report(flag::global_batch_size, "--moe-fb-overlap needs a global batch of {} (2 x micro batch x PP x DP), not {}",
             round_of_samples(c) * 2, c[flag::global_batch_size])
      .fix(flag::global_batch_size, round_of_samples(c) * 2);
  }
}

void check_whole_rounds(Context& c) {
  // The validator has refused fewer than two rounds.
  if (c.is_installed(feature::moe_fb_overlap) && sees_interleaving(c) &&
      c[flag::global_batch_size] >= round_of_samples(c) * 2) {
    require_whole_rounds(c, k_switch);
  }
}

/// The validator sees only the batch that a ramp-up ends with.
void check_ramp_has_two_rounds(Context& c) {
  if (!c.is_installed(feature::moe_fb_overlap) || !sees_interleaving(c) || !rampup::ramps_up(c) ||
      !c.has(flag::virtual_pipeline_model_parallel_size)) {
    return;
  }
  const Int round = round_of_samples(c);
  if (c[flag::global_batch_size] > round && std::ranges::count(rampup::training_batches(c), round) > 0) {
    const std::string need = fmt::format("--moe-fb-overlap needs {}", c[flag::pipeline_model_parallel_size] * 2);
    rampup::report_batch(c, round, round, need)
      .also(k_switch)
      .help(fmt::format("start the ramp-up at {} or more", round * 2));
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "fb-overlap-noop-layers-without-pipeline",
    .moment = Moment::post_validate,
    .why = "The validator looks for the noop layers in the last virtual stage, whose size is None here, and raises a "
           "TypeError.",
    .upstream = k_post_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --noop-layers 7",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --noop-layers 7 --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (limits_noop_layers(c) && !c.has(k_chunk_size) && c[flag::pipeline_model_parallel_size] == 1) {
          c.report(flag::noop_layers, "--moe-fb-overlap takes noop layers only in an interleaved or DualPipeV pipeline")
            .missing(k_chunk_size)
            .help("drop the noop layers, and lower --num-layers by their number");
        }
      },
  },
  Rule{
    .name = "fb-overlap-noop-layer-too-early",
    .moment = Moment::post_validate,
    .why = "MindSpeed supports noop layers in the overlapped interleaved schedule only at the end of the model.",
    .upstream = k_post_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --noop-layers 5",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --noop-layers 6",
    .check =
      [](Context& c) {
        if (limits_noop_layers(c) && c.has(k_chunk_size) && noop_layer_that_is_checked(c) < last_chunk_start(c)) {
          report_early_noop_layer(c, noop_layer_that_is_checked(c));
        }
      },
  },
  Rule{
    .name = "fb-overlap-noop-layer-escapes-check",
    .severity = Severity::warning,
    .moment = Moment::post_validate,
    .why = "All noop layers must be in the last virtual stage. The validator tests only the first item of an "
           "unordered set, and here misses one that is not.",
    .upstream = k_post_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --num-layers 12 --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --noop-layers 5,10",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --num-layers 12 --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --noop-layers 10,11",
    .check =
      [](Context& c) {
        if (limits_noop_layers(c) && c.has(k_chunk_size) && noop_layer_that_is_checked(c) >= last_chunk_start(c)) {
          if (const Int lowest = c.integers(flag::noop_layers).front(); lowest < last_chunk_start(c)) {
            report_early_noop_layer(c, lowest);
          }
        }
      },
  },
  Rule{
    .name = "fb-overlap-with-other-schedule",
    .why = "Each of these features takes charge of the pipeline schedule.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --recompute-in-bubble",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        excludes<k_switch, flag::automated_pipeline>(c);
        excludes<k_switch, flag::recompute_in_bubble>(c);
        excludes<k_switch, flag::recompute_in_advance>(c);
      },
  },
  Rule{
    .name = "fb-overlap-with-empty-stage",
    .since = release::mindspeed(26, 1),
    .why = "The schedule pairs the layers of two virtual stages, and hangs its sends on a stage's last layer.",
    .upstream = "MindSpeed:mindspeed/features_manager/moe/fb_overlap.py:"
                "_validate_pipeline_model_parallel_layout_for_fb_overlap",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--pipeline-model-parallel-layout Ettt|ttt|tt|L",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--pipeline-model-parallel-layout Ett|ttt|tt|tL",
    .check = check_stages_have_layers,
  },
  Rule{
    .name = "fb-overlap-with-plain-pipeline",
    .why = "There are overlapped schedules for DualPipeV, for interleaving, and since 2.3 for one stage. There is none "
           "for a plain pipeline, and a count of virtual stages is not taken for interleaving.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check = check_schedule,
  },
  Rule{
    .name = "fb-overlap-too-few-microbatches",
    .why = "With fewer than 2 x PP microbatches, the interleaved schedule never runs a forward and a backward pass "
           "together.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --global-batch-size 8",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --global-batch-size 16",
    .check = check_two_rounds,
  },
  Rule{
    .name = "fb-overlap-microbatches-not-divisible-by-pp",
    .moment = Moment::train,
    .during = During::forward,
    .why = "The schedule predates microbatch groups of a chosen size, and always takes PP microbatches at a time.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "vpp_schedules.py:forward_backward_pipelining_with_interleaving",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --global-batch-size 20",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --global-batch-size 24",
    .check = check_whole_rounds,
  },
  Rule{
    .name = "fb-overlap-rampup-too-few-microbatches",
    .moment = Moment::train,
    .during = During::training,
    .why = "The interleaved schedule warms up with one forward pass more than Megatron's. A step of only PP "
           "microbatches lacks that pass, and the validator does not look at the ramp-up.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "vpp_schedules.py:forward_backward_pipelining_with_interleaving",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --rampup-batch-size 8 8 300 --train-samples 3200 --save ckpt "
           "--save-interval 50 without --train-iters",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --rampup-batch-size 16 8 300 --train-samples 3200 --save ckpt "
            "--save-interval 50 without --train-iters",
    .check = check_ramp_has_two_rounds,
  },
  Rule{
    .name = "fb-overlap-without-p2p-overlap",
    .moment = Moment::train,
    .during = During::training,
    .why = "The interleaved schedule was written only for overlapped sends. With blocking ones its warm-up raises an "
           "error, and its steady state is missing.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/"
                "vpp_schedules.py:forward_backward_pipelining_with_interleaving",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 4 "
           "--num-layers-per-virtual-pipeline-stage 1 --no-overlap-p2p-communication",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 4 "
            "--num-layers-per-virtual-pipeline-stage 1",
    .check =
      [](Context& c) {
        if (c.is_given(flag::overlap_p2p_comm) && c.is_installed(feature::moe_fb_overlap) && sees_interleaving(c) &&
            c[flag::pipeline_model_parallel_size] > 1) {
          c.require_on(k_switch, flag::overlap_p2p_comm);
        }
      },
  },
  Rule{
    .name = "fb-overlap-overweights-mtp-loss",
    .severity = Severity::warning,
    .moment = Moment::train,
    .during = During::training,
    .before = release::mindspeed(2, 3),
    .why = "The overlapped interleaved schedule divides the main loss by the number of microbatches, but never tells "
           "the multi-token prediction layers to do the same.",
    .upstream = "MindSpeed:mindspeed/core/transformer/moe/moe_feature/fb_overlap/vpp_schedules.py:forward_step",
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
           "--num-layers-per-virtual-pipeline-stage 2 --position-embedding-type rope --mtp-num-layers 1",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-fb-overlap --pipeline-model-parallel-size 2 "
            "--num-layers-per-virtual-pipeline-stage 2 --position-embedding-type rope",
    .check = check_mtp_scale,
  },
};

const Registration k_registration(part::fb_overlap_schedule, k_steps);

}  // namespace
}  // namespace trainplan::features::moe_fb_overlap_schedule
