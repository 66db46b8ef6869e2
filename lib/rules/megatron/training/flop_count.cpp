// Models that train for one step, and are then refused by the code that counts their operations for the log.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/placement.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::flop_count {
namespace {

constexpr std::string_view k_after_first_step = "after the first step";

/// The count runs whether or not --log-throughput asks for it.
bool counts_transformer_flops(Reader& c) {
  return architecture::builds_gpt(c) && !c.on(flag::is_hybrid_model);
}

bool counts_expert_layers(Reader& c) {
  return c.is_given(flag::moe_layer_freq) && c.on(flag::num_experts) && counts_transformer_flops(c);
}

void check_llm_pattern(Context& c) {
  if (!counts_expert_layers(c)) {
    return;
  }
  const Value& pattern = c.value(flag::moe_layer_freq);
  if (pattern == Value(0)) {
    c.report(flag::moe_layer_freq, "--moe-layer-freq 0 ends the job with a ZeroDivisionError")
      .fix_by_removing(flag::moe_layer_freq);
  } else if (pattern.type() == Value::Type::text) {
    c.report(flag::moe_layer_freq, "--moe-layer-freq reaches the job with its quotes, which make it text and no list")
      .help("remove the inner quotes");
  } else if (pattern.type() == Value::Type::list && !c.on(flag::first_k_dense_replace) &&
             c[flag::num_layers] != pattern.list().size()) {
    c.report(flag::moe_layer_freq, "--moe-layer-freq has {} entries for {} layers", pattern.list().size(),
             c[flag::num_layers])
      .fix_by_removing(flag::moe_layer_freq);
  }
}

constexpr Rule k_pattern_not_counted{
  .name = "moe-layer-freq-cannot-be-counted",
  .moment = Moment::train,
  .during = During::training,
  .stacks = k_llm,
  .since = release::llm(2, 3),
  .when = k_after_first_step,
  .why =
    "MindSpeed-LLM builds its layers without these values, but counts their operations as Megatron does: by a "
    "period that it divides by, or by one entry for each layer.",
  .upstream = "MindSpeed-LLM:mindspeed_llm/training/training.py:num_floating_point_operations",
  .bad = "--num-experts 8 --disable-bias-linear --moe-layer-freq 0",
  .good = "--num-experts 8 --disable-bias-linear --moe-layer-freq 1",
  .check = check_llm_pattern,
};

constexpr Step k_steps[] = {
  Rule{
    .name = "mla-with-group-query-attention",
    .moment = Moment::train,
    .during = During::training,
    .before = release::megatron(0, 16),
    .when = k_after_first_step,
    .why = "Latent attention has no key/value groups. The layers ignore the switch, but the count of operations that "
           "follows every step refuses it.",
    .upstream = "Megatron-LM:megatron/training/training.py:num_floating_point_operations",
    .bad = "--use-flash-attn --transformer-impl transformer_engine --multi-latent-attention --group-query-attention "
           "--num-query-groups 8",
    .good = "--use-flash-attn --transformer-impl transformer_engine --multi-latent-attention",
    .check =
      [](Context& c) {
        if (c.on(flag::multi_latent_attention) && c.on(flag::group_query_attention) && counts_transformer_flops(c)) {
          c.report(flag::group_query_attention, "--group-query-attention cannot be used with latent attention")
            .fix_by_removing(flag::group_query_attention);
        }
      },
  },
  Rule{
    .name = "moe-layer-pattern-with-noop-layers",
    .moment = Moment::train,
    .during = During::training,
    .stacks = k_mindspeed,
    .when = k_after_first_step,
    .why = "The model wants an entry for every layer, and the count of operations wants one for every layer that is "
           "not a noop, so no list suits both.",
    .upstream = "MindSpeed:mindspeed/core/pipeline_parallel/noop_layers/calc_flop.py:calc_flop",
    .bad = "--num-experts 8 --disable-bias-linear --noop-layers 7 --moe-layer-freq '[0]*1+[1]*7'",
    .good = "--num-experts 8 --disable-bias-linear --noop-layers 7 --moe-layer-freq 1",
    .check =
      [](Context& c) {
        if (counts_expert_layers(c) && c.value(flag::moe_layer_freq).type() == Value::Type::list &&
            !noop_layers(c).empty()) {
          c.report(flag::moe_layer_freq, "--moe-layer-freq must be a number, not a list, with --noop-layers")
            .help("give a period, or size the stages with --decoder-first-pipeline-num-layers instead");
        }
      },
  },
  k_pattern_not_counted,
  variant_of(k_pattern_not_counted,
             {.stacks = k_llm,
              .before = release::llm(2, 3),
              .upstream = "Megatron-LM:megatron/training/training.py:num_floating_point_operations"}),
};

const Registration k_registration(part::flop_count, k_steps);

}  // namespace
}  // namespace trainplan::features::flop_count
