// TransformerConfig's checks on recomputing activations.

#include <algorithm>

#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/architecture.hpp"

namespace trainplan::features::recompute_config {
namespace {

using architecture::runs_stock_config_checks;

constexpr std::string_view k_post_init =
  "Megatron-LM:megatron/core/transformer/transformer_config.py:TransformerConfig.__post_init__";

constexpr std::string_view k_modules[] = {"core_attn", "moe_act", "layernorm", "mla_up_proj", "mlp", "moe"};

bool checks_modules(Reader& c) {
  return c.has(flag::recompute_modules) && c.is(flag::recompute_granularity, "selective") &&
         runs_stock_config_checks(c);
}

void check_module_names(Context& c) {
  if (!checks_modules(c)) {
    return;
  }
  for (const std::string_view name : c[flag::recompute_modules]) {
    if (std::ranges::count(k_modules, name) == 0) {
      const std::string_view meant = nearest(name, k_modules);
      const std::vector<std::string> known(std::begin(k_modules), std::end(k_modules));
      c.report(flag::recompute_modules, "`{}` is not a module that can be recomputed", abridged(name))
        .help(meant.empty() ? "choose from " + join_prose(known, "and") : fmt::format("did you mean `{}`?", meant));
      return;
    }
  }
}

void require_for_module(Context& c, std::string_view module, Flag needed) {
  if (checks_modules(c) && c.includes(flag::recompute_modules, module) && !c.on(needed)) {
    c.report(flag::recompute_modules, "recomputing `{}` needs {}", module, c.spelling(needed))
      .missing(needed)
      .help(fmt::format("take `{}` out of --recompute-modules, or add {}", module, c.spelling(needed)));
  }
}

void turn_moe_recompute_into_selective(Context& c) {
  if (!c.on(flag::moe_layer_recompute) || c.is(flag::recompute_granularity, "full") || !runs_stock_config_checks(c)) {
    return;
  }
  Value::List modules = c.has(flag::recompute_modules) ? c.value(flag::recompute_modules).list()
                                                       : Value::List{Value("core_attn")};
  if (!c.includes(flag::recompute_modules, "moe")) {
    modules.emplace_back("moe");
  }
  c.set(flag::recompute_granularity, Value("selective"));
  c.set(flag::recompute_modules, Value(std::move(modules)));
}

constexpr Step k_steps[] = {
  Rule{
    .name = "full-recompute-without-method",
    .moment = Moment::config,
    .why = "Full recompute has no default for which layers it covers: `uniform` covers all, and `block` the first few.",
    .upstream = k_post_init,
    .upstream_names = "recompute_method",
    .bad = "--recompute-granularity full --recompute-num-layers 1",
    .good = "--recompute-granularity full --recompute-num-layers 1 --recompute-method uniform",
    .check =
      [](Context& c) {
        if (!c.is(flag::recompute_granularity, "full") || c.has(flag::recompute_method)) {
          return;
        }
        const bool has_count = c.has(flag::recompute_num_layers);
        c.report(flag::recompute_granularity, "full recompute needs --recompute-method{}",
                 has_count ? "" : " and --recompute-num-layers")
          .missing(flag::recompute_method)
          .fix({{flag::recompute_method, Value(has_count ? "block" : "uniform")},
                {flag::recompute_num_layers, c.value_or(flag::recompute_num_layers, 1)}})
          .help("add --recompute-method uniform or --recompute-method block");
      },
  },
  Rule{
    .name = "full-recompute-without-layer-count",
    .moment = Moment::config,
    .why = "The count has no default. With `block` it is how many layers recompute, and with `uniform` how many share "
           "one saved input.",
    .upstream = k_post_init,
    .upstream_names = "recompute_num_layers",
    .bad = "--recompute-granularity full --recompute-method uniform",
    .good = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (c.is(flag::recompute_granularity, "full") && c.has(flag::recompute_method) &&
            !c.has(flag::recompute_num_layers)) {
          c.report(flag::recompute_granularity, "full recompute needs --recompute-num-layers")
            .missing(flag::recompute_num_layers)
            .fix(flag::recompute_num_layers, 1)
            .help("add --recompute-num-layers");
        }
      },
  },
  Rule{
    .name = "selective-recompute-with-layer-count",
    .moment = Moment::config,
    .why = "Selective recompute covers the same modules in every layer, so a count of layers has no meaning.",
    .upstream = k_post_init,
    .upstream_names = "recompute_num_layers",
    .bad = "--recompute-granularity selective --recompute-num-layers 2",
    .good = "--recompute-granularity selective",
    .check =
      [](Context& c) {
        if (c.is(flag::recompute_granularity, "selective") && c.has(flag::recompute_num_layers)) {
          c.report(flag::recompute_num_layers, "selective recompute takes no --recompute-num-layers")
            .fix_by_removing(flag::recompute_num_layers);
        }
      },
  },
  Rule{
    .name = "distributed-activations-with-sequence-parallel",
    .moment = Moment::config,
    .why = "Sequence parallelism has already split the saved inputs across the tensor-parallel ranks.",
    .upstream = k_post_init,
    .upstream_names = "distribute_saved_activations",
    .bad = "--tensor-model-parallel-size 2 --sequence-parallel --recompute-granularity full --recompute-method uniform "
           "--recompute-num-layers 1 --distribute-saved-activations",
    .good = "--tensor-model-parallel-size 2 --recompute-granularity full --recompute-method uniform "
            "--recompute-num-layers 1 --distribute-saved-activations",
    .check =
      [](Context& c) {
        if (c.on(flag::distribute_saved_activations) && c.has(flag::recompute_granularity) &&
            c.on(flag::sequence_parallel)) {
          c.require_off(flag::sequence_parallel, flag::distribute_saved_activations);
        }
      },
  },
  Rule{
    .name = "unknown-recompute-module",
    .moment = Moment::config,
    .why = "Selective recompute is written into six particular modules, and knows them by fixed names.",
    .upstream = k_post_init,
    .upstream_names = "recompute_modules",
    .bad = "--recompute-granularity selective --recompute-modules attention",
    .good = "--recompute-granularity selective --recompute-modules core_attn mlp",
    .check = check_module_names,
  },
  Rule{
    .name = "recompute-moe-act-without-grouped-gemm",
    .moment = Moment::config,
    .why = "Only the grouped experts can recompute their activation function alone.",
    .upstream = k_post_init,
    .upstream_names = "recompute_modules",
    .bad = "--num-experts 8 --disable-bias-linear --recompute-granularity selective --recompute-modules moe_act",
    .good = "--num-experts 8 --disable-bias-linear --recompute-granularity selective --recompute-modules moe_act "
            "--moe-grouped-gemm",
    .check = [](Context& c) { require_for_module(c, "moe_act", flag::moe_grouped_gemm); },
  },
  Rule{
    .name = "recompute-mla-without-mla",
    .moment = Moment::config,
    .why = "Only latent attention has the up projection that `mla_up_proj` names.",
    .upstream = k_post_init,
    .upstream_names = "recompute_modules",
    .bad = "--use-flash-attn --recompute-granularity selective --recompute-modules mla_up_proj",
    .good =
      "--use-flash-attn --recompute-granularity selective --recompute-modules mla_up_proj --multi-latent-attention "
      "--transformer-impl transformer_engine",
    .check = [](Context& c) { require_for_module(c, "mla_up_proj", flag::multi_latent_attention); },
  },
  Rule{
    .name = "moe-layer-recompute-with-full-recompute",
    .moment = Moment::config,
    .why = "The flag stands for selective recompute of the MoE layers, and a model has one granularity.",
    .upstream = k_post_init,
    .upstream_names = "moe_layer_recompute",
    .bad = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1 --moe-layer-recompute",
    .good = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
    .check =
      [](Context& c) {
        if (c.on(flag::moe_layer_recompute) && c.is(flag::recompute_granularity, "full") &&
            runs_stock_config_checks(c)) {
          c.require_off(flag::recompute_granularity, flag::moe_layer_recompute);
        }
      },
  },
  Rewrite{
    .moment = Moment::config,
    .sets = {flag::recompute_granularity, flag::recompute_modules},
    .because = "--moe-layer-recompute is an old way to ask for selective recompute of the MoE layers",
    .apply = turn_moe_recompute_into_selective,
  },
  Rule{
    .name = "cuda-graph-with-recompute",
    .moment = Moment::config,
    .why = "A captured graph replays fixed buffers, and cannot run a forward pass again inside the backward pass.",
    .upstream = k_post_init,
    .upstream_names = "enable_cuda_graph",
    .bad = "--enable-cuda-graph --recompute-granularity selective",
    .good = "--enable-cuda-graph",
    .check =
      [](Context& c) {
        if (c.on(flag::enable_cuda_graph) && c.on(flag::recompute_granularity) && runs_stock_config_checks(c)) {
          c.report(flag::enable_cuda_graph, "--enable-cuda-graph cannot be used with {} recompute",
                   c[flag::recompute_granularity])
            .fix_by_removing(flag::enable_cuda_graph);
        }
      },
  },
};

const Registration k_registration(part::recompute_config, k_steps);

}  // namespace
}  // namespace trainplan::features::recompute_config
