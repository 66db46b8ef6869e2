// The maximal update parametrization, which scales initial weights and learning rates by the model's width.

#include "engine/context.hpp"
#include "rules/megatron/model/citations.hpp"

namespace trainplan::features::mup {
namespace {

constexpr Flag k_options[] = {flag::mup_base_hidden_size, flag::mup_base_head_dim, flag::mup_attn_scale_power,
                              flag::mup_embedding_mult, flag::mup_output_mult};

constexpr Step k_steps[] = {
  Rule{
    .name = "mup-base-width-not-positive",
    .moment = Moment::config,
    .since = release::megatron(0, 17),
    .why = "Every scale follows from the hidden size over that of the base model.",
    .upstream = cited::k_post_init,
    .upstream_names = "mup_base_hidden_size",
    .bad = "--use-mup --mup-base-hidden-size 0",
    .good = "--use-mup --mup-base-hidden-size 256",
    .check =
      [](Context& c) {
        if (c.on(flag::use_mup) && c.has(flag::mup_base_hidden_size)) {
          c.require_at_least(flag::use_mup, flag::mup_base_hidden_size, 1);
        }
      },
  },
  Rule{
    .name = "mup-option-without-mup",
    .severity = Severity::warning,
    .moment = Moment::model,
    .since = release::megatron(0, 17),
    .why = "Describing the base model does not switch the parametrization on.",
    .upstream = cited::k_post_init,
    .upstream_names = "mup_base_hidden_size",
    .bad = "--mup-base-hidden-size 256",
    .good = "--mup-base-hidden-size 256 --use-mup",
    .check =
      [](Context& c) {
        for (const Flag option : k_options) {
          if (c.is_given(option) && !c.on(flag::use_mup)) {
            c.report(option, "{} has no effect without --use-mup", c.spelling(option))
              .missing(flag::use_mup)
              .fix(flag::use_mup, true);
            return;
          }
        }
      },
  },
};

const Registration k_registration({.id = feature::mup, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::mup
