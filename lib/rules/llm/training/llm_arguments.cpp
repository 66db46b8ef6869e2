// The values that MindSpeed-LLM overwrites between Megatron's validation and its features'.

#include "engine/context.hpp"

namespace trainplan::features::llm_arguments {
namespace {

constexpr std::string_view k_overwriter = "MindSpeed-LLM:mindspeed_llm/training/arguments.py:_add_dummy_args_v2";

constexpr Step k_steps[] = {
  Rewrite{
    .before = release::llm(26, 0),
    .sets = {flag::transformer_impl},
    .because = "MindSpeed-LLM only builds Megatron's own layers",
    .apply = [](Context& c) { c.set(flag::transformer_impl, Value("local")); },
  },
  Rewrite{
    .before = release::llm(26, 1),
    .sets = {flag::ckpt_format, flag::use_dist_ckpt},
    .because = "MindSpeed-LLM only has the per-rank torch checkpoint format",
    .apply =
      [](Context& c) {
        c.set(flag::ckpt_format, Value("torch"));
        c.set(flag::use_dist_ckpt, false);
      },
  },
  Rewrite{
    .sets = {flag::output_layer_slice_num},
    .because = "MindSpeed-LLM switches slicing of the output layer off",
    .apply = [](Context& c) { c.set(flag::output_layer_slice_num, 1); },
  },
  Rule{
    .name = "transformer-impl-overwritten",
    .severity = Severity::warning,
    .before = release::llm(26, 0),
    .why = "MindSpeed-LLM sets the implementation to local after Megatron's validation, whatever was asked.",
    .upstream = k_overwriter,
    .bad = "--transformer-impl transformer_engine",
    .good = "--transformer-impl local",
    .check =
      [](Context& c) {
        if (c.is_given(flag::transformer_impl) && c.parsed(flag::transformer_impl).text() != "local") {
          c.report(flag::transformer_impl,
                   "--transformer-impl transformer_engine is ignored: this release always builds the local layers")
            .fix(flag::transformer_impl, "local");
        }
      },
  },
  Rule{
    .name = "ckpt-format-overwritten",
    .severity = Severity::warning,
    .moment = Moment::train,
    .before = release::llm(26, 1),
    .when = "at the first checkpoint",
    .why = "MindSpeed-LLM sets the format to torch whatever was asked. Those checkpoints have one file per rank, and "
           "load only under the parallel sizes that wrote them.",
    .upstream = k_overwriter,
    .bad = "--save out --save-interval 50 --ckpt-format torch_dist",
    .good = "--save out --save-interval 50 --ckpt-format torch",
    .check =
      [](Context& c) {
        if (!c.is_given(flag::ckpt_format) || (!c.has(flag::save) && !c.has(flag::load))) {
          return;
        }
        if (const std::string_view asked = c.parsed(flag::ckpt_format).text(); asked != "torch") {
          c.report(flag::ckpt_format, "--ckpt-format {} is ignored: MindSpeed-LLM always uses the torch format", asked)
            .fix(flag::ckpt_format, "torch");
        }
      },
  },
  Rule{
    .name = "output-layer-slices-ignored",
    .severity = Severity::warning,
    .why = "MindSpeed-LLM resets the number of slices to 1 before it builds the model, so the logits take their full "
           "memory at once.",
    .upstream = k_overwriter,
    .bad = "--output-layer-slice-num 4",
    .good = "--output-layer-slice-num 1",
    .check =
      [](Context& c) {
        if (const Int asked = c.parsed(flag::output_layer_slice_num).integer(); asked > 1) {
          c.report(flag::output_layer_slice_num,
                   "--output-layer-slice-num {} is ignored: the output layer is computed in one piece", asked)
            .fix_by_removing(flag::output_layer_slice_num);
        }
      },
  },
};

const Registration k_registration({.id = feature::llm_arguments, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::llm_arguments
