// TransformerConfig's checks on what a CUDA graph may capture.

#include <algorithm>

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "rules/megatron/cuda_graphs/capture.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::cuda_graph_config {
namespace {

using capture::names;
using capture::scope_flag;
using capture::switch_flag;
using cited::k_post_init;

bool captures_by_layer(Reader& c) {
  return capture::is_local(c) || capture::is_by_engine(c);
}

/// Local graphs hold the router and the preprocessing together, whichever of them is named.
bool captures_routing(Reader& c, std::string_view part) {
  return capture::is_local(c) ? names(c, "moe_router") || names(c, "moe_preprocess") : names(c, part);
}

bool captures(Reader& c, std::string_view part) {
  return capture::scope(c).empty() || names(c, "full_iteration") || c.is(flag::cuda_graph_impl, "full_iteration") ||
         names(c, part);
}

void check_expert_scopes(Context& c) {
  if (!captures_by_layer(c)) {
    return;
  }
  if (names(c, "moe") && captures_routing(c, "moe_router")) {
    c.report(scope_flag(c), "the scope `moe` cannot be used with `moe_router` or `moe_preprocess`, which it includes")
      .help("name `moe` alone, or only its parts");
  } else if (names(c, "moe_preprocess") && !captures_routing(c, "moe_router")) {
    c.report(scope_flag(c), "the scope `moe_preprocess` needs `moe_router`").help("name both");
  }
}

void check_scopes_have_layers(Context& c) {
  if (!captures_by_layer(c)) {
    return;
  }
  if (c.value_or(flag::num_experts, 0) <= 1) {
    if (names(c, "moe") || captures_routing(c, "moe_router")) {
      c.report(scope_flag(c), "{} names a part of the MoE layers, which needs 2 experts or more",
               c.shown(scope_flag(c)))
        .missing(flag::num_experts)
        .help("a dense layer's scope is `mlp`");
    }
  } else if (names(c, "mlp")) {
    const Value& pattern = c.value(flag::moe_layer_freq);
    if (pattern.type() == Value::Type::list ? std::ranges::count(pattern.list(), Value(0)) == 0 : pattern == Value(1)) {
      c.report(scope_flag(c), "the scope `mlp` is for dense layers, and every layer has experts")
        .missing(flag::moe_layer_freq)
        .help(fmt::format("take `mlp` out of {}", c.spelling(scope_flag(c))));
    }
  }
}

void check_fixed_expert_shapes(Context& c) {
  if (!captures_by_layer(c) || c.value_or(flag::num_experts, 0) <= 1) {
    return;
  }
  const bool has_capacity = c.has(flag::moe_expert_capacity_factor) && c[flag::moe_expert_capacity_factor] >= 0;
  if (has_capacity && c.on(flag::moe_pad_expert_input_to_capacity)) {
    return;
  }
  if (names(c, "moe")) {
    c.report(scope_flag(c), "the scope `moe` needs --moe-expert-capacity-factor and --moe-pad-expert-input-to-capacity")
      .missing(flag::moe_pad_expert_input_to_capacity)
      .help("to drop no tokens, capture `moe_router` and `moe_preprocess` instead");
  } else if (captures_routing(c, "moe_preprocess") && c.is(flag::moe_token_dispatcher_type, "alltoall") &&
             (has_capacity || c.on(flag::moe_router_padding_for_fp8))) {
    const Flag cause = has_capacity ? Flag(flag::moe_expert_capacity_factor) : Flag(flag::moe_router_padding_for_fp8);
    c.report(scope_flag(c), "the preprocessing of the alltoall dispatcher cannot be captured with {}", c.shown(cause))
      .missing(flag::moe_pad_expert_input_to_capacity)
      .fix_by_removing(cause);
  }
}

bool allows_recompute(Reader& c) {
  const bool is_selective = c.is(flag::recompute_granularity, "selective");
  if (!c.is_since(release::megatron(0, 15))) {
    return !capture::is_local(c) && (is_selective || !c.is_since(release::megatron(0, 14)));
  }
  if (!c.is_since(release::megatron(0, 16))) {
    return is_selective && capture::is_by_engine(c) && names(c, "attn");
  }
  return is_selective || c.is(flag::cuda_graph_impl, "full_iteration") ||
         (names(c, "full_iteration") && capture::scope(c).size() == 1);
}

void check_recompute(Context& c) {
  if (capture::is_on(c) && c.on(flag::recompute_granularity) && architecture::runs_stock_config_checks(c) &&
      !allows_recompute(c)) {
    Finding& finding = c.report(switch_flag(c), "{} cannot be used with {} recompute", c.shown(switch_flag(c)),
                                c[flag::recompute_granularity]);
    finding.fix_by_removing(switch_flag(c));
    if (c.is_since(release::megatron(0, 16))) {
      finding.note("only a graph of the whole iteration can hold full recompute");
    } else if (c.is_since(release::megatron(0, 15))) {
      finding.note("only Transformer Engine's graphs with the scope `attn` allow recompute, and only selective");
    }
  }
}

/// In Megatron-LM 0.19, a shared expert whose quantized weights are sharded.
bool captures_sharded_shared_expert(Reader& c) {
  return c.value_or(flag::tensor_parallel_num_weight_shards, 1) > c[flag::tensor_model_parallel_size] &&
         capture::is_local(c) && (c.has(flag::fp8) || c.has(flag::fp4)) &&
         c.has(flag::moe_shared_expert_intermediate_size) && !c.on(flag::moe_shared_expert_overlap) &&
         (captures(c, "moe") || captures_routing(c, "moe_router"));
}

void check_recomputed_modules(Context& c) {
  if (!capture::is_on(c) || !c.on(flag::recompute_granularity) || !allows_recompute(c)) {
    return;
  }
  const auto refuse = [&c](std::string_view module, const auto& is_captured) {
    if (recomputes_module(c, module) && is_captured()) {
      c.report(c.is_given(flag::recompute_modules) ? Flag(flag::recompute_modules) : switch_flag(c),
               "`{}` cannot be recomputed, because a CUDA graph captures a part of it", module)
        .missing(flag::recompute_modules)
        .help(fmt::format("name other modules than `{}` in --recompute-modules", module));
    }
  };
  if (c.is_since(release::megatron(0, 16))) {
    refuse("moe", [&c] { return capture::is_by_engine(c) && names(c, "moe_router"); });
    refuse("shared_experts", [&c] { return captures_sharded_shared_expert(c); });
  } else {
    refuse("core_attn", [] { return true; });
    refuse("mla_up_proj", [] { return true; });
  }
}

void check_random_recompute(Context& c) {
  if (!capture::is_on(c)) {
    return;
  }
  const auto refuse = [&c](std::string_view module, std::string_view part, RealFlag source) -> Finding* {
    const bool is_jitter = source == flag::moe_input_jitter_eps;
    if (!recomputes_module(c, module) || !captures(c, part) || !(is_jitter ? c.has(source) : c.on(source))) {
      return nullptr;
    }
    return &c.report(source, "`{}` cannot be recomputed inside a CUDA graph with {}", module, c.shown(source))
              .missing(source)
              .fix(source, is_jitter ? Value() : Value(0.0));
  };
  refuse("core_attn", "attn", flag::attention_dropout);
  if (refuse("mlp", "mlp", flag::hidden_dropout) == nullptr) {
    refuse("moe", "moe", flag::hidden_dropout);
  }
  refuse("moe", "moe", flag::moe_input_jitter_eps);
}

void check_local_graph_offloading(Context& c) {
  if (!c.is_since(release::megatron(0, 19))) {
    c.require_one_of(flag::fine_grained_activation_offloading, flag::cuda_graph_impl,
                     {"transformer_engine", "full_iteration"});
    return;
  }
  for (const std::string_view module : c[flag::offload_modules]) {
    if (module != "expert_fc1" && module != "moe_act" && module != "fused_group_mlp") {
      c.report(flag::offload_modules, "with local CUDA graphs only the experts can be offloaded, and not `{}`", module)
        .also(switch_flag(c))
        .fix(flag::cuda_graph_impl, "transformer_engine");
      return;
    }
  }
  if (capture::scope(c).empty()) {
    c.report(switch_flag(c), "local CUDA graphs of whole layers cannot be used with offloaded experts")
      .missing(flag::cuda_graph_modules)
      .help("name the parts to capture with --cuda-graph-modules, without `moe`");
  }
}

void check_offloading(Context& c) {
  constexpr BoolFlag k_offloading = flag::fine_grained_activation_offloading;
  if (!c.on(k_offloading) || !capture::is_on(c)) {
    return;
  }
  if (capture::is_local(c)) {
    check_local_graph_offloading(c);
  }
  if (names(c, "moe")) {
    c.report(scope_flag(c), "the scope `moe` cannot be used with {}", c.spelling(k_offloading))
      .fix_by_removing(k_offloading);
  }
  c.require_at_least(k_offloading, flag::cuda_graph_warmup_steps, 1);
  if (capture::is_whole_iteration(c)) {
    c.require_at_least(k_offloading, flag::fine_grained_offloading_max_inflight_offloads, 0);
  }
}

void check_engine_scope(Context& c) {
  if (capture::is_by_engine(c) && names(c, "full_iteration") && runs(c, During::training)) {
    c.report(flag::cuda_graph_scope, "{} cannot capture a whole iteration", c.shown(switch_flag(c)))
      .fix_by_removing(flag::cuda_graph_scope);
  }
}

constexpr Rule k_inside_recomputed{
  .name = "cuda-graph-inside-recomputed-module",
  .moment = Moment::config,
  .since = release::megatron(0, 15),
  .before = release::megatron(0, 16),
  .why = "Recompute runs a module again outside the graph, which does not keep the inputs of what it captured.",
  .upstream = k_post_init,
  .upstream_names = "cuda_graph_impl",
  .bad = "--external-cuda-graph --cuda-graph-scope attn --recompute-granularity selective",
  .good =
    "--external-cuda-graph --cuda-graph-scope attn --recompute-granularity selective --recompute-modules mlp "
    "--disable-bias-linear",
  .check = check_recomputed_modules,
};

constexpr Rule k_with_recompute{
  .name = "cuda-graph-with-recompute",
  .moment = Moment::config,
  .before = release::megatron(0, 15),
  .why = "A captured graph replays fixed buffers, and cannot run a forward pass again inside the backward pass.",
  .upstream = k_post_init,
  .upstream_names = "enable_cuda_graph",
  .bad = "--enable-cuda-graph --recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
  .good = "--enable-cuda-graph",
  .check = check_recompute,
};

constexpr Rule k_engine_iteration{
  .name = "engine-graph-of-whole-iteration",
  .moment = Moment::config,
  .since = release::megatron(0, 16),
  .before = release::megatron(0, 18),
  .why = "Transformer Engine captures single layers. Only Megatron's own graphs can hold a whole iteration.",
  .upstream = k_post_init,
  .upstream_names = "cuda_graph_impl",
  .bad = "--cuda-graph-impl transformer_engine --cuda-graph-scope full_iteration",
  .good = "--cuda-graph-impl local --cuda-graph-scope full_iteration --no-check-for-nan-in-loss-and-grad",
  .check =
    [](Context& c) {
      if (capture::is_by_engine(c) && names(c, "full_iteration")) {
        c.require_one_of(flag::cuda_graph_scope, flag::cuda_graph_impl, {"local"});
      }
    },
};

constexpr Step k_steps[] = {
  k_engine_iteration,
  met_at(
    Moment::train,
    variant_of(k_engine_iteration,
               {
                 .since = release::megatron(0, 14),
                 .before = release::megatron(0, 16),
                 .when = "before the first step",
                 .upstream = "Megatron-LM:megatron/core/transformer/cuda_graphs.py:TECudaGraphHelper.__init__",
                 .upstream_names = "cuda_graph_scope",
                 .bad = "--transformer-impl transformer_engine --external-cuda-graph --cuda-graph-scope full_iteration",
                 .good = "--transformer-impl transformer_engine --external-cuda-graph --cuda-graph-scope attn",
                 .check = check_engine_scope,
               })),
  Rule{
    .name = "cuda-graph-expert-scopes-conflict",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "A graph of an MoE layer runs from its start to the router, to the end of the preprocessing, or to its end.",
    .upstream = k_post_init,
    .upstream_names = "moe_preprocess",
    .bad = "--num-experts 8 --disable-bias-linear --external-cuda-graph --cuda-graph-scope moe_preprocess",
    .good = "--num-experts 8 --disable-bias-linear --external-cuda-graph --cuda-graph-scope moe_router moe_preprocess",
    .check = check_expert_scopes,
  },
  Rule{
    .name = "cuda-graph-scope-without-layers",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why =
      "The scope `mlp` is for dense layers and the `moe` scopes are for experts, and the model must have such layers.",
    .upstream = k_post_init,
    .upstream_names = "moe_preprocess",
    .bad = "--cuda-graph-impl transformer_engine --cuda-graph-scope attn moe_router",
    .good = "--cuda-graph-impl transformer_engine --cuda-graph-scope attn mlp",
    .check = check_scopes_have_layers,
  },
  Rule{
    .name = "cuda-graph-with-varying-expert-shapes",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "A graph replays fixed shapes, and the number of tokens that an expert gets varies unless it is padded.",
    .upstream = k_post_init,
    .upstream_names = "moe_preprocess",
    .bad = "--num-experts 8 --disable-bias-linear --cuda-graph-impl transformer_engine --cuda-graph-scope moe",
    .good = "--num-experts 8 --disable-bias-linear --cuda-graph-impl transformer_engine --cuda-graph-scope moe_router",
    .check = check_fixed_expert_shapes,
  },
  k_with_recompute,
  variant_of(
    k_with_recompute,
    {
      .since = release::megatron(0, 15),
      .why = "A layer's graph replays fixed buffers, and cannot run the whole layer again inside the backward pass.",
      .upstream = k_post_init,
      .upstream_names = "cuda_graph_impl",
    }),
  k_inside_recomputed,
  variant_of(k_inside_recomputed,
             {
               .since = release::megatron(0, 16),
               .bad = "--num-experts 8 --disable-bias-linear --external-cuda-graph --cuda-graph-scope moe_router "
                      "--recompute-granularity selective --recompute-modules moe",
             }),
  Rule{
    .name = "cuda-graph-with-random-recompute",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "Inside a graph, recompute cannot rewind the random state, so the second pass would drop other elements. "
           "Both dropouts are 0.1 by default.",
    .upstream = k_post_init,
    .upstream_names = "full_cudagraph",
    .bad = "--cuda-graph-impl transformer_engine --recompute-granularity selective",
    .good = "--cuda-graph-impl transformer_engine --recompute-granularity selective --attention-dropout 0",
    .check = check_random_recompute,
  },
  Rule{
    .name = "cuda-graph-with-offloading",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "A graph replays fixed buffers, which offloading frees. From Megatron-LM 0.18 the two can share a job, "
           "within limits.",
    .upstream = k_post_init,
    .upstream_names = "cuda_graph_impl",
    .bad = "--cuda-graph-impl local --cpu-offloading-num-layers 2",
    .good = "--cuda-graph-impl local",
    .check =
      [](Context& c) {
        if (c[flag::cpu_offloading_num_layers] > 0 && captures_by_layer(c)) {
          c.require_off(switch_flag(c), flag::cpu_offloading_num_layers);
        }
        if (c.is_since(release::megatron(0, 18))) {
          check_offloading(c);
        }
      },
  },
};

const Registration k_registration(part::cuda_graph_config, k_steps);

}  // namespace
}  // namespace trainplan::features::cuda_graph_config
