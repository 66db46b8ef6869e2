// How the layers divide into pipeline stages and virtual stages.

#include <numeric>
#include <optional>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/hybrid_pattern.hpp"
#include "job/pipeline_layout.hpp"
#include "job/placement.hpp"
#include "rules/megatron/parallel/hidden_chunk_size.hpp"
#include "rules/megatron/upstream.hpp"

namespace trainplan::features::pipeline_schedule {
namespace {

/// Whether a layout or a hybrid pattern places the layers, so that the flags which count them are at fault.
bool has_spelt_stages(Reader& c) {
  return c.has(flag::hybrid_layer_pattern) || c.has(flag::pipeline_model_parallel_layout);
}

bool has_chunk_size(Reader& c) {
  return c.has(flag::num_layers_per_virtual_pipeline_stage) && !is_chunk_size_hidden(c) && !has_spelt_stages(c);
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
  if (stages == 1 || has_spelt_stages(c) || c.has(flag::num_virtual_stages_per_pipeline_rank) || has_uneven_ends(c) ||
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

/// The virtual stages on each rank that the flags ask for. Where there is no such number, a fault has been reported.
Int requested_chunks(Reader& c) {
  Int whole = 0;
  Int per_chunk = c[flag::transformer_pipeline_model_parallel_size];
  if (c.has(flag::hybrid_layer_pattern)) {
    const Int spelt = hybrid::parts_of(c[flag::hybrid_layer_pattern]).stages.size();
    whole = spelt == 1 ? per_chunk : spelt;
  } else if (c.has(flag::pipeline_model_parallel_layout)) {
    whole = pipeline_layout_of(c).stages.size();
    per_chunk = c[flag::pipeline_model_parallel_size];
  } else if (!c.has(flag::num_layers_per_virtual_pipeline_stage)) {
    return c[flag::num_virtual_stages_per_pipeline_rank];
  } else if (c.has(flag::num_virtual_stages_per_pipeline_rank) || has_uneven_ends(c)) {
    throw Undecided{};
  } else {
    whole = slots(c);
    per_chunk *= c[flag::num_layers_per_virtual_pipeline_stage];
  }
  if (whole % per_chunk != 0) {
    throw Undecided{};
  }
  return whole / per_chunk;
}

/// The flag that makes the schedule interleaved, if one does.
std::optional<Flag> interleaving_flag(Reader& c) {
  Flag source = flag::num_layers_per_virtual_pipeline_stage;
  if (c.has(flag::hybrid_layer_pattern)) {
    source = hybrid::given_pattern_flag(c);
  } else if (c.has(flag::pipeline_model_parallel_layout)) {
    source = flag::pipeline_model_parallel_layout;
  } else if (c.has(flag::num_virtual_stages_per_pipeline_rank)) {
    source = flag::num_virtual_stages_per_pipeline_rank;
  } else if (!has_chunk_size(c)) {
    return std::nullopt;
  }
  const bool takes_one_for_none = has_spelt_stages(c) || c.is_since(release::megatron(0, 14));
  return takes_one_for_none && requested_chunks(c) == 1 ? std::nullopt : std::optional(source);
}

void check_pipeline_exists(Context& c) {
  if (c[flag::pipeline_model_parallel_size] != 1) {
    return;
  }
  const std::optional<Flag> source = interleaving_flag(c);
  if (source && has_spelt_stages(c)) {
    c.report(flag::pipeline_model_parallel_size, "{} has {} stages, but there is no pipeline", c.spelling(*source),
             requested_chunks(c))
      .also(*source)
      .missing(flag::pipeline_model_parallel_size)
      .fix(flag::pipeline_model_parallel_size, requested_chunks(c))
      .fix(flag::pipeline_model_parallel_size, 2);
  } else if (source) {
    c.require_at_least(*source, flag::pipeline_model_parallel_size, 2);
  }
}

void derive_virtual_stages(Context& c) {
  if (!interleaving_flag(c)) {
    return;
  }
  if (c[flag::pipeline_model_parallel_size] == 1) {
    throw Undecided{};
  }
  c.set(flag::virtual_pipeline_model_parallel_size, requested_chunks(c));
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
        if (c.has(flag::num_virtual_stages_per_pipeline_rank) && c.has(flag::num_layers_per_virtual_pipeline_stage) &&
            !has_spelt_stages(c)) {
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
    .check = check_pipeline_exists,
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
        if (!c.on(flag::overlap_p2p_comm) && c[flag::pipeline_model_parallel_size] == 2 && interleaving_flag(c)) {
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
        if (!interleaving_flag(c)) {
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
