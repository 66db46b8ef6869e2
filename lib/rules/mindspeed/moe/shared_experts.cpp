// --n-shared-experts: the shared expert's width, given as a number of ordinary experts.

#include "rules/mindspeed/moe/moe_layer.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::moe_shared_experts {
namespace {

constexpr IntFlag k_count = flag::n_shared_experts;
constexpr IntFlag k_width = flag::moe_shared_expert_intermediate_size;
constexpr std::string_view k_validator = "MindSpeed:mindspeed/features_manager/moe/shared_expert.py:validate_args";

Int counted_width(Reader& c) {
  return c[k_count] * c[flag::moe_ffn_hidden_size];
}

bool widths_differ(Reader& c) {
  return c.on(k_count) && c.on(k_width) && c[k_width] != counted_width(c);
}

/// These two layers work the width out again from the count.
bool layer_prefers_count(Reader& c) {
  return c.is_installed(feature::moe_fb_overlap) ||
         (c.is_installed(feature::moe_tp_extend_ep) && !c.on(flag::moe_alltoall_overlap_comm));
}

void check_width_is_kept(Context& c) {
  if (!widths_differ(c) || !c.on(flag::num_experts)) {
    return;
  }
  if (layer_prefers_count(c)) {
    c.report(k_width, "the shared expert is built {} wide, not {}", counted_width(c), c[k_width])
      .fix(k_width, counted_width(c));
  } else if (c.is_given(k_count)) {
    c.report(k_count, "{} is ignored, and the shared expert is built {} wide, not {}", c.shown(k_count), c[k_width],
             counted_width(c))
      .fix_by_removing(k_count);
  }
}

constexpr Rule k_width_not_multiple{
  .name = "shared-expert-width-not-multiple-of-expert",
  .moment = Moment::config,
  .stacks = k_mindspeed,
  .since = release::mindspeed(26, 0),
  .why =
    "MindSpeed rounds the width down to a number of experts, and then validates again inside "
    "TransformerConfig, where that number contradicts the width. A width below one expert's passes.",
  .upstream = k_validator,
  .bad =
    "--num-experts 8 --disable-bias-linear --swiglu --moe-ffn-hidden-size 1024 "
    "--moe-shared-expert-intermediate-size 1536",
  .good =
    "--num-experts 8 --disable-bias-linear --swiglu --moe-ffn-hidden-size 1024 "
    "--moe-shared-expert-intermediate-size 1536 --n-shared-experts 0",
  .check =
    [](Context& c) {
      if (!c.is_given(k_count) && widths_differ(c) && c[k_width] > 0) {
        c.report(k_width, "a shared expert of width {} is not a whole number of experts of width {}", c[k_width],
                 c[flag::moe_ffn_hidden_size])
          .missing(k_count)
          .fix(k_count, 0)
          .fix_to_multiple(k_width, c[flag::moe_ffn_hidden_size]);
      }
    },
};

constexpr Step k_steps[] = {
  Rule{
    .name = "shared-expert-count-contradicts-width",
    .stacks = k_mindspeed,
    .why = "Both flags give the shared expert's width, so they must agree.",
    .upstream = k_validator,
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-ffn-hidden-size 1024 --n-shared-experts 1 "
           "--moe-shared-expert-intermediate-size 2048",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-ffn-hidden-size 1024 --n-shared-experts 2 "
            "--moe-shared-expert-intermediate-size 2048",
    .check =
      [](Context& c) {
        if (widths_differ(c)) {
          c.report(k_count, "{} makes the shared expert {} wide, but {} is {}", c.shown(k_count), counted_width(c),
                   c.spelling(k_width), c[k_width])
            .fix_by_removing(k_width)
            .fix_by_removing(k_count);
        }
      },
  },
  Rewrite{
    .sets = {k_width},
    .because = "it is --n-shared-experts times the width of an expert",
    .apply =
      [](Context& c) {
        if (!c.has(k_width) && c.on(k_count)) {
          c.set(k_width, counted_width(c));
        }
      },
  },
  k_width_not_multiple,
  variant_of(
    k_width_not_multiple,
    {
      .stacks = k_mindspeed,
      .before = release::mindspeed(26, 0),
      .why = "The overlapping MoE layers round the width down to a number of experts. MindSpeed then validates again "
             "inside TransformerConfig, where that number contradicts the width.",
      .bad = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
             "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-ffn-hidden-size 1024 "
             "--moe-shared-expert-intermediate-size 1536",
      .good = "--num-experts 8 --expert-model-parallel-size 2 --disable-bias-linear --swiglu --moe-grouped-gemm "
              "--moe-token-dispatcher-type alltoall --moe-alltoall-overlap-comm --moe-ffn-hidden-size 1024 "
              "--moe-shared-expert-intermediate-size 2048",
    }),
  Rule{
    .name = "shared-expert-width-overridden",
    .severity = Severity::warning,
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "MindSpeed-LLM does not compare the count with the width. Most layers use the width, but those of "
           "--moe-fb-overlap and --moe-tp-extend-ep use the count, even one that was rounded down from the width.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/features_manager/moe/shared_expert.py:validate_args",
    .bad = "--num-experts 8 --disable-bias-linear --swiglu --moe-ffn-hidden-size 1024 --n-shared-experts 1 "
           "--moe-shared-expert-intermediate-size 2048",
    .good = "--num-experts 8 --disable-bias-linear --swiglu --moe-ffn-hidden-size 1024 --n-shared-experts 2 "
            "--moe-shared-expert-intermediate-size 2048",
    .check = check_width_is_kept,
  },
};

const Registration k_registration({.id = feature::moe_shared_experts, .is_installed = always, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::moe_shared_experts
