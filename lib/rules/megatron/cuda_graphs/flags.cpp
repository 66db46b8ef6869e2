// How validation reads the flags for CUDA graphs, and turns their older spellings into the newest.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "rules/megatron/cuda_graphs/capture.hpp"
#include "rules/megatron/model/module_names.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/variant.hpp"

namespace trainplan::features::cuda_graph_flags {
namespace {

constexpr std::string_view k_iteration = "full_iteration";
constexpr std::string_view k_inference = "full_iteration_inference";

void check_scope_words(Context& c) {
  std::vector<std::string_view> known{"attn",           "mlp",   "moe",  "moe_router",
                                      "moe_preprocess", "mamba", "full", k_iteration};
  if (c.is_since(release::megatron(0, 17))) {
    known.push_back(k_inference);
  }
  for (const Flag scope :
       {Flag(flag::cuda_graph_scope), Flag(flag::cuda_graph_scope_deprecated), Flag(flag::cuda_graph_modules)}) {
    if (!c.is_given(scope)) {
      continue;
    }
    if (Finding* finding = report_unknown_module(c, scope, capture::words_of(c.value(scope)), known,
                                                 "a part that a CUDA graph can capture")) {
      finding->invalidates(scope);
    }
  }
}

void check_one_switch(Context& c) {
  if (c.on(flag::external_cuda_graph) && c.on(flag::enable_cuda_graph)) {
    c.require_off(flag::enable_cuda_graph, flag::external_cuda_graph);
  }
}

void check_switch_without_impl(Context& c) {
  for (const BoolFlag old : {flag::enable_cuda_graph, flag::external_cuda_graph}) {
    if (c.on(old) && !c.is(flag::cuda_graph_impl, "none")) {
      c.report(old, "{} cannot be used with {}, which replaces it", c.spelling(old), c.shown(flag::cuda_graph_impl))
        .fix_by_removing(old);
    }
  }
}

void check_old_iteration_scope(Context& c) {
  const bool for_training = capture::names(c, k_iteration);
  const bool for_inference = capture::names(c, k_inference);
  if (!for_training && !for_inference) {
    return;
  }
  const Flag scope = capture::scope_flag(c);
  const std::string_view word = for_training ? k_iteration : k_inference;
  const auto refuse = [&](const std::string& other) {
    c.report(scope, "the scope `{}` cannot be used with {}", word, other)
      .invalidates(flag::cuda_graph_modules)
      .fix_by_removing(scope);
  };
  if (for_training && for_inference) {
    refuse(fmt::format("`{}`", k_inference));
  } else if (capture::is_by_engine(c) || (for_inference && c.is(flag::cuda_graph_impl, k_iteration))) {
    refuse(c.shown(capture::switch_flag(c)));
  } else if (c.has(flag::inference_cuda_graph_scope) &&
             !c.is(flag::inference_cuda_graph_scope, for_training ? "none" : "block")) {
    refuse(c.shown(flag::inference_cuda_graph_scope));
  }
}

void set_inference_scope(Context& c) {
  if (c.has(flag::inference_cuda_graph_scope)) {
    return;
  }
  if (capture::is_local(c)) {
    c.set(flag::inference_cuda_graph_scope, capture::names(c, k_inference) ? "block" : "layer");
  } else {
    c.set(flag::inference_cuda_graph_scope, "none");
  }
}

void drop_old_scope_words(Context& c) {
  Value::List modules;
  for (const std::string_view word : capture::scope(c)) {
    if (!word.starts_with("full")) {
      modules.emplace_back(word);
    }
  }
  if (modules.size() != capture::scope(c).size()) {
    c.set(flag::cuda_graph_modules, Value(std::move(modules)));
  }
}

constexpr Rule k_two_kinds{
  .name = "two-kinds-of-cuda-graph",
  .moment = Moment::model,
  .before = release::megatron(0, 14),
  .why = "Either Megatron captures each layer's graph itself, or the training script does.",
  .upstream = "Megatron-LM:megatron/core/transformer/transformer_layer.py:TransformerLayer.__init__",
  .bad = "--enable-cuda-graph --external-cuda-graph",
  .good = "--enable-cuda-graph",
  .check =
    [](Context& c) {
      if (c.on(flag::external_cuda_graph) && architecture::is_known_model(c)) {
        check_one_switch(c);
      }
    },
};

constexpr Rule k_full_scope_not_alone{
  .name = "cuda-graph-full-scope-not-alone",
  .moment = Moment::arguments,
  .since = release::megatron(0, 16),
  .before = release::megatron(0, 18),
  .why = "`full` is an old word for the whole layer, which leaves no other part to name.",
  .upstream = k_validate_args,
  .upstream_names = "cuda_graph_scope",
  .bad = "--cuda-graph-impl local --cuda-graph-scope full attn",
  .good = "--cuda-graph-impl local --cuda-graph-scope attn",
  .check =
    [](Context& c) {
      if (capture::names(c, "full") && capture::scope(c).size() > 1) {
        c.report(capture::scope_flag(c), "the scope `full` cannot be used with another")
          .fix_by_removing(capture::scope_flag(c));
      }
    },
};

constexpr Rule k_unknown_scope{
  .name = "unknown-cuda-graph-scope",
  .moment = Moment::parse,
  .since = release::megatron(0, 16),
  .before = release::megatron(0, 18),
  .why = "The parser looks each word up in an enum, and stops with a KeyError at one that is not there.",
  .upstream = "Megatron-LM:megatron/training/arguments.py:_add_inference_args",
  .upstream_names = "CudaGraphScope",
  .bad = "--cuda-graph-impl local --cuda-graph-scope attention",
  .good = "--cuda-graph-impl local --cuda-graph-scope attn mlp",
  .check = check_scope_words,
};

constexpr Step k_steps[] = {
  k_unknown_scope,
  variant_of(k_unknown_scope,
             {
               .since = release::megatron(0, 18),
               .upstream = "Megatron-LM:megatron/training/arguments.py:_parse_cuda_graph_modules_arg",
             }),
  k_two_kinds,
  met_at(Moment::arguments, variant_of(k_two_kinds,
                                       {
                                         .since = release::megatron(0, 14),
                                         .upstream = k_validate_args,
                                         .upstream_names = "external_cuda_graph",
                                         .check = check_one_switch,
                                       })),
  Rule{
    .name = "cuda-graph-switch-with-impl",
    .moment = Moment::arguments,
    .since = release::megatron(0, 15),
    .why = "The two old switches each stand for a value of --cuda-graph-impl, and may not be given beside it.",
    .upstream = k_validate_args,
    .upstream_names = "external_cuda_graph",
    .bad = "--enable-cuda-graph --cuda-graph-impl local",
    .good = "--cuda-graph-impl local",
    .check = check_switch_without_impl,
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 15),
    .sets = {flag::cuda_graph_impl},
    .because = "--enable-cuda-graph and --external-cuda-graph are old ways to choose it",
    .apply =
      [](Context& c) {
        if (c.on(flag::enable_cuda_graph)) {
          c.set(flag::cuda_graph_impl, "local");
        } else if (c.on(flag::external_cuda_graph)) {
          c.set(flag::cuda_graph_impl, "transformer_engine");
        }
      },
  },
  Rule{
    .name = "cuda-graph-scope-given-twice",
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .why = "--cuda-graph-scope is the old name of --cuda-graph-modules.",
    .upstream = k_validate_args,
    .upstream_names = "cuda_graph_scope_deprecated",
    .bad = "--cuda-graph-impl local --cuda-graph-scope attn --cuda-graph-modules mlp",
    .good = "--cuda-graph-impl local --cuda-graph-modules attn mlp",
    .check =
      [](Context& c) {
        if (c.has(flag::cuda_graph_scope_deprecated) && c.on(flag::cuda_graph_modules)) {
          c.report(flag::cuda_graph_scope_deprecated, "--cuda-graph-scope cannot be used with --cuda-graph-modules")
            .fix_by_removing(flag::cuda_graph_scope_deprecated);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::cuda_graph_modules},
    .because = "--cuda-graph-scope is its old name",
    .apply =
      [](Context& c) {
        if (c.has(flag::cuda_graph_scope_deprecated)) {
          c.set(flag::cuda_graph_modules, c.value(flag::cuda_graph_scope_deprecated));
        }
      },
  },
  k_full_scope_not_alone,
  variant_of(k_full_scope_not_alone,
             {
               .since = release::megatron(0, 18),
               .upstream = "Megatron-LM:megatron/core/transformer/cuda_graph_config.py:normalize_cuda_graph_modules",
             }),
  Rule{
    .name = "cuda-graph-iteration-scope-contradicted",
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .why = "The old scopes `full_iteration` and `full_iteration_inference` now stand for values of --cuda-graph-impl "
           "and --inference-cuda-graph-scope, which must not ask for something else.",
    .upstream = "Megatron-LM:megatron/core/transformer/cuda_graph_config.py:"
                "validate_deprecated_cuda_graph_modules_migration_inputs",
    .bad = "--cuda-graph-impl transformer_engine --cuda-graph-modules full_iteration",
    .good = "--cuda-graph-impl full_iteration --no-check-for-nan-in-loss-and-grad",
    .check = check_old_iteration_scope,
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::cuda_graph_impl},
    .because = "the scope `full_iteration` is the old way to choose it",
    .apply =
      [](Context& c) {
        if (capture::names(c, k_iteration)) {
          c.set(flag::cuda_graph_impl, k_iteration);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::inference_cuda_graph_scope},
    .because = "only local CUDA graphs serve inference, by default with a graph for each layer",
    .apply = set_inference_scope,
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .sets = {flag::cuda_graph_modules},
    .because = "the old scopes that begin with `full` name no module",
    .apply = drop_old_scope_words,
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .before = release::megatron(0, 18),
    .sets = {flag::cuda_graph_scope},
    .because = "an empty scope means the whole layer",
    .apply =
      [](Context& c) {
        if (capture::names(c, "full")) {
          c.set(flag::cuda_graph_scope, Value(Value::List{}));
        }
      },
  },
  Rule{
    .name = "inference-graph-scope-contradicts-impl",
    .moment = Moment::arguments,
    .since = release::megatron(0, 18),
    .why = "Local graphs always serve inference too, by layer or by block, and the other kinds never do.",
    .upstream = k_validate_args,
    .upstream_names = "ALLOWED_INFERENCE_SCOPES",
    .bad = "--inference-cuda-graph-scope block",
    .good = "--inference-cuda-graph-scope block --cuda-graph-impl local",
    .check =
      [](Context& c) {
        constexpr TextFlag k_scope = flag::inference_cuda_graph_scope;
        if (!c.is(k_scope, "none")) {
          c.require_one_of(k_scope, flag::cuda_graph_impl, {"local"});
        } else if (capture::is_local(c)) {
          c.require_one_of(capture::switch_flag(c), k_scope, {"layer", "block"});
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 14),
    .sets = {flag::te_rng_tracker},
    .because = "Transformer Engine can be captured in a CUDA graph only with its own random state",
    .apply =
      [](Context& c) {
        if (capture::is_on(c) && (architecture::uses_transformer_engine(c) ||
                                  (c.is_since(release::megatron(0, 16)) && capture::is_by_engine(c)))) {
          c.set(flag::te_rng_tracker, true);
        }
      },
  },
};

const Registration k_registration({.id = feature::cuda_graph_flags, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::cuda_graph_flags
