// --moe-zero-memory: the overlapping MoE layers drop activations, and recompute them behind communication.

#include <algorithm>

#include "engine/context.hpp"
#include "rules/mindspeed/pipeline/chunk_size.hpp"

namespace trainplan::features::moe_zero_memory {
namespace {

constexpr IntFlag k_count = flag::moe_zero_memory_num_layers;
constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/moe/moe_zero_memory.py:pre_validate_args";
constexpr std::string_view k_priority =
  "MindSpeed:mindspeed/core/transformer/moe/moe_feature/overlap/moe_common.py:only_recompute_activation";

bool is_on(Reader& c) {
  return !c.is(flag::moe_zero_memory, "disable");
}

void check_count(Context& c) {
  if (!c.has(k_count)) {
    return;
  }
  // At this point MindSpeed-LLM has put the length of the list in place of --num-layers.
  const bool is_listed = c.on(flag::num_layer_list);
  const Int layers = is_listed ? Int(std::ranges::count(c[flag::num_layer_list], ',') + 1) : c[flag::num_layers];
  if (const Int most = layers / c[flag::pipeline_model_parallel_size]; c[k_count] < 0 || c[k_count] > most) {
    Finding& finding = c.report(k_count, "{} is not between 0 and {}, the layers of a pipeline stage", c.shown(k_count),
                                most);
    finding.fix_by_removing(k_count).invalidates(k_count);
    if (is_listed) {
      finding.note("with --num-layer-list, this check sees one layer on each stage");
    }
  }
}

void check_layer_overlaps(Context& c) {
  // The validator of 2.2 asks for DualPipeV where it means the overlap that is used with it.
  const bool knows_fb_overlap = c.is_since(release::mindspeed(2, 3));
  if (is_on(c) && !c.on(flag::moe_alltoall_overlap_comm) &&
      !c.on(knows_fb_overlap ? Flag(flag::moe_fb_overlap) : Flag(flag::schedules_method))) {
    c.report(flag::moe_zero_memory, "--moe-zero-memory needs --moe-alltoall-overlap-comm or {}",
             knows_fb_overlap ? "--moe-fb-overlap" : "--schedules-method dualpipev")
      .missing(flag::moe_alltoall_overlap_comm)
      .fix(flag::moe_alltoall_overlap_comm, true)
      .fix_by_removing(flag::moe_zero_memory);
  }
}

void check_stage_size_is_known(Context& c) {
  if (c.is(flag::moe_zero_memory, "level1") && c.is_installed(feature::moe_alltoall_overlap_comm)) {
    require_chunk_size(c, flag::moe_zero_memory);
  }
}

constexpr Step k_steps[] = {
  Patches{
    .apply =
      [](Context& c) {
        if (c.on(flag::moe_alltoall_overlap_comm)) {
          c.patch("megatron.core.transformer.moe.shared_experts.SharedExpertMLP.forward",
                  "zero_memory_shared_expert_mlp_forward");
        }
      },
  },
  Rule{
    .name = "zero-memory-count-out-of-range",
    .moment = Moment::pre_validate,
    .why = "The count is of the layers on one pipeline rank, not in the whole model.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-zero-memory level1 "
           "--pipeline-model-parallel-size 2 --moe-zero-memory-num-layers 5",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-zero-memory level1 "
            "--pipeline-model-parallel-size 2 --moe-zero-memory-num-layers 4",
    .check = check_count,
  },
  Rule{
    .name = "zero-memory-count-without-level",
    .moment = Moment::pre_validate,
    .why = "The count only limits the feature. It does not turn it on.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-zero-memory-num-layers 4",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-zero-memory level1 "
            "--moe-zero-memory-num-layers 4",
    .check =
      [](Context& c) {
        if (c.has(k_count)) {
          c.require_one_of(k_count, flag::moe_zero_memory, {"level1", "level0"});
        }
      },
  },
  Rule{
    .name = "zero-memory-without-overlap",
    .moment = Moment::pre_validate,
    .why = "The recomputation is written into the backward passes of the overlapping layers, and exists nowhere else.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-zero-memory level0",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-zero-memory level0 --moe-alltoall-overlap-comm",
    .check = check_layer_overlaps,
  },
  Rule{
    .name = "zero-memory-count-at-level-0",
    .severity = Severity::warning,
    .why = "Level 0 applies to every layer. The count only picks the layers that get level 1.",
    .upstream = k_priority,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-zero-memory level0 "
           "--moe-zero-memory-num-layers 4",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-zero-memory level1 "
            "--moe-zero-memory-num-layers 4",
    .check =
      [](Context& c) {
        if (c.has(k_count) && c.is(flag::moe_zero_memory, "level0") && !c.on(flag::moe_fb_overlap)) {
          c.report(k_count, "--moe-zero-memory-num-layers has no effect at level0").fix_by_removing(k_count);
        }
      },
  },
  Rule{
    .name = "zero-memory-with-virtual-stage-count",
    .moment = Moment::train,
    .during = During::forward,
    .why = "Level 1 picks layers by their place in a virtual stage. Under any other spelling of interleaving the "
           "stage's size is None, and the remainder raises a TypeError.",
    .upstream = k_priority,
    .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
           "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-zero-memory level1 "
           "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
            "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-zero-memory level1 "
            "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check = check_stage_size_is_known,
  },
};

const Registration k_registration({
  .id = feature::moe_zero_memory,
  .is_installed = [](Reader& c) { return is_on(c) && c[flag::optimization_level] >= 2; },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::moe_zero_memory
