// Whether the layers divide into pipeline stages and virtual chunks, where Megatron's validate_args has not checked.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"

namespace trainplan::features::stage_sizes {
namespace {

constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__";
constexpr std::string_view k_layers_to_build =
  "Megatron-LM:megatron/core/transformer/transformer_block.py:get_num_layers_to_build";

constexpr IntFlag k_end_stages[] = {flag::decoder_first_pipeline_num_layers, flag::decoder_last_pipeline_num_layers};

/// The stages whose size no flag gives, and the layers that they share.
struct Rest {
  Int stages;
  Int layers;
};

IntFlag sized_end(Reader& c) {
  return c.has(k_end_stages[1]) ? k_end_stages[1] : k_end_stages[0];
}

Rest rest_of_pipeline(Reader& c) {
  Rest rest{c[flag::pipeline_model_parallel_size], c[flag::num_layers]};
  for (const IntFlag end : k_end_stages) {
    if (c.has(end)) {
      rest.stages -= 1;
      rest.layers -= c[end];
    }
  }
  return rest;
}

Int chunks_per_stage(Reader& c) {
  return c.value_or(flag::virtual_pipeline_model_parallel_size, 1);
}

bool counts_layers_as_megatron(Reader& c) {
  return !uses_dualpipev(c) && !c.has(flag::pipeline_model_parallel_layout) &&
         !is_enabled_by(c, flag::pipeline_num_transformer_layers) && !is_enabled_by(c, flag::num_layer_list);
}

void check_ends_with_accounting(Context& c) {
  if (!has_uneven_ends(c) || end_slots(c) == 0) {
    return;
  }
  const Flag accounted = c.on(flag::account_for_loss_in_pipeline_split) ? flag::account_for_loss_in_pipeline_split
                                                                        : flag::account_for_embedding_in_pipeline_split;
  c.report(accounted, "{} cannot be used with {}", c.spelling(accounted), c.shown(sized_end(c)))
    .fix_by_removing(accounted)
    .invalidates(sized_end(c));
}

void check_rest_exists(Context& c) {
  if (has_uneven_ends(c) && rest_of_pipeline(c).stages == 0) {
    const IntFlag end = sized_end(c);
    c.report(end, "every pipeline stage has a given size, so the other layers are divided by zero stages")
      .also(flag::pipeline_model_parallel_size)
      .fix_by_removing(end)
      .invalidates(end);
  }
}

void check_rest_matches(Context& c) {
  const Rest rest = rest_of_pipeline(c);
  if ((rest.layers == 0) == (rest.stages == 0)) {
    return;
  }
  const IntFlag end = sized_end(c);
  const std::string fault = rest.stages == 0
                              ? fmt::format("the stage sizes add up to {} layers, but the model has {}",
                                            c[flag::num_layers] - rest.layers, c[flag::num_layers])
                              : fmt::format(
                                  "the given stage sizes take all {} layers, and leave none for another stage",
                                  c[flag::num_layers]);
  Finding& finding = c.report(end, "{}", fault).also(flag::pipeline_model_parallel_size);
  finding.fix(end, c[end] + rest.layers).fix_by_search(end).fix_by_removing(end).invalidates(end);
}

void check_rest_divides(Context& c) {
  if (!has_uneven_ends(c)) {
    return;
  }
  const Rest rest = rest_of_pipeline(c);
  if (const IntFlag end = sized_end(c); rest.stages != 0 && rest.layers % rest.stages != 0) {
    c.report(end, "the other {} layers cannot be split evenly across the other {} pipeline stages", rest.layers,
             rest.stages)
      .fix_by_search(end)
      .invalidates(end);
  }
}

void check_uneven_chunks(Context& c) {
  if (!has_uneven_ends(c) || !c.has(flag::virtual_pipeline_model_parallel_size)) {
    return;
  }
  const Int chunks = chunks_per_stage(c);
  for (const IntFlag end : k_end_stages) {
    if (c.has(end) && c[end] % chunks != 0) {
      c.report(end, "{} cannot be split into {} virtual stages", c.shown(end), chunks)
        .fix_to_multiple(end, chunks)
        .invalidates(end);
      return;
    }
  }
  const Rest rest = rest_of_pipeline(c);
  if (const Int layers = rest.stages == 0 ? 0 : rest.layers / rest.stages; layers % chunks != 0) {
    c.report(sized_end(c), "the {} layers of each other pipeline stage cannot be split into {} virtual stages", layers,
             chunks)
      .fix_by_search(sized_end(c))
      .invalidates(sized_end(c));
  }
}

void check_even_split(Context& c) {
  const Int stages = c[flag::pipeline_model_parallel_size];
  const Int chunks = chunks_per_stage(c);
  const Int extra = end_slots(c);
  const Int layers = c[flag::num_layers];
  if ((layers + extra) % (stages * chunks) == 0) {
    return;
  }
  const std::string counted_too = extra == 0 ? "" : fmt::format(" ({} with the embedding or loss)", layers + extra);
  const std::string of_chunks = chunks == 1 ? "" : fmt::format(" of {} virtual stages each", chunks);
  const bool has_count = c.has(flag::num_virtual_stages_per_pipeline_rank);
  Finding& finding = c.report(has_count ? flag::num_virtual_stages_per_pipeline_rank : flag::num_layers,
                              "{} layers{} cannot be split evenly across {} pipeline stages{}", layers, counted_too,
                              stages, of_chunks);
  if (has_count) {
    finding.fix_to_divisor(flag::num_virtual_stages_per_pipeline_rank, (layers + extra) / stages);
  }
  finding.fix_to_divisor(flag::pipeline_model_parallel_size, layers + extra)
    .fix(flag::num_layers, round_up(layers + extra, stages * chunks) - extra)
    .invalidates(flag::virtual_pipeline_model_parallel_size);
}

template <void (*Check)(Context&)>
void if_config_checks(Context& c) {
  if (has_uneven_ends(c) && architecture::runs_stock_config_checks(c)) {
    Check(c);
  }
}

/// With TransformerConfig's checks replaced, the same sums fail when the layers are counted.
void check_unvalidated_ends(Context& c) {
  if (!has_uneven_ends(c) || architecture::runs_stock_config_checks(c) || !counts_layers_as_megatron(c) ||
      !architecture::is_known_model(c)) {
    return;
  }
  const Rest rest = rest_of_pipeline(c);
  if (end_slots(c) != 0) {
    check_ends_with_accounting(c);
  } else if (rest.stages == 0) {
    check_rest_exists(c);
  } else if (rest.layers % rest.stages != 0) {
    check_rest_divides(c);
  } else {
    check_uneven_chunks(c);
  }
}

void check_layer_total(Context& c) {
  if (!has_uneven_ends(c) || !counts_layers_as_megatron(c)) {
    return;
  }
  const Rest rest = rest_of_pipeline(c);
  const Int unbuilt = rest.stages == 0 ? rest.layers : std::min(rest.layers, Int(0));
  const Int built = rest.stages < 0 ? c[k_end_stages[1]] : c[flag::num_layers] - unbuilt;
  if (built != c[flag::num_layers]) {
    c.report(sized_end(c), "the stage sizes add up to {} layers, but the model has {}", built, c[flag::num_layers])
      .fix_by_search(sized_end(c));
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "uneven-stages-with-accounted-ends",
    .moment = Moment::config,
    .why = "These are two ways to lighten the stages that hold the embedding and the loss, and they do not combine.",
    .upstream = k_post_init,
    .upstream_names = "num_layers_in_first_pipeline_stage",
    .bad = "--pipeline-model-parallel-size 2 --decoder-last-pipeline-num-layers 3 --account-for-loss-in-pipeline-split",
    .good = "--pipeline-model-parallel-size 2 --decoder-last-pipeline-num-layers 3",
    .check = if_config_checks<check_ends_with_accounting>,
  },
  Rule{
    .name = "end-stage-without-layers",
    .moment = Moment::config,
    .why = "A first or last stage whose size is given must hold at least one layer.",
    .upstream = k_post_init,
    .upstream_names = "num_layers_in_first_pipeline_stage",
    .bad = "--pipeline-model-parallel-size 2 --decoder-last-pipeline-num-layers 0",
    .good = "--pipeline-model-parallel-size 2 --decoder-last-pipeline-num-layers 1",
    .check =
      [](Context& c) {
        for (const IntFlag end : k_end_stages) {
          if (c.has(end) && c[end] <= 0 && architecture::runs_stock_config_checks(c)) {
            c.report(end, "{} must be 1 or more, not {}", c.spelling(end), c[end]).fix_by_search(end).invalidates(end);
          }
        }
      },
  },
  Rule{
    .name = "uneven-stages-leave-no-stage",
    .moment = Moment::config,
    .before = release::megatron(0, 13),
    .why = "Megatron shares the remaining layers among the stages whose size is not given, and needs one such stage "
           "even when no layer remains. On two stages, give the size of only one.",
    .upstream = k_post_init,
    .upstream_names = "num_layers_in_first_pipeline_stage",
    .bad =
      "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 5 --decoder-last-pipeline-num-layers 3",
    .good = "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 5",
    .check = if_config_checks<check_rest_exists>,
  },
  Rule{
    .name = "uneven-stages-leave-remainder",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "The layers that the first and last stages leave go to the stages whose size is not given, so there must be "
           "some of both or none of either.",
    .upstream = k_post_init,
    .upstream_names = "num_layers_in_first_pipeline_stage",
    .bad =
      "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 4 --decoder-last-pipeline-num-layers 3",
    .good =
      "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 5 --decoder-last-pipeline-num-layers 3",
    .check = if_config_checks<check_rest_matches>,
  },
  Rule{
    .name = "middle-layers-not-divisible",
    .moment = Moment::config,
    .why = "All the stages whose size is not given hold the same number of layers.",
    .upstream = k_post_init,
    .upstream_names = "num_layers_in_first_pipeline_stage",
    .bad = "--pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 1",
    .good =
      "--pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 1 --decoder-last-pipeline-num-layers 1",
    .check = if_config_checks<check_rest_divides>,
  },
  Rule{
    .name = "uneven-stage-not-divisible-by-vpp",
    .moment = Moment::config,
    .why = "Every stage, whatever its size, is cut into the same number of equal chunks.",
    .upstream = k_post_init,
    .upstream_names = "num_layers_in_first_pipeline_stage",
    .bad = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 "
           "--decoder-first-pipeline-num-layers 3",
    .good = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 "
            "--decoder-first-pipeline-num-layers 2",
    .check = if_config_checks<check_uneven_chunks>,
  },
  Rule{
    .name = "accounted-layers-not-divisible",
    .moment = Moment::config,
    .why = "An embedding or loss that is accounted for takes the slot of one layer, and all chunks have as many slots.",
    .upstream = k_post_init,
    .upstream_names = "account_for_loss_in_pipeline_split",
    .bad = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 "
           "--account-for-loss-in-pipeline-split",
    .good = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 "
            "--account-for-loss-in-pipeline-split --num-layers 7",
    .check =
      [](Context& c) {
        if (end_slots(c) != 0 && !has_uneven_ends(c) && architecture::runs_stock_config_checks(c)) {
          check_even_split(c);
        }
      },
  },
  Rule{
    .name = "layers-not-divisible-by-virtual-stages",
    .moment = Moment::model,
    .why = "All chunks hold the same number of layers. Validation checks this when the size of a chunk is given, but "
           "not when the number of chunks is, or a hybrid pattern, or --encoder-num-layers in place of --num-layers. "
           "Nor does it count the stages that a split rank leaves.",
    .upstream = k_layers_to_build,
    .bad = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 3",
    .good = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2",
    .check =
      [](Context& c) {
        const bool is_unvalidated = c.has(flag::num_virtual_stages_per_pipeline_rank) ||
                                    c.has(flag::hybrid_layer_pattern) ||
                                    c.has(flag::pipeline_model_parallel_split_rank) ||
                                    (c.is_given(flag::encoder_num_layers) && !c.is_given(flag::num_layers) &&
                                     end_slots(c) == 0);
        if (is_unvalidated && !has_uneven_ends(c) && counts_layers_as_megatron(c) && architecture::builds_gpt(c)) {
          check_even_split(c);
        }
      },
  },
  Rule{
    .name = "virtual-stages-with-every-stage-sized",
    .moment = Moment::model,
    .since = release::megatron(0, 13),
    .why = "A chunk finds its first layer by dividing by the number of stages whose size is not given, and Python "
           "stops with a ZeroDivisionError.",
    .upstream = "Megatron-LM:megatron/core/transformer/transformer_layer.py:get_transformer_layer_offset",
    .bad = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 "
           "--decoder-first-pipeline-num-layers 6 --decoder-last-pipeline-num-layers 2",
    .good = "--pipeline-model-parallel-size 2 --num-virtual-stages-per-pipeline-rank 2 "
            "--decoder-first-pipeline-num-layers 6",
    .check =
      [](Context& c) {
        if (has_uneven_ends(c) && has_virtual_stages(c) && rest_of_pipeline(c).stages == 0 &&
            architecture::builds_gpt(c)) {
          c.report(sized_end(c), "with virtual stages, only one of the 2 pipeline stages can be given a size")
            .also(flag::num_virtual_stages_per_pipeline_rank)
            .fix_by_removing(sized_end(c));
        }
      },
  },
  Rule{
    .name = "uneven-stages-cannot-be-built",
    .moment = Moment::model,
    .stacks = k_mindspeed | k_llm,
    .why = "--tp-2d and --unaligned-linear switch off the validation of uneven stages, but the layers must still "
           "divide when they are built.",
    .upstream = k_layers_to_build,
    .bad = "--tp-2d --pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 1",
    .good = "--tp-2d --pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 2",
    .check = check_unvalidated_ends,
  },
  Rule{
    .name = "stage-sizes-differ-from-layers",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Nothing compares the given stage sizes with --num-layers, so the job builds a model of another depth than "
           "the one that was asked for.",
    .upstream = k_layers_to_build,
    .bad = "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 10",
    .good = "--pipeline-model-parallel-size 2 --decoder-first-pipeline-num-layers 3",
    .check = check_layer_total,
  },
  Rule{
    .name = "uneven-ends-leave-empty-chunk",
    .moment = Moment::train,
    .during = During::training,
    .before = release::megatron(0, 13),
    .why = "A chunk with no layer hands its input on as its output. The schedule frees that tensor after sending it, "
           "so the gradient that goes back has the wrong size.",
    .upstream = "Megatron-LM:megatron/core/pipeline_parallel/schedules.py:deallocate_output_tensor",
    .bad =
      "--pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 4 --decoder-last-pipeline-num-layers 4",
    .good =
      "--pipeline-model-parallel-size 4 --decoder-first-pipeline-num-layers 3 --decoder-last-pipeline-num-layers 3",
    .check =
      [](Context& c) {
        if (!has_uneven_ends(c) || !architecture::is_known_model(c) || builds_from_layer_list(c) || uses_dualpipev(c) ||
            c.has(flag::pipeline_model_parallel_layout)) {
          return;
        }
        const Placement placement = place_layers(c);
        for (std::size_t rank = 0; rank < placement.size(); ++rank) {
          for (std::size_t chunk = 0; chunk < placement[rank].size(); ++chunk) {
            const bool is_end = (rank == 0 && chunk == 0) ||
                                (rank + 1 == placement.size() && chunk + 1 == placement[rank].size());
            if (!is_end && placement[rank][chunk].count == 0) {
              c.report(c.has(flag::decoder_first_pipeline_num_layers) ? flag::decoder_first_pipeline_num_layers
                                                                      : flag::decoder_last_pipeline_num_layers,
                       "the sizes of the end stages leave no layer for stage {}", rank)
                .help("give the first or the last stage fewer layers");
              return;
            }
          }
        }
      },
  },
};

const Registration k_registration(part::stage_sizes, k_steps);

}  // namespace
}  // namespace trainplan::features::stage_sizes
