// How the layers divide into pipeline stages and virtual stages.

#include <numeric>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/placement.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::pipeline_schedule {
namespace {

/// MindSpeed-LLM hides the layers per virtual stage from Megatron when there are two stages, and deals with them
/// itself.
bool is_chunk_size_hidden(Reader& c) {
  return c.is_stack(k_llm) && c.has(flag::num_layers_per_virtual_pipeline_stage) &&
         c[flag::pipeline_model_parallel_size] == 2;
}

bool has_chunk_size(Reader& c) {
  return c.has(flag::num_layers_per_virtual_pipeline_stage) && !is_chunk_size_hidden(c);
}

bool is_interleaved(Reader& c) {
  return has_chunk_size(c) || c.has(flag::num_virtual_stages_per_pipeline_rank);
}

IntFlag depth_flag(Reader& c) {
  return c.has(flag::num_layers) ? flag::num_layers : flag::decoder_num_layers;
}

/// With --num-layer-list, MindSpeed-LLM shows Megatron one layer for each entry of the list.
Int slots(Reader& c) {
  const Int layers = has_layer_list(c) ? Int(split(c[flag::num_layer_list], ',').size()) : c[depth_flag(c)];
  return layers + end_slots(c);
}

void check_layers_per_stage(Context& c) {
  const Int stages = c[flag::transformer_pipeline_model_parallel_size];
  if (stages == 1 || c.has(flag::num_virtual_stages_per_pipeline_rank) || has_uneven_ends(c) ||
      !(c.has(flag::num_layers) || has_chunk_size(c)) || slots(c) % stages == 0) {
    return;
  }
  const Int ends = end_slots(c);
  if (has_layer_list(c)) {
    // A list of the wrong length has a rule of its own.
    if (slots(c) - ends == stages) {
      const Flag end = c.on(flag::account_for_loss_in_pipeline_split) ? flag::account_for_loss_in_pipeline_split
                                                                      : flag::account_for_embedding_in_pipeline_split;
      c.require_off(flag::num_layer_list, end);
    }
    return;
  }
  const IntFlag depth = depth_flag(c);
  const std::string counted_ends = ends == 0
                                     ? ""
                                     : fmt::format(" ({} with the embedding or loss that count as layers)", slots(c));
  c.report(flag::pipeline_model_parallel_size, "{} layers{} cannot be split evenly across {} pipeline stages", c[depth],
           counted_ends, stages)
    .also(depth)
    .fix(flag::pipeline_model_parallel_size, std::gcd(slots(c).value(), stages.value()))
    .fix(depth, round_up(slots(c), stages) - ends);
}

void check_layers_per_chunk(Context& c) {
  if (!has_chunk_size(c) || c.has(flag::num_virtual_stages_per_pipeline_rank) || has_uneven_ends(c) ||
      has_layer_list(c)) {
    return;
  }
  const Int stages = c[flag::transformer_pipeline_model_parallel_size];
  if (const Int per_stage = slots(c) / stages;
      slots(c) % stages == 0 && per_stage % c[flag::num_layers_per_virtual_pipeline_stage] != 0) {
    c.report(flag::num_layers_per_virtual_pipeline_stage,
             "the {} layers of a pipeline stage cannot be split into virtual stages of {}", per_stage,
             c[flag::num_layers_per_virtual_pipeline_stage])
      .fix_to_divisor(flag::num_layers_per_virtual_pipeline_stage, per_stage)
      .fix_by_removing(flag::num_layers_per_virtual_pipeline_stage);
  }
}

void derive_virtual_stages(Context& c) {
  if (!is_interleaved(c)) {
    return;
  }
  // Each of these faults has been reported, and leaves no size to speak of.
  if (c[flag::pipeline_model_parallel_size] == 1 ||
      (c.has(flag::num_layers_per_virtual_pipeline_stage) &&
       (c.has(flag::num_virtual_stages_per_pipeline_rank) || has_uneven_ends(c)))) {
    throw Undecided{};
  }
  if (c.has(flag::num_virtual_stages_per_pipeline_rank)) {
    c.set(flag::virtual_pipeline_model_parallel_size, c[flag::num_virtual_stages_per_pipeline_rank]);
    return;
  }
  const Int per_round = c[flag::transformer_pipeline_model_parallel_size] *
                        c[flag::num_layers_per_virtual_pipeline_stage];
  if (slots(c) % per_round != 0) {
    throw Undecided{};
  }
  c.set(flag::virtual_pipeline_model_parallel_size, slots(c) / per_round);
}

constexpr Step k_steps[] = {
  Rule{
    .name = "virtual-stages-given-twice",
    .moment = Moment::arguments,
    .why = "Both flags fix the number of virtual stages, one by their size and one by their count.",
    .upstream = k_validate_args,
    .upstream_names = "num_layers_per_virtual_pipeline_stage",
    .bad = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2 "
           "--num-virtual-stages-per-pipeline-rank 2",
    .good = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .check =
      [](Context& c) {
        if (c.has(flag::num_virtual_stages_per_pipeline_rank) && c.has(flag::num_layers_per_virtual_pipeline_stage)) {
          c.report(flag::num_layers_per_virtual_pipeline_stage, "{} cannot be used with {}",
                   c.shown(flag::num_layers_per_virtual_pipeline_stage),
                   c.shown(flag::num_virtual_stages_per_pipeline_rank))
            .fix_by_removing(flag::num_layers_per_virtual_pipeline_stage)
            .fix_by_removing(flag::num_virtual_stages_per_pipeline_rank);
        }
      },
  },
  Rule{
    .name = "virtual-stages-without-pipeline",
    .moment = Moment::arguments,
    .why = "Virtual stages interleave the work of several pipeline stages, so there must be at least two.",
    .upstream = k_validate_args,
    .upstream_names = "num_layers_per_virtual_pipeline_stage",
    .bad = "--num-layers-per-virtual-pipeline-stage 2",
    .good = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
    .check =
      [](Context& c) {
        if (is_interleaved(c)) {
          c.require_at_least(c.has(flag::num_virtual_stages_per_pipeline_rank)
                               ? flag::num_virtual_stages_per_pipeline_rank
                               : flag::num_layers_per_virtual_pipeline_stage,
                             flag::pipeline_model_parallel_size, 2);
        }
      },
  },
  Rule{
    .name = "two-stage-interleaving-without-p2p-overlap",
    .moment = Moment::arguments,
    .why = "With two stages a rank's next and previous neighbours are the same, and the batched sends and receives "
           "between them could be matched wrongly.",
    .upstream = k_validate_args,
    .upstream_names = "num_layers_per_virtual_pipeline_stage",
    .bad = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 --no-overlap-p2p-communication",
    .good = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .check =
      [](Context& c) {
        if (!c.on(flag::overlap_p2p_comm) && is_interleaved(c) && c[flag::pipeline_model_parallel_size] == 2) {
          c.report(flag::overlap_p2p_comm,
                   "virtual stages on 2 pipeline stages cannot be used with --no-overlap-p2p-communication")
            .fix_by_removing(flag::overlap_p2p_comm);
        }
      },
  },
  Rule{
    .name = "layers-per-virtual-stage-with-uneven-stages",
    .moment = Moment::arguments,
    .why = "When the first or last stage has its own layer count, virtual stages differ in size and can only be given "
           "by their number.",
    .upstream = k_validate_args,
    .upstream_names = "num_layers_per_virtual_pipeline_stage",
    .bad = "--num-layers 12 --pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 6 "
           "--num-layers-per-virtual-pipeline-stage 1",
    .good = "--num-layers 12 --pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 6 "
            "--num-virtual-stages-per-pipeline-rank 2",
    .check =
      [](Context& c) {
        if (has_chunk_size(c) && !c.has(flag::num_virtual_stages_per_pipeline_rank) && has_uneven_ends(c)) {
          c.report(
             flag::num_layers_per_virtual_pipeline_stage,
             "--num-layers-per-virtual-pipeline-stage cannot describe a pipeline with an uneven first or last stage")
            .fix({Edit(flag::num_layers_per_virtual_pipeline_stage, Value()),
                  Edit(flag::num_virtual_stages_per_pipeline_rank, 2)})
            .fix_by_removing(flag::num_layers_per_virtual_pipeline_stage);
        }
      },
  },
  Rule{
    .name = "layers-per-virtual-stage-without-depth",
    .moment = Moment::arguments,
    .why = "The number of virtual stages is worked out before --encoder-num-layers stands in for --num-layers, and "
           "Python stops with a TypeError.",
    .upstream = k_validate_args,
    .upstream_names = "num_layers_per_virtual_pipeline_stage",
    .bad = "--encoder-num-layers 8 --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1 without "
           "--num-layers",
    .good = "--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1",
    .check =
      [](Context& c) {
        if (has_chunk_size(c) && !c.has(flag::num_virtual_stages_per_pipeline_rank) && !c.has(flag::num_layers) &&
            !c.has(flag::decoder_num_layers) && !has_layer_list(c)) {
          c.report(flag::num_layers_per_virtual_pipeline_stage,
                   "--num-layers-per-virtual-pipeline-stage needs --num-layers or --decoder-num-layers")
            .missing(flag::num_layers)
            .invalidates(flag::num_layers_per_virtual_pipeline_stage);
        }
      },
  },
  Rule{
    .name = "layers-not-divisible-by-pp",
    .moment = Moment::arguments,
    .why = "Every pipeline stage holds the same number of layers, unless the first or last stage is given a count of "
           "its own.",
    .upstream = k_validate_args,
    .upstream_names = "transformer_pipeline_model_parallel_size",
    .bad = "--num-layers 6 --pipeline-model-parallel-size 4",
    .good = "--num-layers 8 --pipeline-model-parallel-size 4",
    .check = check_layers_per_stage,
  },
  Rule{
    .name = "stage-not-divisible-into-virtual-stages",
    .moment = Moment::arguments,
    .why = "A pipeline stage is cut into virtual stages of equal size.",
    .upstream = k_validate_args,
    .upstream_names = "num_layers_per_virtual_pipeline_stage",
    .bad = "--num-layers 12 --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 2",
    .good = "--num-layers 12 --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 1",
    .check = check_layers_per_chunk,
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::virtual_pipeline_model_parallel_size},
    .because = "it is the number of virtual stages on each pipeline rank",
    .apply = derive_virtual_stages,
  },
  Rewrite{
    .moment = Moment::arguments,
    .sets = {flag::overlap_p2p_comm, flag::align_param_gather},
    .because = "there are no virtual stages",
    .apply =
      [](Context& c) {
        if (!is_interleaved(c)) {
          c.set(flag::align_param_gather, false);
          if (!is_chunk_size_hidden(c) || !c.on(flag::num_layers_per_virtual_pipeline_stage)) {
            c.set(flag::overlap_p2p_comm, false);
          }
        }
      },
  },
};

const Registration k_registration({.id = feature::pipeline_schedule, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::pipeline_schedule
