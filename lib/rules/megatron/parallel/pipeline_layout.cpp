// --pipeline-model-parallel-layout, which spells what each virtual stage holds. MindSpeed has a copy of Megatron's.

#include "job/pipeline_layout.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/placement.hpp"
#include "job/traits.hpp"
#include "rules/megatron/parallel/hidden_chunk_size.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::pipeline_layout {
namespace {

constexpr Release k_first = release::megatron(0, 13);
constexpr TextFlag k_layout = flag::pipeline_model_parallel_layout;

constexpr std::string_view k_validate_layout =
  "Megatron-LM:megatron/core/transformer/pipeline_parallel_layer_layout.py:validate_layer_layout";
constexpr std::string_view k_copy_validate_layout =
  "MindSpeed:mindspeed/core/pipeline_parallel/pipeline_model_parallel_layout/layout.py:validate_layer_layout";
constexpr std::string_view k_copy_validate_args =
  "MindSpeed:mindspeed/features_manager/pipeline_parallel/pipeline_model_parallel_layout_feature.py:validate_args";

constexpr Rule in_mindspeed(const Rule& rule, std::string_view upstream) {
  return variant_of(rule, {.stacks = k_ascend, .since = release::mindspeed(26, 1), .upstream = upstream});
}

/// MindSpeed installs nothing for a blank layout.
bool builds_layout(Reader& c) {
  return c.is_stack(k_megatron) ? c.has(k_layout) : c.is_set(k_layout);
}

/// A sound layout of this many stages, with the layers spread evenly and the lighter stages at the two ends.
std::string even_layout(Reader& c, Int stages) {
  const Int layers = c[flag::num_layers];
  std::vector<Int> counts;
  for (Int stage = 0; stage < stages; ++stage) {
    counts.push_back(layers / stages + ((stage + stages - 1) % stages < layers % stages ? 1 : 0));
  }
  const Int depths = traits(c).layout_spells_mtp ? c.value_or(flag::mtp_num_layers, 0) : 0;
  return write_pipeline_layout(pipeline_layout_with(counts, depths));
}

void check_syntax(Context& c) {
  if (!c.has(k_layout)) {
    return;
  }
  if (const std::string fault = parse_pipeline_layout(c[k_layout]).fault; !fault.empty()) {
    c.report(k_layout, "the layout {}", fault)
      .help("write it like 'Et*3|(t*4|)*2,t*3L'")
      .fix(k_layout, replace_all(replace_all(c[k_layout], " ", ""), "\\", ""))
      .invalidates(k_layout);
  }
}

void check_virtual_stage_flags(Context& c) {
  if (!c.has(k_layout) || c.has(flag::hybrid_layer_pattern)) {
    return;
  }
  const auto refuse = [&](Flag other) {
    c.report(other, "{} cannot be used with a layout, which gives the virtual stages itself", c.spelling(other))
      .fix_by_removing(other);
  };
  // A size that is hidden from the check still stops a layout with virtual stages, by the overlap that goes with it.
  if (c.has(flag::num_layers_per_virtual_pipeline_stage) &&
      (!is_chunk_size_hidden(c) || pipeline_layout_of(c).stages.size() > 2)) {
    refuse(flag::num_layers_per_virtual_pipeline_stage);
  }
  if (c.has(flag::num_virtual_stages_per_pipeline_rank)) {
    refuse(flag::num_virtual_stages_per_pipeline_rank);
  }
}

void check_stage_count(Context& c) {
  if (!c.has(k_layout)) {
    return;
  }
  const Int spelt = pipeline_layout_of(c).stages.size();
  if (const Int ranks = c[flag::pipeline_model_parallel_size]; spelt % ranks != 0) {
    c.report(k_layout, "the layout's {} cannot be dealt out evenly to {} pipeline ranks",
             counted(spelt.value(), "stage"), ranks)
      .also(flag::pipeline_model_parallel_size)
      .note("every | starts a stage, even at the end of the layout")
      .fix_to_divisor(flag::pipeline_model_parallel_size, spelt)
      .invalidates(k_layout);
  }
}

void check_uneven_flags(Context& c) {
  if (!builds_layout(c)) {
    return;
  }
  for (const Flag other : k_uneven_split_flags) {
    if (c.is_given(other) && c.is_known(other)) {
      c.report(other, "{} cannot be used with a layout, which gives every stage's size itself", c.spelling(other))
        .fix_by_removing(other)
        .invalidates(other);
    }
  }
}

void check_ends(Context& c) {
  if (!builds_layout(c)) {
    return;
  }
  const PipelineLayout layout = pipeline_layout_of(c);
  const std::string symbols = layout.symbols();
  const bool has_embedding = symbols.starts_with(PipelineLayout::k_embedding) &&
                             layout.count(PipelineLayout::k_embedding) == 1;
  if (has_embedding && symbols.ends_with(PipelineLayout::k_loss) && layout.count(PipelineLayout::k_loss) == 1) {
    return;
  }
  PipelineLayout mended = layout;
  for (std::string& stage : mended.stages) {
    std::erase(stage, PipelineLayout::k_embedding);
    std::erase(stage, PipelineLayout::k_loss);
  }
  mended.stages.front().insert(0, 1, PipelineLayout::k_embedding);
  mended.stages.back() += PipelineLayout::k_loss;
  c.report(k_layout, "the layout must {}, and have no other",
           has_embedding ? "end with L for the loss" : "start with E for the embedding")
    .fix(k_layout, write_pipeline_layout(mended));
}

void check_layer_count(Context& c) {
  if (!builds_layout(c)) {
    return;
  }
  const PipelineLayout layout = pipeline_layout_of(c);
  if (const Int spelt = layout.count(PipelineLayout::k_layer); spelt != c[flag::num_layers]) {
    const std::string even = even_layout(c, layout.stages.size());
    c.report(k_layout, "the layout has {} (t), but the model has {}", counted(spelt.value(), "layer"),
             c[flag::num_layers])
      .fix(k_layout, even)
      .fix(flag::num_layers, spelt)
      .invalidates(k_layout);
  }
}

/// The place of the first stage that has a prediction layer, or else the number of stages.
Int mtp_stage(const PipelineLayout& layout) {
  const auto has_mtp = [](const std::string& stage) { return stage.find(PipelineLayout::k_mtp) != std::string::npos; };
  return std::ranges::find_if(layout.stages, has_mtp) - layout.stages.begin();
}

std::string fault_of_mtp(Reader& c, const PipelineLayout& layout) {
  const Int spelt = layout.count(PipelineLayout::k_mtp);
  if (!traits(c).layout_spells_mtp) {
    return spelt == 0 ? "" : "this release's layouts cannot place prediction layers (m), which go beside the loss";
  }
  if (const Int wanted = c.value_or(flag::mtp_num_layers, 0); spelt != wanted) {
    return fmt::format("the layout has {} (m), but --mtp-num-layers asks for {}",
                       counted(spelt.value(), "prediction layer"), wanted);
  }
  if (spelt == 0) {
    return {};
  }
  const std::string symbols = layout.symbols();
  if (symbols.find(PipelineLayout::k_layer, symbols.find(PipelineLayout::k_mtp)) != std::string::npos) {
    return "the layout's prediction layers (m) must come after all its other layers (t)";
  }
  const Int place = mtp_stage(layout);
  const std::string& stage = layout.stages[static_cast<std::size_t>(place.value())];
  if (std::ranges::count(stage, PipelineLayout::k_mtp) != spelt) {
    return "the layout's prediction layers (m) must all be in one stage";
  }
  const Int stages_after = layout.stages.size() - place - 1;
  if (stages_after >= c[flag::pipeline_model_parallel_size]) {
    return "the layout's prediction layers (m) must be in the last virtual stage of their rank";
  }
  const bool needs_loss = c.is_since(release::megatron(0, 15)) && !c.is_since(release::megatron(0, 16));
  return needs_loss && (stages_after > 0 || !stage.ends_with(PipelineLayout::k_loss))
           ? "on this release the prediction layers (m) must share the last stage with the loss (L)"
           : "";
}

/// The same layout with this many prediction layers, just before the loss.
std::string with_mtp_at_end(const PipelineLayout& layout, Int count) {
  std::vector<Int> layers;
  layers.reserve(layout.stages.size());
  for (const std::string& stage : layout.stages) {
    layers.emplace_back(std::ranges::count(stage, PipelineLayout::k_layer));
  }
  return write_pipeline_layout(pipeline_layout_with(layers, count));
}

void check_mtp(Context& c) {
  if (!builds_layout(c)) {
    return;
  }
  const PipelineLayout layout = pipeline_layout_of(c);
  if (const std::string fault = fault_of_mtp(c, layout); !fault.empty()) {
    const std::string with_all = with_mtp_at_end(layout, c.value_or(flag::mtp_num_layers, 0));
    c.report(k_layout, "{}", fault).fix(k_layout, with_all).fix(k_layout, with_mtp_at_end(layout, 0));
  }
}

void check_mtp_is_obeyed(Context& c) {
  if (!builds_layout(c)) {
    return;
  }
  const PipelineLayout layout = pipeline_layout_of(c);
  if (mtp_stage(layout) + 1 < layout.stages.size() && fault_of_mtp(c, layout).empty()) {
    c.report(k_layout, "the prediction layers are built on the last stage, and not where the layout has them (m)")
      .fix(k_layout, with_mtp_at_end(layout, layout.count(PipelineLayout::k_mtp)));
  }
}

constexpr Rule k_malformed{
  .name = "pipeline-layout-malformed",
  .moment = Moment::arguments,
  .since = k_first,
  .why =
    "A layout has E for the embedding, t for a layer, m for a prediction layer and L for the loss, with | between "
    "stages. x*n and (...)*n repeat, brackets do not nest, and commas mean nothing.",
  .upstream = "Megatron-LM:megatron/core/transformer/pipeline_parallel_layer_layout.py:parse_str_to_list",
  .bad = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4 | t*4L'",
  .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4|t*4L'",
  .check = check_syntax,
};

constexpr Rule k_virtual_stage_flags{
  .name = "pipeline-layout-with-virtual-stage-flag",
  .moment = Moment::arguments,
  .since = k_first,
  .why = "The number of virtual stages is the layout's stages divided by the pipeline size.",
  .upstream = k_validate_args,
  .upstream_names = "pipeline_model_parallel_layout",
  .bad =
    "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Ett|tt|tt|ttL' "
    "--num-virtual-stages-per-pipeline-rank 2",
  .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Ett|tt|tt|ttL'",
  .check = check_virtual_stage_flags,
};

constexpr Rule k_stage_count{
  .name = "pipeline-layout-not-divisible-by-pp",
  .moment = Moment::arguments,
  .since = k_first,
  .why = "The layout's stages go to the pipeline ranks in turn, and every rank takes the same number.",
  .upstream = k_validate_args,
  .upstream_names = "num_stages",
  .bad = "--pipeline-model-parallel-size 4 --pipeline-model-parallel-layout 'Et*3|t*5L'",
  .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*3|t*5L'",
  .check = check_stage_count,
};

constexpr Rule k_uneven_flags{
  .name = "pipeline-layout-with-uneven-stages",
  .moment = Moment::config,
  .since = k_first,
  .why = "A layout says what every stage holds, so nothing is left for the other ways of lightening the two ends.",
  .upstream = "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__",
  .upstream_names = "any_conflict",
  .bad =
    "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*3|t*5L' "
    "--decoder-first-pipeline-num-layers 3",
  .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*3|t*5L'",
  .check = check_uneven_flags,
};

constexpr Rule k_ends{
  .name = "pipeline-layout-ends-misplaced",
  .moment = Moment::config,
  .since = k_first,
  .why = "A layout spells the whole model, from its one embedding to its one loss.",
  .upstream = k_validate_layout,
  .upstream_names = "embedding",
  .bad = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 't*4|t*4L'",
  .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4|t*4L'",
  .check = check_ends,
};

constexpr Rule k_mtp{
  .name = "pipeline-layout-mtp-misplaced",
  .moment = Moment::config,
  .since = k_first,
  .why =
    "A layout has one m for each prediction layer, all in one stage, after the other layers and in a rank's last "
    "virtual stage. Megatron-LM 0.13 takes no m at all, and 0.15 only beside the loss.",
  .upstream = k_validate_layout,
  .bad = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4|t*4mL'",
  .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4|t*4L'",
  .check = check_mtp,
};

constexpr Rule k_layer_count{
  .name = "pipeline-layout-differs-from-layers",
  .moment = Moment::config,
  .since = k_first,
  .why = "A layout has one t for each of the model's layers.",
  .upstream = k_validate_layout,
  .upstream_names = "num_layers",
  .bad = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4|t*3L'",
  .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*5|t*3L'",
  .check = check_layer_count,
};

constexpr Rule k_mtp_ignored{
  .name = "pipeline-layout-mtp-stage-ignored",
  .severity = Severity::warning,
  .moment = Moment::model,
  .since = release::megatron(0, 14),
  .before = release::megatron(0, 15),
  .why =
    "The layout may give the prediction layers a stage before the last, but the code that builds them does not "
    "read it.",
  .upstream = "Megatron-LM:megatron/core/transformer/multi_token_prediction.py:get_mtp_num_layers_to_build",
  .bad =
    "--position-embedding-type rope --use-flash-attn --mtp-num-layers 1 --pipeline-model-parallel-size 4 "
    "--pipeline-model-parallel-layout 'Et*4|t*4|m|L'",
  .good =
    "--position-embedding-type rope --use-flash-attn --mtp-num-layers 1 --pipeline-model-parallel-size 4 "
    "--pipeline-model-parallel-layout 'Et*3|t*3|tt|mL'",
  .check = check_mtp_is_obeyed,
};

constexpr Step k_steps[] = {
  k_malformed,
  in_mindspeed(k_malformed,
               "MindSpeed:mindspeed/core/pipeline_parallel/pipeline_model_parallel_layout/layout.py:parse_str_to_list"),
  k_virtual_stage_flags,
  in_mindspeed(k_virtual_stage_flags, k_copy_validate_args),
  k_stage_count,
  in_mindspeed(k_stage_count, k_copy_validate_args),
  k_uneven_flags,
  in_mindspeed(k_uneven_flags,
               "MindSpeed:mindspeed/core/pipeline_parallel/pipeline_model_parallel_layout/adaptor.py:"
               "apply_pipeline_model_parallel_layout_to_config"),
  k_ends,
  in_mindspeed(k_ends, k_copy_validate_layout),
  k_mtp,
  in_mindspeed(k_mtp, k_copy_validate_layout),
  k_layer_count,
  in_mindspeed(k_layer_count, k_copy_validate_layout),
  k_mtp_ignored,
  in_mindspeed(k_mtp_ignored, k_mtp_ignored.upstream),
};

const Registration k_registration({.id = feature::pipeline_layout, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::pipeline_layout
