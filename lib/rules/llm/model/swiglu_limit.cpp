// --swiglu-limit: clamps both halves of SwiGLU's input.

#include "engine/context.hpp"

namespace trainplan::features::swiglu_limit {
namespace {

constexpr Step k_steps[] = {
  Patches{
    .apply =
      [](Context& c) { c.patch("mindspeed.core.fusions.fused_bias_swiglu.fused_swiglu", "fused_swiglu_with_limit"); }},
  Rule{
    .name = "swiglu-limit-without-swiglu",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The limit is applied inside the fused SwiGLU function, and no other activation reads it.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/fusions/swiglu_limit_feature.py:register_patches",
    .bad = "--swiglu-limit 10",
    .good = "--swiglu-limit 10 --swiglu",
    .check =
      [](Context& c) {
        if (c.on(flag::swiglu_limit) && !c.on(flag::swiglu)) {
          c.report(flag::swiglu_limit, "{} has no effect without --swiglu", c.shown(flag::swiglu_limit))
            .missing(flag::swiglu)
            .fix_by_removing(flag::swiglu_limit);
        }
      },
  },
};

const Registration k_registration({
  .id = feature::swiglu_limit,
  .is_installed = [](Reader& c) { return c.on(flag::swiglu_limit); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::swiglu_limit
