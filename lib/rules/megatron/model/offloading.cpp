// Moving activations to the host, by whole layers or by modules.

#include <initializer_list>

#include "engine/context.hpp"
#include "job/layer_roles.hpp"
#include "rules/megatron/model/citations.hpp"
#include "rules/megatron/model/module_names.hpp"
#include "rules/megatron/upstream.hpp"
#include "rules/two_flag_checks.hpp"

namespace trainplan::features::offloading {
namespace {

using cited::k_post_init;

constexpr BoolFlag k_by_module = flag::fine_grained_activation_offloading;
constexpr IntFlag k_by_layer = flag::cpu_offloading_num_layers;
constexpr std::string_view k_engine_variable = "NVTE_CPU_OFFLOAD_V1";

void check_layer_options(Context& c) {
  if (c[k_by_layer] <= 0) {
    return;
  }
  c.require_equal(k_by_layer, flag::pipeline_model_parallel_size, 1);
  c.require_off(k_by_layer, k_by_module);
  // --moe-layer-recompute becomes selective recompute only after this check.
  if (c.on(flag::recompute_activations)) {
    c.require_off(k_by_layer, flag::recompute_activations);
  } else if (!c.parsed(flag::recompute_granularity).is_none()) {
    c.require_off(k_by_layer, flag::recompute_granularity);
  }
}

void check_module_names(Context& c) {
  if (!c.on(k_by_module)) {
    return;
  }
  if (!c.on(flag::offload_modules)) {
    c.require_on(k_by_module, flag::offload_modules);
    return;
  }
  std::vector<std::string_view> known{"attn_norm", "qkv_linear", "core_attn", "attn_proj",
                                      "mlp_norm",  "expert_fc1", "moe_act"};
  if (c.is_since(release::megatron(0, 19))) {
    known.emplace_back("fused_group_mlp");
  }
  if (Finding* finding = report_unknown_module(c, flag::offload_modules, c[flag::offload_modules], known,
                                               "a module that can be offloaded")) {
    finding->invalidates(flag::offload_modules);
  }
}

void refuse_modules(Context& c, std::initializer_list<std::string_view> modules, std::string_view condition) {
  for (const std::string_view module : modules) {
    if (c.includes(flag::offload_modules, module)) {
      c.report(flag::offload_modules, "`{}` cannot be offloaded {}", module, condition)
        .help(fmt::format("take `{}` out of --offload-modules", module));
      return;
    }
  }
}

void check_modules_agree(Context& c) {
  if (!c.on(k_by_module)) {
    return;
  }
  if (!c.includes(flag::offload_modules, "core_attn")) {
    refuse_modules(c, {"attn_proj"}, "without `core_attn`, which keeps the same tensor");
  }
  if (!c.is_since(release::megatron(0, 19))) {
    return;
  }
  if (recomputes_module(c, "moe")) {
    refuse_modules(c, {"expert_fc1", "moe_act", "fused_group_mlp"}, "while `moe` is recomputed");
  } else if (c.includes(flag::offload_modules, "fused_group_mlp")) {
    refuse_modules(c, {"expert_fc1", "moe_act"}, "beside `fused_group_mlp`, which includes it");
    if (!c.on(flag::use_transformer_engine_op_fuser)) {
      refuse_modules(c, {"fused_group_mlp"}, "without --use-transformer-engine-op-fuser");
    }
  }
}

void check_amounts(Context& c) {
  if (!c.on(k_by_module)) {
    return;
  }
  c.require_at_least(k_by_module, flag::min_offloaded_tensor_size, 0);
  c.require_at_least(k_by_module, flag::delta_offload_bytes_across_pp_ranks, 0);
  constexpr RealFlag k_share = flag::activation_offload_fraction;
  if (const double share = c[k_share]; share < 0 || share > 1) {
    c.report(k_share, "{} is not between 0 and 1", c.shown(k_share)).fix_by_removing(k_share);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "module-offloading-without-transformer-engine",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "The offloading works through hooks in Transformer Engine's layers.",
    .upstream = k_validate_args,
    .upstream_names = "fine_grained_activation_offloading",
    .bad = "--fine-grained-activation-offloading --offload-modules core_attn",
    .good = "--fine-grained-activation-offloading --offload-modules core_attn --transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c.on(k_by_module)) {
          c.require_one_of(k_by_module, flag::transformer_impl, {"transformer_engine"});
        }
      },
  },
  Rule{
    .name = "module-offloading-contradicts-environment",
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .why = "Transformer Engine 2.10 and later would offload the weights too, unless told to use their older code.",
    .upstream = k_validate_args,
    .upstream_names = "fine_grained_activation_offloading",
    .bad = "NVTE_CPU_OFFLOAD_V1=0 --fine-grained-activation-offloading --offload-modules core_attn "
           "--transformer-impl transformer_engine",
    .good = "NVTE_CPU_OFFLOAD_V1=1 --fine-grained-activation-offloading --offload-modules core_attn "
            "--transformer-impl transformer_engine",
    .check =
      [](Context& c) {
        if (c.on(k_by_module) && c.env(k_engine_variable).value_or("1") != "1") {
          c.report_env(k_engine_variable, "{} needs {}=1", c.spelling(k_by_module), k_engine_variable);
        }
      },
  },
  Rewrite{
    .moment = Moment::arguments,
    .since = release::megatron(0, 16),
    .because = "Transformer Engine reads this setting from the environment",
    .apply =
      [](Context& c) {
        if (c.on(k_by_module)) {
          c.need_env(k_engine_variable, "1");
        }
      },
  },
  Rule{
    .name = "every-layer-offloaded",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "The backward pass starts with the last layer, so at least that one keeps its activations on the device.",
    .upstream = k_post_init,
    .upstream_names = "cpu_offloading_num_layers",
    .bad = "--transformer-impl transformer_engine --cpu-offloading-num-layers 8",
    .good = "--transformer-impl transformer_engine --cpu-offloading-num-layers 7",
    .check =
      [](Context& c) {
        if (c[k_by_layer] > 0 && c[k_by_layer] >= c[flag::num_layers]) {
          c.report(k_by_layer, "{} must be less than the model's {} layers", c.shown(k_by_layer), c[flag::num_layers])
            .fix(k_by_layer, c[flag::num_layers] - 1);
        }
      },
  },
  Rule{
    .name = "layer-offloading-unsupported-option",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "Offloading by layers expects one plain forward pass through the whole model and then its backward pass.",
    .upstream = k_post_init,
    .upstream_names = "cpu_offloading",
    .bad = "--transformer-impl transformer_engine --cpu-offloading-num-layers 2 --pipeline-model-parallel-size 2",
    .good = "--transformer-impl transformer_engine --cpu-offloading-num-layers 2",
    .check = check_layer_options,
  },
  Rule{
    .name = "offload-module-missing-or-unknown",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "Offloading is written into particular modules, knows them by fixed names, and has no default among them.",
    .upstream = k_post_init,
    .upstream_names = "offload_modules",
    .bad = "--transformer-impl transformer_engine --fine-grained-activation-offloading --offload-modules attention",
    .good = "--transformer-impl transformer_engine --fine-grained-activation-offloading --offload-modules core_attn",
    .check = check_module_names,
  },
  Rule{
    .name = "offload-modules-conflict",
    .moment = Moment::config,
    .since = release::megatron(0, 16),
    .why = "A tensor can leave the device only if it is saved, and if no other module keeps it there or moves it too.",
    .upstream = k_post_init,
    .upstream_names = "offload_modules",
    .bad = "--transformer-impl transformer_engine --fine-grained-activation-offloading --offload-modules attn_proj",
    .good = "--transformer-impl transformer_engine --fine-grained-activation-offloading --offload-modules core_attn "
            "attn_proj",
    .check = check_modules_agree,
  },
  Rule{
    .name = "offload-amount-out-of-range",
    .moment = Moment::config,
    .since = release::megatron(0, 19),
    .why = "The share of the activations to offload is a fraction, and the two sizes cannot be negative.",
    .upstream = k_post_init,
    .upstream_names = "activation_offload_fraction",
    .bad = "--transformer-impl transformer_engine --fine-grained-activation-offloading --offload-modules core_attn "
           "--activation-offload-fraction 50",
    .good = "--transformer-impl transformer_engine --fine-grained-activation-offloading --offload-modules core_attn "
            "--activation-offload-fraction 0.5",
    .check = check_amounts,
  },
  Rule{
    .name = "offload-modules-ignored",
    .severity = Severity::warning,
    .moment = Moment::model,
    .since = release::megatron(0, 16),
    .why = "The list only chooses among the modules. A switch of its own turns the offloading on.",
    .upstream = "Megatron-LM:megatron/core/transformer/attention.py:Attention.__init__",
    .upstream_names = "offload_modules",
    .bad = "--transformer-impl transformer_engine --offload-modules core_attn",
    .good = "--transformer-impl transformer_engine --offload-modules core_attn --fine-grained-activation-offloading",
    .check = ignored_without<flag::offload_modules, k_by_module>,
  },
};

const Registration k_registration({.id = feature::offloading, .steps = k_steps});

}  // namespace
}  // namespace trainplan::features::offloading
