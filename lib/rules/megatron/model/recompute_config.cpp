// TransformerConfig's checks on recomputing activations.

#include "engine/context.hpp"
#include "job/architecture.hpp"
#include "job/layer_roles.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/megatron/model/module_names.hpp"

namespace trainplan::features::recompute_config {
namespace {

using architecture::runs_stock_config_checks;
using cited::k_post_init;

bool checks_modules(Reader& c) {
  return c.has(flag::recompute_modules) && c.is(flag::recompute_granularity, "selective") &&
         runs_stock_config_checks(c);
}

void check_module_names(Context& c) {
  if (!checks_modules(c)) {
    return;
  }
  std::vector<std::string_view> known{"core_attn", "moe_act", "layernorm", "mla_up_proj", "mlp", "moe"};
  if (c.is_since(release::megatron(0, 14))) {
    known.emplace_back("shared_experts");
  }
  if (c.is_since(release::megatron(0, 19))) {
    known.emplace_back("gdn_norm_out");
  }
  report_unknown_module(c, flag::recompute_modules, c[flag::recompute_modules], known,
                        "a module that can be recomputed");
}

void check_modules_under_fp8(Context& c) {
  const bool has_other_recipes = c.is_since(release::megatron(0, 14));
  for (const std::string_view module : {"moe_act", "layernorm"}) {
    if (recomputes_module(c, module) && c.on(flag::fp8) && (!has_other_recipes || c.is(flag::fp8_recipe, "delayed"))) {
      c.report(flag::recompute_modules, "`{}` cannot be recomputed with {}", module,
               has_other_recipes ? "the delayed FP8 recipe" : "FP8")
        .missing(flag::fp8_recipe)
        .fix(flag::fp8_recipe, "tensorwise")
        .help(fmt::format("take `{}` out of --recompute-modules", module));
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
    .why = "Selective recompute is written into particular modules, and knows them by fixed names.",
    .upstream = k_post_init,
    .upstream_names = "recompute_modules",
    .bad = "--recompute-granularity selective --recompute-modules attention",
    .good = "--recompute-granularity selective --recompute-modules core_attn mlp --disable-bias-linear",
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
    .name = "recompute-delta-net-without-delta-net",
    .moment = Moment::config,
    .since = release::megatron(0, 19),
    .why = "Only the gated delta net has the output norm that `gdn_norm_out` names.",
    .upstream = k_post_init,
    .upstream_names = "recompute_modules",
    .bad = "--recompute-granularity selective --recompute-modules gdn_norm_out",
    .good = "--recompute-granularity selective --recompute-modules gdn_norm_out --transformer-impl transformer_engine "
            "--experimental-attention-variant gated_delta_net --linear-attention-freq 4",
    .check =
      [](Context& c) {
        if (recomputes_module(c, "gdn_norm_out")) {
          c.require_one_of(flag::recompute_modules, flag::experimental_attention_variant, {"gated_delta_net"});
        }
      },
  },
  Rule{
    .name = "recompute-shared-experts-with-overlap",
    .moment = Moment::config,
    .since = release::megatron(0, 14),
    .why = "The overlap cuts the shared expert into steps that the dispatcher runs, so it is no longer one module.",
    .upstream = k_post_init,
    .upstream_names = "recompute_modules",
    .bad = "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall "
           "--moe-shared-expert-intermediate-size 1024 --recompute-granularity selective --recompute-modules "
           "shared_experts --moe-shared-expert-overlap",
    .good =
      "--num-experts 8 --disable-bias-linear --moe-token-dispatcher-type alltoall "
      "--moe-shared-expert-intermediate-size 1024 --recompute-granularity selective --recompute-modules shared_experts",
    .check =
      [](Context& c) {
        if (recomputes_module(c, "shared_experts") && c.has(flag::moe_shared_expert_intermediate_size)) {
          c.require_off(flag::recompute_modules, flag::moe_shared_expert_overlap);
        }
      },
  },
  Rule{
    .name = "recompute-module-with-fp8",
    .moment = Moment::config,
    .since = release::megatron(0, 13),
    .why = "`moe_act` and `layernorm` save memory by dropping the next linear layer's input, of which an FP8 layer "
           "keeps its own copy. From Megatron-LM 0.14 only the delayed recipe, the default, does so.",
    .upstream = k_post_init,
    .upstream_names = "recompute_modules",
    .bad = "--transformer-impl transformer_engine --fp8-format e4m3 --recompute-granularity selective "
           "--recompute-modules layernorm",
    .good = "--transformer-impl transformer_engine --fp8-format e4m3 --recompute-granularity selective "
            "--recompute-modules mlp",
    .check = check_modules_under_fp8,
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
};

const Registration k_registration(part::recompute_config, k_steps);

}  // namespace
}  // namespace trainplan::features::recompute_config
