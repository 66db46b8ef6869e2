// Flags that describe the positions, and that the entry script's model is built without.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/megatron/model/citations.hpp"

namespace trainplan::features::unread_position_flags {
namespace {

using cited::k_provider;

constexpr Flag k_rotary_options[] = {flag::rotary_base, flag::rotary_percent, flag::rotary_interleaved,
                                     flag::use_rope_scaling};

bool builds_stock_gpt(Reader& c) {
  return c.entry() == "pretrain_gpt.py" && architecture::builds_gpt(c);
}

void check_rotary_options(Context& c) {
  for (const Flag option : k_rotary_options) {
    // Latent attention has rotary positions of its own.
    if (c.is_given(option) && !c.is_given(flag::position_embedding_type) &&
        c.is(flag::position_embedding_type, "learned_absolute") && !c.on(flag::multi_latent_attention) &&
        architecture::builds_gpt(c)) {
      c.report(option, "{} has no effect, because the positions are learned and not rotary", c.spelling(option))
        .missing(flag::position_embedding_type)
        .fix(flag::position_embedding_type, "rope");
      return;
    }
  }
}

void check_position_kind(Context& c) {
  const bool is_unknown_kind = c.is(flag::position_embedding_type, "relative") ||
                               (c.is_stack(k_llm) && c.is(flag::position_embedding_type, "mrope"));
  if (is_unknown_kind && c.is_entry_given() && builds_stock_gpt(c)) {
    c.report(flag::position_embedding_type, "{} builds a model with no positions at all for {}", c.entry(),
             c.shown(flag::position_embedding_type))
      .fix(flag::position_embedding_type, "rope");
  }
}

constexpr Rule k_scaling_factor_ignored{
  .name = "rope-scaling-factor-ignored",
  .severity = Severity::warning,
  .moment = Moment::model,
  .stacks = k_megatron | k_mindspeed,
  .before = cited::k_provider_moved,
  .why = "The entry script does not hand the factor to the model, which keeps its default of 8. Llama 3.2 needs 32.",
  .upstream = k_provider,
  .bad = "--position-embedding-type rope --use-rope-scaling --rope-scaling-factor 32",
  .good = "--position-embedding-type rope --use-rope-scaling --rope-scaling-factor 8",
  .check =
    [](Context& c) {
      if (c.is_given(flag::rope_scaling_factor) && c[flag::rope_scaling_factor] != 8 &&
          c.entry() == "pretrain_gpt.py") {
        c.report(
           flag::rope_scaling_factor, "{} is ignored, and {}", c.shown(flag::rope_scaling_factor),
           c.on(flag::use_rope_scaling) ? "the model scales by 8" : "the model does not scale its positions by it")
          .help(c.is_since(cited::k_builder_moved) ? "set rope_scaling_factor on the model's config in the entry script"
                                                   : "pass rope_scaling_factor to GPTModel in the entry script");
      }
    },
};

constexpr Rule k_interpolation_ignored{
  .name = "rotary-interpolation-ignored",
  .severity = Severity::warning,
  .moment = Moment::model,
  .before = cited::k_provider_moved,
  .why =
    "pretrain_gpt.py does not hand the factor to the model. MindSpeed-LLM's fine-tuning, inference and "
    "evaluation do, so the same flags give them other positions.",
  .upstream = k_provider,
  .bad = "--position-embedding-type rope --rotary-seq-len-interpolation-factor 4",
  .good = "--position-embedding-type rope",
  .check =
    [](Context& c) {
      constexpr IntFlag k_factor = flag::rotary_seq_len_interpolation_factor;
      if (c.value_or(k_factor, 1) != 1 && builds_stock_gpt(c)) {
        c.report(k_factor, "{} is ignored, and the positions are not interpolated", c.shown(k_factor))
          .help("pass seq_len_interpolation_factor to GPTModel in the entry script");
      }
    },
};

constexpr Step k_steps[] = {
  k_scaling_factor_ignored,
  cited::in_builder(k_scaling_factor_ignored),
  cited::in_model_config(k_scaling_factor_ignored),
  Rule{
    .name = "rope-scaling-switch-ignored",
    .severity = Severity::warning,
    .moment = Moment::model,
    .stacks = k_llm,
    .why = "MindSpeed-LLM's model drops Megatron's switch, and scales its positions by --rope-scaling-type alone.",
    .upstream = "MindSpeed-LLM:mindspeed_llm/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .bad = "--position-embedding-type rope --use-rope-scaling",
    .good = "--position-embedding-type rope",
    .check =
      [](Context& c) {
        if (c.on(flag::use_rope_scaling) && c.is(flag::position_embedding_type, "rope") &&
            !c.has(flag::rope_scaling_type) && architecture::builds_gpt(c)) {
          c.report(flag::use_rope_scaling, "--use-rope-scaling is ignored, and the positions are not scaled")
            .missing(flag::rope_scaling_type)
            .help("use --rope-scaling-type llama3 with its factors");
        }
      },
  },
  k_interpolation_ignored,
  cited::in_builder(k_interpolation_ignored),
  Rule{
    .name = "rotary-option-without-rope",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "The default is a learned table of positions, and tuning the rotary ones does not switch them on.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .bad = "--rotary-base 500000",
    .good = "--rotary-base 500000 --position-embedding-type rope",
    .check = check_rotary_options,
  },
  Rule{
    .name = "position-kind-not-built",
    .severity = Severity::warning,
    .moment = Moment::model,
    .why = "Only T5 has relative positions, and MindSpeed-LLM's model has no multimodal ones. GPT treats a kind that "
           "it does not know as none.",
    .upstream = "Megatron-LM:megatron/core/models/gpt/gpt_model.py:GPTModel.__init__",
    .bad = "pretrain_gpt.py --position-embedding-type relative --transformer-impl transformer_engine --use-flash-attn",
    .good = "pretrain_gpt.py --position-embedding-type rope --transformer-impl transformer_engine --use-flash-attn",
    .check = check_position_kind,
  },
};

const Registration k_registration(part::unread_position_flags, k_steps);

}  // namespace
}  // namespace trainplan::features::unread_position_flags
