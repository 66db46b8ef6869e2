// --ai-framework mindspore. Its patches are all forced, so they never collide with another feature's.

#include "engine/context.hpp"

namespace trainplan::features::mindspore {
namespace {

constexpr Flag k_own_flags[] = {flag::enable_a2avc, flag::enable_share_memory, flag::enable_seq1f1b,
                                flag::seq1f1b_splits, flag::seq1f1b_balance_method};

constexpr Step k_steps[] = {
  Rule{
    .name = "mindspore-flag-without-mindspore",
    .moment = Moment::parse,
    .stacks = k_llm,
    .why = "MindSpeed-LLM adds these flags to its parser only when MindSpore is the framework. Otherwise they are "
           "unknown, and the job stops.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/ai_framework/ms_patch_feature.py:register_args",
    .bad = "--enable-a2avc 1",
    .good = "--enable-a2avc 1 --ai-framework mindspore",
    .check =
      [](Context& c) {
        for (const Flag own : k_own_flags) {
          if (c.is_given(own) && !c.is(flag::ai_framework, "mindspore")) {
            c.report(own, "{} exists only with --ai-framework mindspore", c.spelling(own))
              .missing(flag::ai_framework)
              .fix_by_removing(own);
          }
        }
      },
  },
};

const Registration k_registration({
  .id = feature::mindspore_patch,
  .is_installed = [](Reader& c) { return c.is(flag::ai_framework, "mindspore"); },
  .steps = k_steps,
});

}  // namespace
}  // namespace trainplan::features::mindspore
