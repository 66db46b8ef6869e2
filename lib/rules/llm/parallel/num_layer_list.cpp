// --num-layer-list: MindSpeed-LLM's way to give each pipeline stage its own number of layers.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/placement.hpp"
#include "rules/mindspeed/pipeline/layer_lists.hpp"

namespace trainplan::features::num_layer_list {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed-LLM:mindspeed_llm/features_manager/pipeline_parallel/num_layer_list.py:validate_args";
constexpr std::string_view k_config =
  "MindSpeed-LLM:mindspeed_llm/training/arguments.py:core_transformer_config_from_args_wrapper";

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.transformer_block.get_num_layers_to_build", "get_num_layers_to_build"},
  {"megatron.core.transformer.transformer_layer.TransformerLayer._get_layer_offset", "get_layer_offset_wrapper"},
  {"megatron.training.arguments.core_transformer_config_from_args", "core_transformer_config_from_args_wrapper"},
};

void fix_separators(Finding& finding, std::string_view text) {
  if (const std::string list = with_commas(text); parse_layer_counts(list)) {
    finding.fix(flag::num_layer_list, list);
  }
}

void check_length(Context& c) {
  if (!c.on(flag::num_layer_list)) {
    return;
  }
  const Int entries = std::ranges::count(c[flag::num_layer_list], ',') + 1;
  const Int stages = c[flag::pipeline_model_parallel_size];
  // The U-shaped split puts the last entry on the first stage.
  const Int extra = c.on(flag::layerwise_disaggregated_training) ? 1 : 0;
  if (entries != stages + extra) {
    const std::string_view text = c[flag::num_layer_list];
    Finding& finding = c.report(flag::num_layer_list, "--num-layer-list has {} for {}{}",
                                counted(entries.value(), "number"), counted(stages.value(), "pipeline stage"),
                                extra == 1 ? ", and the U-shaped split needs one more" : "")
                         .also(flag::pipeline_model_parallel_size)
                         .missing(flag::pipeline_model_parallel_size)
                         .invalidates(flag::num_layer_list);
    // The count of a malformed list says nothing of the stages that were meant.
    if (parse_layer_counts(text)) {
      finding.fix(flag::pipeline_model_parallel_size, entries - extra);
    } else {
      fix_separators(finding, text);
    }
  }
}

void check_syntax(Context& c) {
  if (builds_from_layer_list(c) && !parse_layer_counts(c[flag::num_layer_list])) {
    const std::string_view text = c[flag::num_layer_list];
    Finding& finding = c.report(flag::num_layer_list, "'{}' is not a list of layer counts", abridged(text));
    finding.help("write whole numbers with commas between them and no brackets, such as 3,5")
      .invalidates(flag::num_layer_list);
    fix_separators(finding, text);
  }
}

void check_sum(Context& c) {
  if (!builds_from_layer_list(c)) {
    return;
  }
  const auto counts = parse_layer_counts(c[flag::num_layer_list]);
  if (counts && !c.has(flag::num_layers)) {
    // The number of entries, which stands in for the depth during validation, is then never replaced.
    if (sum_of(*counts) != counts->size()) {
      c.report(flag::num_layer_list, "--num-layer-list does not take the place of --num-layers")
        .missing(flag::num_layers)
        .fix(flag::num_layers, sum_of(*counts))
        .invalidates(flag::num_layer_list);
    }
  } else if (counts && sum_of(*counts) != c[flag::num_layers]) {
    c.report(flag::num_layer_list, "--num-layer-list adds up to {} layers, but the model has {}", sum_of(*counts),
             c[flag::num_layers])
      .help("make the list add up to --num-layers")
      .invalidates(flag::num_layer_list);
  }
}

void check_chunks(Context& c) {
  if (builds_from_layer_list(c) && !c.on(flag::layerwise_disaggregated_training) &&
      c.value_or(flag::virtual_pipeline_model_parallel_size, 1) > 1) {
    const Int chunks = c[flag::virtual_pipeline_model_parallel_size];
    c.report(flag::num_virtual_stages_per_pipeline_rank,
             "each of the {} virtual stages builds its rank's whole entry, so the model has {} layers instead of {}",
             chunks, chunks * c[flag::num_layers], c[flag::num_layers])
      .fix_by_removing(flag::num_virtual_stages_per_pipeline_rank);
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "num-layer-list-wrong-length",
    .why = "The list has one number of layers for each pipeline stage.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layer-list 1,3,3,1",
    .good = "--pipeline-model-parallel-size 4 --num-layer-list 1,3,3,1",
    .check = check_length,
  },
  Rule{
    .name = "num-layer-list-without-pipeline",
    .why = "With a single stage there is nothing to distribute, and the validator refuses the list.",
    .upstream = k_validator,
    .bad = "--num-layer-list 8",
    .good = "--pipeline-model-parallel-size 2 --num-layer-list 3,5",
    .check =
      [](Context& c) {
        if (c.on(flag::num_layer_list)) {
          c.require_at_least(flag::num_layer_list, flag::pipeline_model_parallel_size, 2);
        }
      },
  },
  Rule{
    .name = "num-layer-list-with-interleaving",
    .why = "The list has no way to say how a stage's layers divide into virtual stages.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 4 --num-layer-list 1,3,3,1 --num-layers-per-virtual-pipeline-stage 1",
    .good = "--pipeline-model-parallel-size 4 --num-layer-list 1,3,3,1",
    .check =
      [](Context& c) {
        // From 2.3, MindSpeed-LLM's training basics have refused the pair on two stages already.
        if (c.on(flag::num_layer_list) &&
            (!c.is_since(release::llm(2, 3)) || c[flag::pipeline_model_parallel_size] != 2)) {
          c.require_off(flag::num_layer_list, flag::num_layers_per_virtual_pipeline_stage);
        }
      },
  },
  Rule{
    .name = "num-layer-list-with-dualpipev",
    .why = "DualPipeV places two equal chunks on every rank, whatever the list says.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layer-list 3,5 --schedules-method dualpipev --optimization-level 1",
    .good = "--pipeline-model-parallel-size 2 --num-layer-list 3,5",
    .check =
      [](Context& c) {
        // When both are installed, their patches have collided already.
        if (c.on(flag::num_layer_list) && !c.is_installed(feature::dualpipev)) {
          c.require_off(flag::num_layer_list, flag::schedules_method);
        }
      },
  },
  Rule{
    .name = "num-layer-list-with-noop-layers",
    .why = "MindSpeed-LLM means to drop the list in favour of the noop layers, but the call that announces this lacks "
           "an argument and raises a TypeError.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --num-layer-list 3,5 --noop-layers 0",
    .good = "--pipeline-model-parallel-size 2 --noop-layers 0",
    .check =
      [](Context& c) {
        if (c.has(flag::noop_layers)) {
          c.require_off(flag::noop_layers, flag::num_layer_list);
        }
      },
  },
  Rule{
    .name = "num-layer-list-malformed",
    .moment = Moment::config,
    .why = "Each entry between the commas is converted to an integer when the model's config is made.",
    .upstream = k_config,
    .bad = "--pipeline-model-parallel-size 2 --num-layer-list [3,5]",
    .good = "--pipeline-model-parallel-size 2 --num-layer-list 3,5",
    .check = check_syntax,
  },
  Rule{
    .name = "num-layer-list-wrong-sum",
    .moment = Moment::config,
    .why = "The list shares out the model's layers, so it must account for exactly --num-layers.",
    .upstream = k_config,
    .bad = "--pipeline-model-parallel-size 2 --num-layer-list 3,3",
    .good = "--pipeline-model-parallel-size 2 --num-layer-list 3,5",
    .check = check_sum,
  },
  Rule{
    .name = "num-layer-list-repeated-per-virtual-stage",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The validator refuses only the other spelling of interleaving. Under this one, every virtual stage of a "
           "rank builds the number of layers that was meant for the whole rank.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/transformer/transformer_block.py:get_num_layers_to_build",
    .bad = "--pipeline-model-parallel-size 2 --num-layer-list 3,5 --num-virtual-stages-per-pipeline-rank 2",
    .good = "--pipeline-model-parallel-size 2 --num-layer-list 3,5",
    .check = check_chunks,
  },
};

const Registration k_registration({
  .id = feature::num_layer_list,
  .is_installed = [](Reader& c) { return is_enabled_by(c, flag::num_layer_list); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::num_layer_list
