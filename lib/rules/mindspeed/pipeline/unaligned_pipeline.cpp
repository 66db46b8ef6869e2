// --pipeline-num-transformer-layers: a number of layers for every virtual stage of every pipeline rank.

#include "base/text.hpp"
#include "engine/context.hpp"
#include "rules/mindspeed/pipeline/layer_lists.hpp"

namespace trainplan::features::unaligned_pipeline {
namespace {

constexpr TextFlag k_matrix = flag::pipeline_num_transformer_layers;
constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/pipeline_parallel/unaligned_pineline_feature.py:validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.transformer_layer.TransformerLayer._get_layer_offset", "get_layer_offset_unaligned"},
  {"megatron.core.transformer.transformer_block.get_num_layers_to_build", "get_num_layers_to_build_unaligned"},
};

LayerMatrix given_matrix(Reader& c) {
  return parse_layer_matrix(c[k_matrix]).value_or(LayerMatrix());
}

Int total_layers(Reader& c) {
  Int total = 0;
  for (const std::vector<Int>& row : given_matrix(c)) {
    total += sum_of(row);
  }
  return total;
}

void check_rows(Context& c) {
  if (!c.has(k_matrix)) {
    return;
  }
  const Int rows = given_matrix(c).size();
  if (const Int stages = c[flag::pipeline_model_parallel_size]; rows != stages) {
    c.report(k_matrix, "{} has {} for {}", c.spelling(k_matrix), counted(rows.value(), "row"),
             counted(stages.value(), "pipeline stage"))
      .also(flag::pipeline_model_parallel_size)
      .missing(flag::pipeline_model_parallel_size)
      .help("give one inner list for each pipeline stage")
      .invalidates(k_matrix);
  }
}

void check_columns(Context& c) {
  if (!c.has(k_matrix)) {
    return;
  }
  const Int chunks = c.value_or(flag::virtual_pipeline_model_parallel_size, 1);
  for (const std::vector<Int>& row : given_matrix(c)) {
    if (const Int columns = row.size(); columns != chunks) {
      c.report(k_matrix, "a row of {} has {}, but each rank has {}", c.spelling(k_matrix),
               counted(columns.value(), "number"), counted(chunks.value(), "model chunk"))
        .missing(flag::num_virtual_stages_per_pipeline_rank)
        .help("give each inner list one number for each virtual stage, or a single number without interleaving")
        .invalidates(k_matrix);
      return;
    }
  }
}

void store_as_lists(Context& c) {
  if (!c.has(k_matrix)) {
    return;
  }
  Value::List rows;
  for (const std::vector<Int>& counts : given_matrix(c)) {
    Value::List row;
    for (const Int count : counts) {
      row.emplace_back(count.value());
    }
    rows.emplace_back(std::move(row));
  }
  c.set(k_matrix, Value(std::move(rows)));
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "unaligned-pipeline-with-noop-layers",
    .why = "Noop layers are found by their place in an even split, which the matrix does away with.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[3],[5]] --noop-layers 0",
    .good = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[3],[5]]",
    .check =
      [](Context& c) {
        if (c.has(k_matrix)) {
          c.require_off(k_matrix, flag::noop_layers);
        }
      },
  },
  Rule{
    .name = "unaligned-pipeline-with-num-layer-list",
    .stacks = k_llm,
    .why = "Each of the two says how many layers a stage builds.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[3],[5]] --num-layer-list 3,5 "
           "--optimization-level 1",
    .good = "--pipeline-model-parallel-size 2 --num-layer-list 3,5",
    .check =
      [](Context& c) {
        // When both are installed, their patches have collided already.
        if (c.has(k_matrix) && !c.is_installed(feature::unaligned_pipeline)) {
          c.require_off(k_matrix, flag::num_layer_list);
        }
      },
  },
  Rule{
    .name = "unaligned-pipeline-malformed",
    .why = "The value is a list for each pipeline rank, inside one outer list. Any other shape ends in a TypeError.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [3,5]",
    .good = "--pipeline-model-parallel-size 4 --pipeline-num-transformer-layers [[1],[3]*2,[1]]",
    .check =
      [](Context& c) {
        if (c.has(k_matrix) && !parse_layer_matrix(c[k_matrix])) {
          c.report(k_matrix, "'{}' is not a list of layer counts for each pipeline rank", abridged(c[k_matrix]))
            .help("write [[3],[5]] for two stages, or [[1,2],[2,3]] if each has two virtual stages")
            .invalidates(k_matrix);
        }
      },
  },
  Rule{
    .name = "unaligned-pipeline-wrong-stage-count",
    .why = "Each pipeline rank looks up its own row of the matrix.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 4 --pipeline-num-transformer-layers [[3],[5]]",
    .good = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[3],[5]]",
    .check = check_rows,
  },
  Rule{
    .name = "unaligned-pipeline-wrong-chunk-count",
    .why = "The interleaving flags decide how many virtual stages a rank has. The matrix only fills them.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[1,3],[3,1]]",
    .good = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[1,3],[3,1]] "
            "--num-layers-per-virtual-pipeline-stage 2",
    .check = check_columns,
  },
  Rule{
    .name = "unaligned-pipeline-too-many-layers",
    .why = "The matrix shares out the model's layers, and cannot add to them.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[4],[5]]",
    .good = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[3],[5]]",
    .check =
      [](Context& c) {
        if (c.has(k_matrix) && total_layers(c) > c[flag::num_layers]) {
          c.report(k_matrix, "{} adds up to {} layers, but the model has {}", c.spelling(k_matrix), total_layers(c),
                   c[flag::num_layers])
            .help("make the matrix add up to --num-layers")
            .invalidates(k_matrix);
        }
      },
  },
  Rule{
    .name = "unaligned-pipeline-too-few-layers",
    .severity = Severity::warning,
    .why = "The validator refuses only a sum that is too large. With a smaller one, a smaller model is trained.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[3],[4]]",
    .good = "--pipeline-model-parallel-size 2 --pipeline-num-transformer-layers [[3],[5]]",
    .check =
      [](Context& c) {
        if (c.has(k_matrix) && c.is_installed(feature::unaligned_pipeline) && total_layers(c) < c[flag::num_layers]) {
          c.report(k_matrix, "only {} of the model's {} layers are built", total_layers(c), c[flag::num_layers])
            .help("make the matrix add up to --num-layers");
        }
      },
  },
  Rewrite{
    .sets = {k_matrix},
    .because = "the text is read as a list for each pipeline rank",
    .apply = store_as_lists,
  },
};

const Registration k_registration({
  .id = feature::unaligned_pipeline,
  .is_installed = [](Reader& c) { return is_enabled_by(c, k_matrix); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::unaligned_pipeline
