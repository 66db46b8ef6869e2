// TransformerConfig's checks on the kind of model, its heads and FP8.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::transformer_config {
namespace {

using architecture::runs_stock_config_checks;
using cited::k_from_args;
using cited::k_post_init;

void require_split_over_tp(Context& c, IntFlag heads, std::string_view noun) {
  const Int ranks = c[flag::tensor_model_parallel_size];
  if (ranks != 1 && runs_stock_config_checks(c) && c[heads] % ranks != 0) {
    c.report(flag::tensor_model_parallel_size, "{} {} cannot be split across {} tensor-parallel ranks", c[heads], noun,
             ranks)
      .also(heads)
      .fix_to_divisor(flag::tensor_model_parallel_size, c[heads])
      .fix_to_multiple(heads, ranks);
  }
}

void check_bf16_layer_counts(Context& c) {
  if (!c.on(flag::first_last_layers_bf16) || !c.on(flag::fp8) || !runs_stock_config_checks(c)) {
    return;
  }
  const Int most = c[flag::num_layers] / c[flag::pipeline_model_parallel_size];
  for (const IntFlag count : {flag::num_layers_at_start_in_bf16, flag::num_layers_at_end_in_bf16}) {
    if (c[count] < 0 || c[count] > most) {
      c.report(count, "{} is not between 0 and the {} layers of a pipeline stage", c.shown(count), most)
        .fix(count, c[count] < 0 ? Int(0) : most);
    }
  }
}

constexpr Rule k_mla_with_heterogeneous{
  .name = "mla-with-heterogeneous-layers",
  .moment = Moment::config,
  .before = cited::k_from_args_moved,
  .why = "Each of the two needs a config class of its own, and a model has only one.",
  .upstream = k_from_args,
  .bad = "--use-flash-attn --multi-latent-attention --heterogeneous-layers-config-path blocks.json",
  .good =
    "--use-flash-attn --heterogeneous-layers-config-path blocks.json --swiglu --group-query-attention "
    "--num-query-groups 8 "
    "--use-rope-scaling --use-rotary-position-embeddings --position-embedding-type rope --normalization "
    "RMSNorm --transformer-impl transformer_engine",
  .check =
    [](Context& c) {
      if (c.has(flag::heterogeneous_layers_config_path)) {
        c.require_off(flag::heterogeneous_layers_config_path, flag::multi_latent_attention);
      }
    },
};

constexpr Rule k_xavier_init{
  .name = "xavier-init-unsupported",
  .moment = Moment::config,
  // MindSpeed's wrapper of the constructor sets unknown arguments aside.
  .stacks = k_megatron | k_llm,
  .before = cited::k_from_args_moved,
  .why = "The flag passes TransformerConfig an argument, scaled_init_method, that the class no longer has.",
  .upstream = k_from_args,
  .bad = "--init-method-xavier-uniform",
  .good = "--init-method-std 0.02",
  .check =
    [](Context& c) {
      if (c.on(flag::init_method_xavier_uniform)) {
        c.report(flag::init_method_xavier_uniform, "--init-method-xavier-uniform stops this release with a TypeError")
          .fix_by_removing(flag::init_method_xavier_uniform);
      }
    },
};

constexpr Rule k_query_groups_not_divisible{
  .name = "query-groups-not-divisible-by-tp",
  .moment = Moment::config,
  .before = release::megatron(0, 16),
  .why = "Each tensor-parallel rank holds a whole number of key/value heads.",
  .upstream = k_post_init,
  .upstream_names = "num_query_groups",
  .bad = "--group-query-attention --num-query-groups 4 --tensor-model-parallel-size 8",
  .good = "--group-query-attention --num-query-groups 4 --tensor-model-parallel-size 4",
  .check =
    [](Context& c) {
      if (c.on(flag::group_query_attention)) {
        require_split_over_tp(c, flag::num_query_groups, "query groups");
      }
    },
};

constexpr Step k_steps[] = {
  k_mla_with_heterogeneous,
  cited::in_argument_utils(k_mla_with_heterogeneous),
  k_xavier_init,
  cited::in_argument_utils(k_xavier_init),
  Rule{
    .name = "heads-not-divisible-by-tp",
    .moment = Moment::config,
    .why = "Each tensor-parallel rank computes a whole number of attention heads.",
    .upstream = k_post_init,
    .upstream_names = "num_attention_heads",
    .bad = "--num-attention-heads 4 --tensor-model-parallel-size 8",
    .good = "--num-attention-heads 4 --tensor-model-parallel-size 4",
    .check = [](Context& c) { require_split_over_tp(c, flag::num_attention_heads, "attention heads"); },
  },
  k_query_groups_not_divisible,
  variant_of(
    k_query_groups_not_divisible,
    {
      .since = release::megatron(0, 16),
      .why = "Each tensor-parallel rank holds a whole number of key/value heads, or each head goes to a whole number "
             "of ranks.",
      .bad = "--num-attention-heads 32 --group-query-attention --num-query-groups 6 --tensor-model-parallel-size 4",
      .good = "--group-query-attention --num-query-groups 4 --tensor-model-parallel-size 8",
      .check =
        [](Context& c) {
          if (c.on(flag::group_query_attention) &&
              c[flag::tensor_model_parallel_size] % c[flag::num_query_groups] != 0) {
            require_split_over_tp(c, flag::num_query_groups, "query groups");
          }
        },
    }),
  Rule{
    .name = "bf16-end-layers-with-delayed-scaling",
    .moment = Moment::config,
    .why = "Delayed scaling keeps one FP8 context around the whole block, so single layers cannot step out of it.",
    .upstream = k_post_init,
    .upstream_names = "first_last_layers_bf16",
    .bad = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --first-last-layers-bf16",
    .good = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --first-last-layers-bf16 "
            "--fp8-recipe tensorwise",
    .check =
      [](Context& c) {
        if (c.on(flag::first_last_layers_bf16) && c.on(flag::fp8) && c.is(flag::fp8_recipe, "delayed") &&
            runs_stock_config_checks(c)) {
          c.report(flag::first_last_layers_bf16, "--first-last-layers-bf16 does not work with the delayed FP8 recipe")
            .missing(flag::fp8_recipe)
            .fix(flag::fp8_recipe, "tensorwise")
            .fix_by_removing(flag::first_last_layers_bf16);
        }
      },
  },
  Rule{
    .name = "bf16-end-layers-out-of-range",
    .moment = Moment::config,
    .why = "The layers kept in BF16 at each end must all lie on the first or the last pipeline stage.",
    .upstream = k_post_init,
    .upstream_names = "first_last_layers_bf16",
    .bad = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe tensorwise "
           "--first-last-layers-bf16 "
           "--num-layers-at-end-in-bf16 9",
    .good = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe tensorwise "
            "--first-last-layers-bf16 "
            "--num-layers-at-end-in-bf16 2",
    .check = check_bf16_layer_counts,
  },
  Rule{
    .name = "fp8-param-gather-with-mxfp8",
    .moment = Moment::config,
    .before = release::megatron(0, 13),
    .why = "This release cannot keep or gather weights in the block-scaled MXFP8 form.",
    .upstream = k_post_init,
    .upstream_names = "fp8_param",
    .bad = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe mxfp8 "
           "--use-distributed-optimizer "
           "--fp8-param-gather",
    .good = "--use-flash-attn --transformer-impl transformer_engine --fp8-format e4m3 --fp8-recipe mxfp8 "
            "--use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::fp8_param_gather) && c.on(flag::fp8) && c.is(flag::fp8_recipe, "mxfp8") &&
            runs_stock_config_checks(c)) {
          c.require_off(flag::fp8_recipe, flag::fp8_param_gather);
        }
      },
  },
  Rule{
    .name = "fp8-param-gather-without-fp8",
    .moment = Moment::config,
    .why = "Weights can be stored and gathered in FP8 only if the layers compute in FP8.",
    .upstream = k_post_init,
    .upstream_names = "fp8_param",
    .bad = "--use-flash-attn --transformer-impl transformer_engine --use-distributed-optimizer --fp8-param-gather",
    .good = "--use-flash-attn --transformer-impl transformer_engine --use-distributed-optimizer",
    .check =
      [](Context& c) {
        if (c.on(flag::fp8_param_gather) && runs_stock_config_checks(c)) {
          c.require_on(flag::fp8_param_gather, flag::fp8);
        }
      },
  },
  Rule{
    .name = "cp-comm-type-wrong-length",
    .moment = Moment::config,
    .why = "The flag takes one kind of communication for the whole model, or one for each layer.",
    .upstream = k_post_init,
    .upstream_names = "cp_comm_type",
    .bad = "--transformer-impl transformer_engine --context-parallel-size 2 --cp-comm-type p2p a2a",
    .good = "--transformer-impl transformer_engine --context-parallel-size 2 --cp-comm-type p2p",
    .check =
      [](Context& c) {
        const std::vector<std::string_view> kinds = c[flag::cp_comm_type];
        if (kinds.size() > 1 && c[flag::context_parallel_size] > 1 && c[flag::num_layers] != kinds.size() &&
            runs_stock_config_checks(c)) {
          c.report(flag::cp_comm_type, "--cp-comm-type has {} entries for {} layers", kinds.size(), c[flag::num_layers])
            .fix(flag::cp_comm_type, Value(Value::List{Value(kinds.front())}));
        }
      },
  },
};

const Registration k_registration({.id = feature::transformer_config, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::transformer_config
