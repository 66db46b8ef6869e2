// What fails while pretrain_mamba.py builds its stack of layers.

#include <algorithm>

#include "base/limits.hpp"
#include "base/text.hpp"
#include "engine/context.hpp"
#include "job/hybrid_pattern.hpp"

namespace trainplan::features::mamba_layers {
namespace {

using hybrid::builds_mamba;

constexpr std::string_view k_allocation =
  "Megatron-LM:megatron/core/ssm/mamba_hybrid_layer_allocation.py:allocate_layers";
/// MindSpeed-LLM's mixer has flags of its own, and its Mamba feature has the rules for them.
constexpr StackSet k_stock_mixer = k_megatron | k_mindspeed;

void check_ratios(Context& c) {
  if (!builds_mamba(c)) {
    return;
  }
  const double attention = c[flag::hybrid_attention_ratio];
  const double mlp = c[flag::hybrid_mlp_ratio];
  const bool is_possible = attention >= 0 && mlp >= 0 && attention + mlp <= 1;
  if (!is_possible) {
    c.report(mlp == 0 ? flag::hybrid_attention_ratio : flag::hybrid_mlp_ratio,
             "the shares of attention and MLP layers must not be negative, or add up to more than 1")
      .invalidates(flag::hybrid_attention_ratio)
      .invalidates(flag::hybrid_mlp_ratio);
  }
}

void check_pattern(Context& c) {
  constexpr TextFlag k_pattern = flag::hybrid_override_pattern;
  if (!builds_mamba(c) || !c.has(k_pattern)) {
    return;
  }
  const std::string_view given = c[k_pattern];
  if (given.find_first_not_of(hybrid::k_symbols) != std::string_view::npos) {
    c.report(k_pattern, "the pattern may hold only M (Mamba), * (attention) and - (MLP)").invalidates(k_pattern);
  } else if (c[flag::num_layers] != given.size()) {
    c.report(k_pattern, "the pattern has {} for {} layers", counted(std::ssize(given), "symbol"), c[flag::num_layers])
      .fix(flag::num_layers, given.size())
      .invalidates(k_pattern);
  } else if ((c.on(flag::hybrid_attention_ratio) || c.on(flag::hybrid_mlp_ratio)) &&
             c[flag::num_layers] <= limits::k_layers) {
    const std::string implied = hybrid::pattern_from_ratios(c);
    const auto differs = [&](char symbol) {
      return std::ranges::count(given, symbol) != std::ranges::count(implied, symbol);
    };
    if (std::ranges::any_of(hybrid::k_symbols, differs)) {
      c.report(k_pattern, "the pattern has other numbers of each kind of layer than the ratios give: {}",
               abridged(implied))
        .fix({{flag::hybrid_attention_ratio, Value()}, {flag::hybrid_mlp_ratio, Value()}});
    }
  }
}

void check_mixer_shape(Context& c) {
  if (!builds_mamba(c) || !c.includes(flag::spec, "megatron.core.models.mamba.mamba_layer_specs") ||
      hybrid::pattern(c).find(hybrid::k_mixer_symbol) == std::string::npos) {
    return;
  }
  const Int width = 2 * c[flag::hidden_size];
  for (const IntFlag part : {flag::mamba_head_dim, flag::mamba_num_groups}) {
    if (c[part] < 1 || width % c[part] != 0) {
      c.report(part, "the mixer's width of {}, twice the hidden size, cannot be cut up by {}", width, c.shown(part))
        .fix_to_divisor(part, width);
      return;
    }
  }
  const Int heads = width / c[flag::mamba_head_dim];
  const Int groups = c[flag::mamba_num_groups];
  if (const Int ranks = c[flag::tensor_model_parallel_size]; heads % ranks != 0 || groups % ranks != 0) {
    c.report(flag::tensor_model_parallel_size, "{} Mamba heads in {} groups cannot be split across {} ranks", heads,
             groups, ranks)
      .fix_to_divisor(flag::tensor_model_parallel_size, groups);
  }
}

constexpr Step k_steps[] = {
  Rule{
    .name = "mamba-without-spec",
    .moment = Moment::model,
    .stacks = k_stock_mixer,
    .why = "The Mamba script has no default definition of its layers.",
    .upstream = "Megatron-LM:pretrain_mamba.py:model_provider",
    .bad = "pretrain_mamba.py",
    .good = "pretrain_mamba.py --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec",
    .check =
      [](Context& c) {
        if (builds_mamba(c) && !c.has(flag::spec)) {
          c.report(flag::spec, "pretrain_mamba.py needs --spec")
            .missing(flag::spec)
            .help("add --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec");
        }
      },
  },
  Rule{
    .name = "mamba-with-legacy-models",
    .moment = Moment::model,
    .stacks = k_stock_mixer,
    .why = "Mamba exists only as a model of Megatron Core.",
    .upstream = "Megatron-LM:pretrain_mamba.py:model_provider",
    .bad = "pretrain_mamba.py --spec my_model.specs stack --use-legacy-models --ckpt-format torch",
    .good = "pretrain_mamba.py --spec my_model.specs stack",
    .check =
      [](Context& c) {
        if (builds_mamba(c) && c.on(flag::use_legacy_models)) {
          c.report(flag::use_legacy_models, "pretrain_mamba.py cannot be used with --use-legacy-models")
            .fix_by_removing(flag::use_legacy_models);
        }
      },
  },
  Rule{
    .name = "hybrid-ratios-out-of-range",
    .moment = Moment::model,
    .why = "The ratios are the shares of all layers that are attention and MLP layers. The rest are Mamba layers.",
    .upstream = k_allocation,
    .bad = "pretrain_mamba.py --spec my_model.specs stack --hybrid-attention-ratio 0.75 --hybrid-mlp-ratio 0.5",
    .good = "pretrain_mamba.py --spec my_model.specs stack --hybrid-attention-ratio 0.125 --hybrid-mlp-ratio 0.5",
    .check = check_ratios,
  },
  Rule{
    .name = "hybrid-pattern-invalid",
    .moment = Moment::model,
    .why = "The pattern names the kind of every layer. Given beside the ratios, it may only put their layers in "
           "another order.",
    .upstream = k_allocation,
    .bad = "pretrain_mamba.py --spec my_model.specs stack --hybrid-override-pattern 'M-M*'",
    .good = "pretrain_mamba.py --spec my_model.specs stack --hybrid-override-pattern 'M-M*M-M-'",
    .check = check_pattern,
  },
  Rule{
    .name = "mamba-with-virtual-stages",
    .moment = Moment::model,
    .why = "The Mamba stack gives each pipeline stage one run of layers, and knows nothing of chunks.",
    .upstream = "Megatron-LM:megatron/core/ssm/mamba_block.py:_select_layers_for_pipeline_parallel",
    .bad = "pretrain_mamba.py --spec my_model.specs stack --pipeline-model-parallel-size 4 "
           "--num-layers-per-virtual-pipeline-stage 1",
    .good = "pretrain_mamba.py --spec my_model.specs stack",
    .check =
      [](Context& c) {
        if (builds_mamba(c) && c.has(flag::virtual_pipeline_model_parallel_size) &&
            c[flag::pipeline_model_parallel_size] > 1) {
          const IntFlag cause = c.has(flag::num_layers_per_virtual_pipeline_stage)
                                  ? flag::num_layers_per_virtual_pipeline_stage
                                  : flag::num_virtual_stages_per_pipeline_rank;
          c.report(cause, "a Mamba model cannot have virtual pipeline stages").fix_by_removing(cause);
        }
      },
  },
  Rule{
    .name = "mamba-shape-not-divisible",
    .moment = Moment::model,
    .stacks = k_stock_mixer,
    .why = "A mixer's channels are cut into heads and into groups, and each tensor-parallel rank holds a whole number "
           "of both.",
    .upstream = "Megatron-LM:megatron/core/ssm/mamba_mixer.py:MambaMixer.__init__",
    .bad = "pretrain_mamba.py --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec "
           "--tensor-model-parallel-size 2 --mamba-num-groups 1",
    .good = "pretrain_mamba.py --spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec "
            "--tensor-model-parallel-size 2 --mamba-num-groups 2",
    .check = check_mixer_shape,
  },
};

const Registration k_registration(part::mamba_layers, k_steps);

}  // namespace
}  // namespace trainplan::features::mamba_layers
