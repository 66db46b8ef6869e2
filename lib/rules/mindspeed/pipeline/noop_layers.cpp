// --noop-layers: layers that pass their input on, to even out the pipeline stages.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "rules/mindspeed/pipeline/layer_lists.hpp"

namespace trainplan::features::noop_layers {
namespace {

constexpr std::string_view k_validator =
  "MindSpeed:mindspeed/features_manager/pipeline_parallel/noop_layers.py:post_validate_args";

constexpr PatchRow k_patches[] = {
  {"megatron.training.training.num_floating_point_operations", "mindspeed_calc_flop"},
  {"megatron.core.transformer.moe.moe_utils.track_moe_metrics", "mindspeed_track_moe_metrics"},
};

/// MindSpeed-LLM's own layer builder knows noop layers at every level.
bool builds_noop_layers(Reader& c) {
  return c.has(flag::noop_layers) && (c.is_stack(k_llm) || c[flag::optimization_level] >= 2);
}

std::vector<Int> given_layers(Reader& c) {
  return parse_noop_layers(c[flag::noop_layers]).value_or(std::vector<Int>());
}

void check_syntax(Context& c) {
  if (!c.has(flag::noop_layers) || parse_noop_layers(c[flag::noop_layers])) {
    return;
  }
  const std::string_view text = c[flag::noop_layers];
  c.report(flag::noop_layers, "'{}' is not a list of layer numbers", abridged(text))
    .help("write numbers from 0 with commas and no blanks between them, such as 0,7")
    .fix(flag::noop_layers, with_commas(text))
    .invalidates(flag::noop_layers);
}

void check_range(Context& c) {
  if (!c.has(flag::noop_layers)) {
    return;
  }
  for (const Int layer : given_layers(c)) {
    if (const Int count = c[flag::num_layers]; layer >= count) {
      c.report(flag::noop_layers, "noop layer {} is beyond the model's {} layers, which are numbered 0 to {}", layer,
               count, count - 1)
        .help("count layers from 0, and include the noop layers in --num-layers")
        .invalidates(flag::noop_layers);
      return;
    }
  }
}

constexpr Step k_steps[] = {
  Patches{
    .stacks = k_mindspeed,
    .apply =
      [](Context& c) {
        c.patch("megatron.core.transformer.transformer_block.TransformerBlock._build_layers", "mindspeed_build_layers");
      },
  },
  Patches{.apply =
            [](Context& c) {
              if (c[flag::optimization_level] >= 2) {
                c.patch(k_patches);
              }
            }},
  Rule{
    .name = "noop-layers-with-automated-pipeline",
    .severity = Severity::warning,
    .moment = Moment::post_validate,
    .stacks = k_mindspeed,
    .since = release::mindspeed(2, 3),
    .why = "MindSpeed discards the list, so every layer that was meant to be empty is built and trained.",
    .upstream = k_validator,
    .bad = "--noop-layers 0,7 --automated-pipeline",
    .good = "--noop-layers 0,7",
    .check =
      [](Context& c) {
        if (c.has(flag::noop_layers) && c.on(flag::automated_pipeline)) {
          c.report(flag::noop_layers, "--noop-layers is discarded because of --automated-pipeline")
            .fix_by_removing(flag::automated_pipeline);
        }
      },
  },
  Rewrite{
    .moment = Moment::post_validate,
    .stacks = k_mindspeed,
    .sets = {flag::noop_layers},
    .because = "the automated pipeline places the layers itself",
    .apply =
      [](Context& c) {
        if (c.has(flag::noop_layers) && c.on(flag::automated_pipeline)) {
          c.set(flag::noop_layers, Value());
        }
      },
  },
  Rule{
    .name = "noop-layers-malformed",
    .moment = Moment::post_validate,
    .why = "Every entry between the commas must be plain digits. Signs, ranges, blanks and empty entries are refused.",
    .upstream = k_validator,
    .bad = "--noop-layers 0,-1",
    .good = "--noop-layers 0,7",
    .check = check_syntax,
  },
  Rule{
    .name = "noop-layer-out-of-range",
    .moment = Moment::post_validate,
    .why = "Noop layers count from 0 and take the place of layers within --num-layers. They are not added to it.",
    .upstream = k_validator,
    .bad = "--noop-layers 0,8",
    .good = "--noop-layers 0,7",
    .check = check_range,
  },
  Rewrite{
    .moment = Moment::post_validate,
    .sets = {flag::noop_layers},
    .because = "the text is read as a set of layers",
    .apply =
      [](Context& c) {
        if (c.has(flag::noop_layers)) {
          std::vector<Int> layers = given_layers(c);
          std::ranges::sort(layers);
          layers.erase(std::unique(layers.begin(), layers.end()), layers.end());
          c.set(flag::noop_layers, layers);
        }
      },
  },
  Rule{
    .name = "noop-layers-in-legacy-model",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Only the Megatron Core block knows noop layers, so a legacy model builds and trains them all.",
    .upstream = "MindSpeed:mindspeed/features_manager/pipeline_parallel/noop_layers.py:register_patches",
    .bad = "--noop-layers 0,7 --use-legacy-models --ckpt-format torch",
    .good = "--noop-layers 0,7",
    .check =
      [](Context& c) {
        if (c.has(flag::noop_layers) && c.on(flag::use_legacy_models)) {
          c.report(flag::noop_layers, "--noop-layers has no effect on a legacy model")
            .fix_by_removing(flag::use_legacy_models);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::noop_layers,
  .is_installed = builds_noop_layers,
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::noop_layers
