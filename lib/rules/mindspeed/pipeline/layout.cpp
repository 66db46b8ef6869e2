// What MindSpeed adds to Megatron's own checks of --pipeline-model-parallel-layout, of which it has a copy.

#include "engine/context.hpp"
#include "job/pipeline_layout.hpp"

namespace trainplan::features::pipeline_model_parallel_layout {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/pipeline_parallel/pipeline_model_parallel_layout_feature.py:validate_args";

constexpr TextFlag k_layout = flag::pipeline_model_parallel_layout;

constexpr PatchRow k_patches[] = {
  {"megatron.core.transformer.enums.LayerType", "LayerType"},
  {"megatron.core.transformer.transformer_config.TransformerConfig.__post_init__",
   "transformer_config_post_init_wrapper"},
  {"megatron.core.transformer.transformer_block.get_num_layers_to_build", "get_num_layers_to_build_wrapper"},
  {"megatron.core.transformer.transformer_layer.get_transformer_layer_offset", "get_transformer_layer_offset_wrapper"},
};

bool spells_virtual_stages(Reader& c) {
  return c[flag::pipeline_model_parallel_size] < pipeline_layout_of(c).stages.size();
}

void check_other_features(Context& c) {
  if (!c.has(k_layout)) {
    return;
  }
  const auto refuse_if = [&](bool is_used, Flag other) {
    if (is_used) {
      c.report(other, "{} cannot be used with --pipeline-model-parallel-layout", c.spelling(other))
        .fix_by_removing(other)
        .fix_by_removing(k_layout);
    }
  };
  refuse_if(c.is(flag::schedules_method, "dualpipev"), flag::schedules_method);
  refuse_if(c.has(flag::pipeline_num_transformer_layers), flag::pipeline_num_transformer_layers);
  refuse_if(c.has(flag::noop_layers), flag::noop_layers);
  refuse_if(c.on(flag::recompute_in_bubble), flag::recompute_in_bubble);
  refuse_if(c.on(flag::recompute_in_advance), flag::recompute_in_advance);
}

void check_no_stage_is_empty(Context& c) {
  // The overlapped MoE schedule's validator has refused such a layout already.
  if (!c.has(k_layout) || c.on(flag::moe_fb_overlap)) {
    return;
  }
  const std::vector<std::string> stages = pipeline_layout_of(c).stages;
  for (std::size_t index = 1; index + 1 < stages.size(); ++index) {
    if (stages[index].empty()) {
      c.report(k_layout, "stage {} of the layout is empty, and sends a gradient of the wrong size back", index)
        .help("give every stage between the first and the last a layer");
      return;
    }
  }
}

constexpr Step k_steps[] = {
  Patches{.apply = [](Context& c) { c.patch(k_patches); }},
  Rule{
    .name = "pipeline-layout-with-other-placement",
    .why = "DualPipeV, the matrix of layers, noop layers and RiPipe each place or count the layers in a way of their "
           "own, which knows nothing of a layout.",
    .upstream = k_validator,
    .bad = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4|t*4L' --noop-layers 7",
    .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*4|t*3L' --num-layers 7",
    .check = check_other_features,
  },
  Rule{
    .name = "interleaved-layout-with-optimized-send-recv",
    .why = "The feature replaces only the schedule that has no virtual stages.",
    .upstream = k_validator,
    .bad =
      "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Ett|tt|tt|ttL' --optimize-send-recv-comm",
    .good = "--pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Ett|tt|tt|ttL'",
    .check =
      [](Context& c) {
        if (c.on(flag::optimize_send_recv_comm) && c.has(k_layout) && spells_virtual_stages(c)) {
          c.report(flag::optimize_send_recv_comm,
                   "--optimize-send-recv-comm cannot be used with a layout that has virtual stages")
            .fix_by_removing(flag::optimize_send_recv_comm);
        }
      },
  },
  Rule{
    .name = "pipeline-layout-with-empty-stage",
    .moment = Moment::train,
    .during = During::training,
    .why = "A stage without layers hands its input on as its output, which the schedule shrinks to one element once it "
           "is sent. The input's gradient then has one element too, while the stage before waits for a whole one.",
    .upstream = "Megatron-LM:megatron/core/pipeline_parallel/schedules.py:deallocate_output_tensor",
    .bad = "--pipeline-model-parallel-size 4 --pipeline-model-parallel-layout 'Et*3||t*3|ttL'",
    .good = "--pipeline-model-parallel-size 4 --pipeline-model-parallel-layout 'E|t*4|t*4|L'",
    .check = check_no_stage_is_empty,
  },
  Rewrite{
    .stacks = k_llm,
    .sets = {flag::num_layers_per_virtual_pipeline_stage, flag::virtual_pipeline_model_parallel_size,
             flag::overlap_p2p_comm},
    .because = "the layout has no virtual stages",
    .apply =
      [](Context& c) {
        if (c.has(k_layout) && c.has(flag::num_layers_per_virtual_pipeline_stage) && !spells_virtual_stages(c)) {
          c.set(flag::num_layers_per_virtual_pipeline_stage, Value());
          c.set(flag::virtual_pipeline_model_parallel_size, Value());
          c.set(flag::overlap_p2p_comm, false);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::pipeline_model_parallel_layout,
  .is_installed = [](Reader& c) { return c.is_set(k_layout); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::pipeline_model_parallel_layout
